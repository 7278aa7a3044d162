"""Kinds of made-up traffic, and what a stand-in model makes of each message.

The model is as sure of its errors as of its right answers, so no threshold can avoid them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache
from itertools import count, islice

import numpy as np

from logitgate.scoring.features import RowFeatures
from logitgate_adapter.prompts.readout import to_features

OPTIONS = ("billing", "access")
_WIDTH = 12
_SPELLING = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, (400, 6))
_WORDS = ["".join(map(chr, letters)) for letters in _SPELLING]
_FOLLOW_UPS = ("{}", "Re: {}", "{} Any update?", "Following up: {}", "Hello, {}", "{} Thanks")
_LONGEST_THREAD = 14

Random = np.random.Generator


@dataclass(frozen=True)
class Message:
    text: str
    label: str
    row_features: RowFeatures
    ticket: str = ""
    day: str = ""


Traffic = Callable[[Random], Iterator[Message]]


def take(traffic: Traffic, random: Random, rows: int) -> list[Message]:
    return list(islice(traffic(random), rows))


def plain(error: float) -> Traffic:
    def traffic(random: Random) -> Iterator[Message]:
        while True:
            yield _message(random, error)

    return traffic


def threads(error: float, *, ids: bool) -> Traffic:
    """A thread's chance to be wrong grows with its length. With `ids`, its texts are unalike."""
    lengths = np.arange(1, _LONGEST_THREAD + 1)
    shares = 0.6**lengths / (0.6**lengths).sum()
    error_per_message = error * (shares @ lengths) / (shares @ lengths**2)

    def traffic(random: Random) -> Iterator[Message]:
        for ticket in count():
            length = int(random.choice(lengths, p=shares))
            first = _message(random, error_per_message * length)
            for place in range(length):
                form = _FOLLOW_UPS[place % len(_FOLLOW_UPS)]
                text = _text(random) if ids else form.format(first.text)
                yield replace(first, text=text, ticket=f"T{ticket}" if ids else "")

    return traffic


def zipf(wrong_rank: int, other_error: float) -> Traffic:
    """The model is wrong on the state of this rank, whose share of traffic is 11% over the rank."""
    shares = 1 / np.arange(1, 5001)

    @cache
    def state(rank: int) -> Message:
        error = 1 if rank == wrong_rank else other_error * (rank > 30)
        return _message(np.random.default_rng(rank), error)

    def traffic(random: Random) -> Iterator[Message]:
        while True:
            yield from map(state, 1 + random.choice(len(shares), 500, p=shares / shares.sum()))

    return traffic


def template(disagreement: float) -> Traffic:
    """A quarter of the rows differ only in an order number, and their labels disagree."""
    form = _message(np.random.default_rng(1), 0)

    def traffic(random: Random) -> Iterator[Message]:
        for other in plain(0.005)(random):
            if random.random() < 0.25:
                label = _other(form.label) if random.random() < disagreement else form.label
                text = f"There is a problem with my order {random.integers(10**5, 10**6)}"
                yield replace(form, text=text, label=label)
            else:
                yield other

    return traffic


def dated(before: float, after: float, rows: int) -> Traffic:
    """A year of this many rows, in whose last tenth the error changes."""

    def traffic(random: Random) -> Iterator[Message]:
        for row in count():
            day = date(2026, 1, 1) + timedelta(365 * row // rows)
            yield replace(_message(random, after if row >= 0.9 * rows else before), day=str(day))

    return traffic


def _message(random: Random, error: float) -> Message:
    choice = int(random.integers(2))
    lean = (2 * choice - 1) * random.uniform(2, 4)
    features = to_features([lean, 5, *random.normal(0, 0.5, _WIDTH - 2)])
    label = _other(OPTIONS[choice]) if random.random() < error else OPTIONS[choice]
    return Message(_text(random), label, RowFeatures(features, (0.0, lean), 0))


def _text(random: Random) -> str:
    return " ".join(_WORDS[at] for at in random.integers(len(_WORDS), size=7))


def _other(label: str) -> str:
    return OPTIONS[1 - OPTIONS.index(label)]
