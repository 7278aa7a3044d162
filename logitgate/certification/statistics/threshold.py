"""Certifies a threshold by fixed-sequence testing (Learn then Test, Angelopoulos et al. 2021).

The fitting cases fix the thresholds to try and their order. The held-out cases only say where to
stop, so a false certificate needs the first bad threshold to pass, which has a chance of at most
`DELTA`. A threshold must pass all of its bounds, so having several needs no correction.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrc, betaincinv

from logitgate.evidence.verdict import DELTA

CANDIDATES = 20
"""The most thresholds that are tried."""
LEARNED_CANDIDATES = 100
"""A learned decision has more cases to choose them from, so it takes finer steps."""
NEVER = -1.0
"""The confidence of a case that no threshold automates."""
GRAIN = Decimal("1e-9")
"""The precision of a threshold. Later digits of a confidence depend on the machine's arithmetic."""
_AMPLE_HEADROOM = 3
"""The fitting cases say little about an option that is rare enough to have its own sample.

The walk then starts at the strictest threshold with an error this many deviations under its bound.
"""


@dataclass(frozen=True)
class Split:
    """The fitting cases or the held-out cases, as arrays with one item for each case."""

    confidence: NDArray[np.float64]
    wrong: NDArray[np.bool_]
    labels: NDArray[np.str_]

    def __len__(self) -> int:
        return len(self.confidence)


@dataclass(frozen=True)
class Tally:
    """A count of errors among some cases, and the bound that their true share must stay under."""

    errors: int
    cases: int
    bound: float
    delta: float = DELTA
    """The chance of a wrong pass that this test may take."""

    @property
    def p_value(self) -> float:
        """Returns the chance of this few errors if their true share were at the bound."""
        return float(bdtr(self.errors, self.cases, self.bound)) if self.cases else 1.0

    @property
    def passes(self) -> bool:
        return self.p_value <= self.delta

    @property
    def refuted(self) -> bool:
        """Says whether there are significantly more errors than the bound allows."""
        return self.errors > 0 and bool(bdtrc(self.errors - 1, self.cases, self.bound) <= DELTA)

    @property
    def upper_limit(self) -> float:
        """Returns the Clopper-Pearson upper limit, which is valid only for a preset threshold."""
        rest = self.cases - self.errors
        return float(betaincinv(self.errors + 1, rest, 1 - DELTA)) if rest else 1.0

    def cases_needed(self) -> int:
        """Returns how many cases in all would pass at the present share of errors.

        If that share is not under the bound, it assumes that no further case is wrong.
        """
        share = self.errors / self.cases if self.errors < self.bound * self.cases else 0
        start = self.cases
        while True:
            sizes = np.unique(np.linspace(start, 2 * start + 1000, 2000).astype(int))
            errors = np.maximum(self.errors, (share * sizes).astype(int))
            if (enough := bdtr(errors, sizes, self.bound) <= self.delta).any():
                return int(sizes[enough.argmax()])
            start = int(sizes[-1])


@dataclass(frozen=True)
class Trial:
    """The errors that one threshold makes on a split."""

    threshold: float
    automated: Tally
    misses: Mapping[str, Tally]
    """For each option with a `max_miss`, the cases with that label that are automated wrongly."""

    @property
    def passes(self) -> bool:
        return all(tally.passes for tally in (self.automated, *self.misses.values()))


def fewest_cases(bound: float, delta: float = DELTA) -> int:
    """Returns the fewest cases with which a bound can pass, even if none of them is wrong."""
    return math.ceil(math.log(delta) / math.log1p(-bound))


def find_threshold(
    fit: Split,
    held: Split,
    max_error: float,
    max_miss: Mapping[str, float],
    *,
    own: Split | None = None,
    delta: float = DELTA,
    candidates: int = CANDIDATES,
) -> Trial:
    """Lowers the threshold until it fails on `held`, and returns the last trial that passed.

    If the first threshold already fails, it returns that trial. `own` holds the options' own
    samples, which count only toward `max_miss`.
    """
    trials = (
        measure(held, threshold, max_error, max_miss, own=own, delta=delta)
        for threshold in _order(fit, len(held), max_error, max_miss, own, delta, candidates)
    )
    best = next(trials)
    if best.passes:
        for trial in trials:
            if not trial.passes:
                break
            best = trial
    return best


def measure(
    part: Split,
    threshold: float,
    max_error: float,
    max_miss: Mapping[str, float],
    *,
    own: Split | None = None,
    delta: float = DELTA,
) -> Trial:
    """Counts the errors and misses among the cases that a threshold automates."""
    misses = {}
    for option, bound in max_miss.items():
        missed = cases = 0
        for sample in filter(None, (part, own)):
            labelled = sample.labels == option
            missed += int((labelled & sample.wrong & (sample.confidence >= threshold)).sum())
            cases += int(labelled.sum())
        misses[option] = Tally(missed, cases, bound, delta)
    automated = part.confidence >= threshold
    errors = int((automated & part.wrong).sum())
    return Trial(threshold, Tally(errors, int(automated.sum()), max_error, delta), misses)


def rounded_down(confidence: float) -> float:
    """Rounds a threshold before it is tested, so that the stored one is exactly the tested one."""
    return float(Decimal(str(confidence)).quantize(GRAIN, ROUND_FLOOR))


def _order(
    fit: Split,
    held: int,
    max_error: float,
    max_miss: Mapping[str, float],
    own: Split | None,
    delta: float,
    candidates: int,
) -> list[float]:
    """Returns the thresholds to try, from the likeliest to pass down to 0, which automates most."""
    ranked = np.sort(fit.confidence[fit.confidence >= 0])[::-1]
    if not len(ranked):
        return [0.0]
    ranks = [-(-j * len(ranked) // candidates) for j in range(1, candidates)]
    thresholds = list(dict.fromkeys([*(rounded_down(ranked[rank - 1]) for rank in ranks), 0.0]))
    sampled = Counter(own.labels.tolist() if own else ())

    def headroom(share: float, cases: int, bound: float) -> float:
        return (bound - share) * math.sqrt(cases / (bound * (1 - bound)))

    def promise(threshold: float) -> float:
        taken = ranked[ranked >= threshold]
        expected = held * len(taken) // len(fit)
        if expected < fewest_cases(max_error, delta):
            return -math.inf
        scores = [headroom(float((1 - taken).mean()), expected, max_error)]
        for option, miss in measure(fit, threshold, max_error, max_miss).misses.items():
            if sampled[option] and not miss.errors:
                scores.append(_AMPLE_HEADROOM)
            elif miss.cases:
                cases = held * miss.cases // len(fit) + sampled[option]
                scores.append(headroom(miss.errors / miss.cases, cases, miss.bound))
        return min(scores)

    promises = list(map(promise, thresholds))
    return thresholds[promises.index(max(promises)) :] if max(promises) > -math.inf else [0.0]
