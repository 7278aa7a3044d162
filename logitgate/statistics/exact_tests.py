"""Exact tests: of a count of errors against a bound, and of two runs on the same cases."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr, bdtrin, betainc, betaincinv, betaln, xlog1py, xlogy

from logitgate.evidence.conclusion import DELTA

_GRID = 201
_TAIL_DEVIATIONS = 9


@dataclass(frozen=True)
class Tally:
    """A count of errors among some cases, and the bound that their true share must stay under."""

    errors: int
    cases: int
    bound: float
    delta: float = DELTA
    """The chance of a wrong pass that this test may take."""
    design_effect: float = 1
    """Both counts are divided by this before any test, as related rows tend to err together."""

    @property
    def p_value(self) -> float:
        """Returns the chance of this few errors if their true share were at the bound."""
        return float(self._at_most(self.errors, self.cases))

    @property
    def passes(self) -> bool:
        return self.p_value <= self.delta

    @property
    def refuted(self) -> bool:
        """Says whether there are significantly more errors than the bound allows."""
        wrong, right = self._divided(self.errors, self.cases)
        return self.errors > 0 and bool(betainc(wrong, right + 1, self.bound) <= DELTA)

    @property
    def upper_limit(self) -> float:
        """Returns the Clopper-Pearson upper limit, which is valid only for a preset threshold."""
        wrong, right = self._divided(self.errors, self.cases)
        return float(betaincinv(wrong + 1, right, 1 - DELTA)) if right else 1.0

    @property
    def fewest(self) -> int:
        """Returns the fewest cases with which it could pass, even if none of them were wrong."""
        return math.ceil(self.design_effect * math.log(self.delta) / math.log1p(-self.bound))

    def fewest_with(self, errors: ArrayLike) -> NDArray[np.float64]:
        """Returns the fewest cases with which each of these counts of errors would pass."""
        divided = np.divide(errors, self.design_effect)
        return np.asarray(np.ceil(self.design_effect * bdtrin(divided, self.delta, self.bound)))

    @property
    def allowed(self) -> int:
        """Returns the most errors with which this many cases pass, which is -1 if none would."""
        errors = np.arange(math.ceil(self.bound * self.cases))
        return int((self._at_most(errors, self.cases) <= self.delta).sum()) - 1

    def cases_needed(self) -> int:
        """Returns how many cases in all would pass at the present share of errors.

        If that share is not under the bound, it assumes that no further case is wrong.
        """
        share = self.errors / self.cases if self.errors < self.bound * self.cases else 0
        start = self.cases
        while True:
            sizes = np.unique(np.linspace(start, 2 * start + 1000, 2000).astype(int))
            errors = np.maximum(self.errors, (share * sizes).astype(int))
            if (enough := self._at_most(errors, sizes) <= self.delta).any():
                return int(sizes[enough.argmax()])
            start = int(sizes[-1])

    def _divided(self, errors: ArrayLike, cases: ArrayLike) -> NDArray[np.float64]:
        return (
            np.array(np.broadcast_arrays(errors, np.subtract(cases, errors)), np.float64)
            / self.design_effect
        )

    def _at_most(self, errors: ArrayLike, cases: ArrayLike) -> NDArray[np.float64]:
        """The binomial distribution function, in the form that takes counts which are not whole."""
        wrong, right = self._divided(errors, cases)
        return np.where(right > 0, betainc(right, wrong + 1, 1 - self.bound), 1)


def fewest_cases(bound: float, delta: float = DELTA) -> int:
    """Returns the fewest unrelated cases with which a bound can pass."""
    return Tally(0, 0, bound, delta).fewest


def tango_score(n: int, lost: ArrayLike, gained: ArrayLike, change: float) -> NDArray[np.float64]:
    """Returns Tango's score for `n` pairs, against a true change in accuracy of `change`."""
    lost, gained = np.asarray(lost, np.float64), np.asarray(gained, np.float64)
    linear = (2 * n - gained + lost) * change - (lost + gained)
    constant = -lost * change * (1 - change)
    share = (np.sqrt(np.maximum(linear**2 - 8 * n * constant, 0)) - linear) / (4 * n)
    deviation = np.sqrt(n * (2 * share + change * (1 - change)))
    return np.asarray((gained - lost - n * change) / deviation)


def p_value(n: int, lost: int, gained: int, change: float) -> float:
    """Returns the greatest chance of an outcome this good if accuracy truly changed by `change`.

    This is the exact unconditional test for paired proportions (Hsueh, Liu and Chen 2001; Sidik
    2003), with outcomes ordered by Tango's score (1998). Unlike a normal or bootstrap interval, it
    does not pass a handful of cases merely because none of them differs.
    """
    if not n:
        return 1.0
    most_lost = _most_lost(n, float(tango_score(n, lost, gained, change)) - 1e-9, change)
    counts = np.arange(n + 1)  # scipy.stats has the binomial too, but takes a second to import.
    log_ways = -math.log(n + 1) - betaln(counts + 1, n - counts + 1)
    least = max(0.0, change)
    worst = 0.0
    for gain in least + np.linspace(0, 1, _GRID) ** 2 * ((1 + change) / 2 - least):
        reach = _TAIL_DEVIATIONS * (math.sqrt(n * gain * (1 - gain)) + 2)
        gains = np.arange(max(0, int(n * gain - reach)), min(n, int(n * gain + reach)) + 1)
        gains = gains[most_lost[gains] >= 0]
        loss = min(1.0, (gain - change) / (1 - gain))
        log_chance = xlogy(gains, gain) + xlog1py(n - gains, -gain) + log_ways[gains]
        chances = np.exp(log_chance) * bdtr(most_lost[gains], n - gains, loss)
        worst = max(worst, float(chances.sum()))
    return min(worst, 1.0)


def _most_lost(n: int, score: float, change: float) -> NDArray[np.int64]:
    """Finds, for each number of cases gained, the most lost that still reach `score`, or -1."""
    gains = np.arange(n + 1)
    low, high = np.full(n + 1, -1), n - gains
    while (open_ := low < high).any():
        middle = np.maximum((low + high + 1) // 2, 0)
        reaches = tango_score(n, middle, gains, change) >= score
        low = np.where(open_ & reaches, middle, low)
        high = np.where(open_ & ~reaches, middle - 1, high)
    return low
