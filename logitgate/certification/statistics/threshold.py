"""Certifies a threshold by fixed-sequence testing (Learn then Test, Angelopoulos et al. 2021).

The fit part fixes the candidates and their order. The held-out part only says where to stop, so a
false certificate needs the first bad candidate to pass, which has a chance of at most `DELTA`.
Several bounds must all pass at each step, which needs no correction.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrc, betaincinv

from logitgate.evidence.verdict import DELTA

CANDIDATES = 20
NEVER = -1.0
"""The confidence of a case that no threshold automates."""
GRAIN = Decimal("1e-9")
"""Of a threshold. Later digits of a confidence depend on the machine's arithmetic."""


@dataclass(frozen=True)
class Split:
    confidence: NDArray[np.float64]
    wrong: NDArray[np.bool_]
    labels: NDArray[np.str_]

    def __len__(self) -> int:
        return len(self.confidence)


@dataclass(frozen=True)
class Tally:
    """`errors` among `cases`, against a bound on their share."""

    errors: int
    cases: int
    bound: float

    @property
    def p_value(self) -> float:
        """The chance of so few errors, were the true share at the bound."""
        return float(bdtr(self.errors, self.cases, self.bound)) if self.cases else 1.0

    @property
    def passes(self) -> bool:
        return self.p_value <= DELTA

    @property
    def refuted(self) -> bool:
        return self.errors > 0 and bool(bdtrc(self.errors - 1, self.cases, self.bound) <= DELTA)

    @property
    def upper_limit(self) -> float:
        """Clopper and Pearson's, which holds only for a threshold that was fixed beforehand."""
        rest = self.cases - self.errors
        return float(betaincinv(self.errors + 1, rest, 1 - DELTA)) if rest else 1.0

    def cases_needed(self) -> int:
        """To pass at this share of errors, or, if that is too high, with no further error."""
        share = self.errors / self.cases if self.errors < self.bound * self.cases else 0
        start = self.cases
        while True:
            sizes = np.unique(np.linspace(start, 2 * start + 1000, 2000).astype(int))
            errors = np.maximum(self.errors, (share * sizes).astype(int))
            if (enough := bdtr(errors, sizes, self.bound) <= DELTA).any():
                return int(sizes[enough.argmax()])
            start = int(sizes[-1])


@dataclass(frozen=True)
class Trial:
    threshold: float
    automated: Tally
    misses: Mapping[str, Tally]
    """By option: those of its cases that are automated as another."""

    @property
    def passes(self) -> bool:
        return all(tally.passes for tally in (self.automated, *self.misses.values()))


def fewest_cases(bound: float) -> int:
    """With which a bound can pass at all."""
    return math.ceil(math.log(DELTA) / math.log1p(-bound))


def find_threshold(
    fit: Split, held: Split, max_error: float, max_miss: Mapping[str, float]
) -> Trial:
    """The last step that passes, or else the first, which failed."""
    first, *looser = _order(fit, len(held), max_error, max_miss)
    best = measure(held, first, max_error, max_miss)
    if best.passes:
        for threshold in looser:
            if not (step := measure(held, threshold, max_error, max_miss)).passes:
                break
            best = step
    return best


def measure(
    part: Split, threshold: float, max_error: float, max_miss: Mapping[str, float]
) -> Trial:
    automated = part.confidence >= threshold
    errors = automated & part.wrong
    misses = {}
    for option, bound in max_miss.items():
        labelled = part.labels == option
        misses[option] = Tally(int((errors & labelled).sum()), int(labelled.sum()), bound)
    return Trial(threshold, Tally(int(errors.sum()), int(automated.sum()), max_error), misses)


def _rounded_down(confidence: float) -> float:
    """Before the walk, so that the threshold which is stored is the very one that was tested."""
    return float(Decimal(str(confidence)).quantize(GRAIN, ROUND_FLOOR))


def _order(fit: Split, held: int, max_error: float, max_miss: Mapping[str, float]) -> list[float]:
    """From the candidate that is likeliest to pass, toward automating everything."""
    ranked = np.sort(fit.confidence[fit.confidence >= 0])[::-1]
    if not len(ranked):
        return [0.0]
    ranks = [-(-j * len(ranked) // CANDIDATES) for j in range(1, CANDIDATES)]
    candidates = list(dict.fromkeys([*(_rounded_down(ranked[rank - 1]) for rank in ranks), 0.0]))

    def headroom(share: float, cases: int, bound: float) -> float:
        return (bound - share) * math.sqrt(cases / (bound * (1 - bound)))

    def promise(threshold: float) -> float:
        taken = ranked[ranked >= threshold]
        expected = held * len(taken) // len(fit)
        if expected < fewest_cases(max_error):
            return -math.inf
        scores = [headroom(float((1 - taken).mean()), expected, max_error)]
        for miss in measure(fit, threshold, max_error, max_miss).misses.values():
            if miss.cases:
                cases = held * miss.cases // len(fit)
                scores.append(headroom(miss.errors / miss.cases, cases, miss.bound))
        return min(scores)

    promises = list(map(promise, candidates))
    return candidates[promises.index(max(promises)) :] if max(promises) > -math.inf else [0.0]
