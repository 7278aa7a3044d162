"""Forecasts a certificate from cases that are not held out, by certifying imagined ones.

Each draw gives the known cases random weights, for what is unknown about the traffic (the Bayesian
bootstrap). From those it takes a fit part and, independently, a held-out part, both of their real
sizes, and applies the rule that `certify` applies.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from logitgate.evidence.bounds import Limit
from logitgate.statistics.threshold import NEVER, WORTH_A_LOOK, Search, Split

DRAWS = 200
_UNSEEN_WEIGHT = 0.5
"""Each bound starts with this much of an error at the highest confidence, as in Jeffreys's prior.

Otherwise a few flawless cases would promise that a strict threshold is never wrong.
"""


@dataclass(frozen=True, kw_only=True)
class HoldoutPlan:
    """The test that `certify` would set, which is known without reading a held-out case."""

    held_out: int
    own_samples: Mapping[str, int]
    """The size of each option's own sample."""
    design_effect: float = 1
    """How many rows count as one. The imagined cases are unrelated, and so that much fewer."""
    limits: Sequence[Limit]
    min_coverage: float
    delta: float
    candidates: int

    @classmethod
    def of(cls, search: Search) -> "HoldoutPlan":
        return cls(
            held_out=len(search.held),
            own_samples=Counter(search.own.labels.tolist() if search.own else ()),
            design_effect=search.expected(-math.inf)[search.limits[0]].design_effect,
            limits=search.limits,
            min_coverage=0,
            delta=search.delta,
            candidates=search.candidates,
        )

    def allowing(self, max_error: float) -> "HoldoutPlan":
        return replace(self, limits=[self.limits[0]._replace(bound=max_error), *self.limits[1:]])


@dataclass(frozen=True)
class Forecast:
    share: float
    """The median share of cases that are certified. A draw that certifies nothing counts as 0."""
    low: float
    high: float
    """With `low`, the range of the middle 80% of the draws."""
    chance: float
    """The share of the draws that pass, min_coverage included."""


NOTHING = Forecast(0, 0, 0, 0)


def forecast(known: Split, holdout: HoldoutPlan, draws: int = DRAWS) -> Forecast:
    """`known` must have been scored out of fold. The same cases always give the same forecast."""
    if not ((known.confidence > NEVER).any() and holdout.held_out):
        return NOTHING
    random = np.random.default_rng(0)
    shares = np.array([_draw(known, holdout, random) for _ in range(draws)])
    low, share, high = np.quantile(shares, (0.1, 0.5, 0.9), method="inverted_cdf").tolist()
    return Forecast(
        share, low, high, float(((shares > 0) & (shares >= holdout.min_coverage)).mean())
    )


def _draw(known: Split, holdout: HoldoutPlan, random: np.random.Generator) -> float:
    unseen = ["", *dict.fromkeys(it.options[0] for it in holdout.limits if it.options)]
    confidence = np.append(known.confidence, [known.confidence.max()] * len(unseen))
    wrong, labels = np.append(known.wrong, [True] * len(unseen)), np.append(known.labels, unseen)
    weights = random.gamma(
        [1 / holdout.design_effect] * len(known) + [_UNSEEN_WEIGHT] * len(unseen)
    )

    def pick(count: int, among: NDArray[np.float64]) -> NDArray[np.int64]:
        return random.choice(len(among), count, p=among / among.sum())

    def part(rows: NDArray[np.int64]) -> Split:
        return Split(confidence[rows], wrong[rows], labels[rows])

    own = [pick(size, weights * (labels == option)) for option, size in holdout.own_samples.items()]
    fit, held = (math.ceil(size / holdout.design_effect) for size in (len(known), holdout.held_out))
    search = Search(
        part(pick(fit, weights)),
        part(pick(held, weights)),
        holdout.limits,
        own=part(np.concatenate(own)) if own else None,
        delta=holdout.delta,
        candidates=holdout.candidates,
    )
    if search.chance() < WORTH_A_LOOK or not (trial := search.best()).passes:
        return 0.0
    return trial.automated.cases / held
