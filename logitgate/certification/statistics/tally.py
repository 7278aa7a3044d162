"""The exact binomial test of a count of errors against a bound."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc, betaincinv

from logitgate.evidence.verdict import DELTA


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
