"""The traffic guard, which raises a threshold while live traffic is less sure than the cases were.

It needs no labels. Answers on a new topic are all wrong, and their confidences are spread much as
the cases' errors are. So the excess of unsure answers tells how much of the traffic is new, and how
much of that each threshold would admit. This is an estimate and no proof: it cannot see a label
change its meaning.
"""

import math
import re
from bisect import bisect_right
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

from logitgate_adapter.contract.text_profile import UNSPACED

WINDOW, SHORT_WINDOW = 500, 100
"""How many distinct states the guard looks at: to see a small shift, and a large one soon."""
TIGHTEN_AT, RELAX_AT = 4, 2.5
"""The excess of unsure answers, in standard errors. The gap keeps the guard from flapping."""
_UNSURE_SHARE = 0.15
"""An answer is unsure if it is not automated, or is as low as this share of the cases."""
MAX_AGE = 10_000
"""A state is forgotten after this many answers, as few distinct ones never fill a window."""
_UNFAMILIAR = -1
_COMPARED_CHARS = 1000
"""So much of each end of a text tells it from others."""
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_VARYING = re.compile(r"[\d@/]")
_RECENT_UNSURE, _SLOT_WORDS = 20, 3


@dataclass(frozen=True, kw_only=True)
class GuardReference:
    """How confident the distinct cases in one hardware's evidence were, without abstentions.

    Each tuple has an item for each threshold.
    """

    hardware: str
    max_error: float
    """The error rate at which a tightened guard aims."""
    cases: int
    familiar: int
    """How many of them some threshold would automate."""
    thresholds: tuple[float, ...]
    """They rise from the policy's own to the one that admits only its surest answers."""
    admitted: tuple[int, ...]
    wrong: tuple[int, ...]
    new_share: tuple[float, ...]
    """The share of a new topic's familiar states that the threshold is expected to admit."""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "GuardReference":
        lists: dict[str, Any] = {key: tuple(it) for key, it in fields.items() if type(it) is list}
        return cls(**{**fields, **lists})

    @cached_property
    def sure_step(self) -> int:
        """The place of the threshold below which an answer is unsure."""
        sure = (1 - _UNSURE_SHARE) * self.cases
        return min(sum(it > sure for it in self.admitted), len(self.admitted) - 1)


class TrafficGuard:
    """Watches one decision on one instance. It is not thread-safe."""

    def __init__(self, reference: GuardReference) -> None:
        self._reference = reference
        self._long, self._short = (_Window(reference, it) for it in (WINDOW, SHORT_WINDOW))
        self._answers = 0
        self._unsure = deque[frozenset[str]](maxlen=_RECENT_UNSURE)
        self.threshold: float | None = None
        """The confidence that it now asks for, or None while the policy's is enough."""

    def observe(self, text: str, confidence: float) -> None:
        """Takes in an answer. Its `confidence` is 0 if no threshold would automate it."""
        self._answers += 1
        words, steps = _words(text), []
        passed = bisect_right(self._reference.thresholds, confidence) if confidence else _UNFAMILIAR
        is_new = (key := hash(words)) not in self._long.states
        if is_new and passed <= self._reference.sure_step:
            is_new = not self._fills_a_form(words)
        for window in (self._long, self._short):
            if is_new:
                window.add(key, passed, self._answers)
            window.settle(self._answers)
            if window.is_shifted:
                steps.append(self._first_safe(window.errors_of_new_topics()))
        if self._long.is_shifted:
            steps.append(self._first_safe(self._long.errors_by_excess()))
        self.threshold = self._reference.thresholds[max(steps)] if steps else None

    def _fills_a_form(self, words: frozenset[str]) -> bool:
        """Says whether the last unsure states include this one twice, but for a name or so."""
        most = min(_SLOT_WORDS, len(words) // 3)
        alike = sum(len(words - other) <= most for other in self._unsure)
        self._unsure.append(words)
        return alike > 1

    def _first_safe(self, errors: Iterator[float]) -> int:
        safe = (at for at, it in enumerate(errors) if at and it <= self._reference.max_error)
        return next(safe, len(self._reference.thresholds) - 1)


class _Window:
    """The newest distinct states, and two estimates of their error at each threshold."""

    def __init__(self, reference: GuardReference, size: int) -> None:
        self._reference, self._size = reference, size
        self.states = OrderedDict[int, tuple[int, int]]()
        """How many thresholds each passed, and when it came."""
        self._counts = Counter[int]()
        self.is_shifted = False

    def add(self, key: int, passed: int, now: int) -> None:
        self.states[key] = passed, now
        self._counts[passed] += 1

    def settle(self, now: int) -> None:
        """Drops the states that are too many or too old, and tests the rest."""
        states = self.states
        while states and (
            len(states) > self._size or next(iter(states.values()))[1] <= now - MAX_AGE
        ):
            self._counts[states.popitem(last=False)[1][0]] -= 1
        least = RELAX_AT if self.is_shifted else TIGHTEN_AT
        self.is_shifted = len(states) >= SHORT_WINDOW and self._excess() >= least

    def errors_of_new_topics(self) -> Iterator[float]:
        """Takes the familiar states for a mix of the cases and of topics that score like errors."""
        it, step = self._reference, self._reference.sure_step
        sure = self._sure / max(len(self.states) - self._counts[_UNFAMILIAR], 1)
        usual = it.admitted[step] / it.familiar
        new = min(max((usual - sure) / max(usual - it.new_share[step], 1e-9), 0), 1)
        old = (1 - new) / it.familiar
        for admitted, wrong, share in zip(it.admitted, it.wrong, it.new_share, strict=True):
            yield (old * wrong + new * share) / (old * admitted + new * share or 1)

    def errors_by_excess(self) -> Iterator[float]:
        """Counts as wrong all that the surest answers do not account for.

        This is noisier, but it also holds for a new topic of which the model is fairly sure.
        """
        it = self._reference
        from_the_top = accumulate(self._counts[n] for n in range(len(it.thresholds), 0, -1))
        now = list(from_the_top)[::-1]
        like_cases = now[-1] / it.admitted[-1]
        for count, admitted, wrong in zip(now, it.admitted, it.wrong, strict=True):
            yield 1 - like_cases * (admitted - wrong) / (count or 1)

    @property
    def _sure(self) -> int:
        step = self._reference.sure_step
        return sum(count for passed, count in self._counts.items() if passed > step)

    def _excess(self) -> float:
        """Compares the shares of unsure answers. The cases are a sample too, with its own error."""
        cases, states, step = self._reference.cases, len(self.states), self._reference.sure_step
        before, now = cases - self._reference.admitted[step], states - self._sure
        pooled = (before + now) / (cases + states)
        variance = pooled * (1 - pooled) * (1 / cases + 1 / states)
        return (now / states - before / cases) / math.sqrt(variance) if variance else 0


def _words(text: str) -> frozenset[str]:
    """Leaves out ids, times and addresses, so that a message with new ones counts once."""
    ends = text[:_COMPARED_CHARS] + text[_COMPARED_CHARS:][-_COMPARED_CHARS:]
    words = _WORD.findall(ends.casefold())
    return frozenset(it for it in words if it.isalpha() or not _VARYING.search(it))
