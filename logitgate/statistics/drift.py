"""Measures whether live traffic still looks like the cases. It needs no labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import chi2_contingency

MIN_DISTANCE = 0.1
MAX_P_VALUE = 0.01
"""Drift must meet both limits, because with enough traffic even a tiny shift is significant."""
_MIN_EXPECTED = 5


@dataclass(frozen=True)
class Shift:
    """How far one distribution is from another, with the p-value of a chi-squared test."""

    distance: float
    """The total variation distance: the share of traffic that would have to move for a match."""
    p_value: float

    @property
    def drifted(self) -> bool:
        return self.distance >= MIN_DISTANCE and self.p_value < MAX_P_VALUE


def count_shift(before: ArrayLike, after: ArrayLike) -> Shift:
    """Compares two lists of counts by category. The test pools the rare categories."""
    table = np.array([before, after], dtype=np.float64)
    totals = table.sum(axis=1, keepdims=True)
    distance = float(np.abs(np.diff(table / totals, axis=0)).sum() / 2)
    rare = table.sum(axis=0) * totals.min() / totals.sum() < _MIN_EXPECTED
    pooled = np.column_stack([table[:, ~rare], table[:, rare].sum(axis=1)])
    pooled = pooled[:, pooled.any(axis=0)]
    return Shift(round(distance, 12), float(chi2_contingency(pooled, correction=False).pvalue))


def mix_shift(before: Sequence[str], after: Sequence[str]) -> Shift:
    """Compares how often each name occurs in two samples."""
    old, new = Counter(before), Counter(after)
    return count_shift([old[name] for name in old | new], [new[name] for name in old | new])


def value_shift(before: Sequence[float], after: Sequence[float]) -> Shift:
    """Compares two samples of numbers, in bins that are cut at the deciles of `before`."""
    cuts = np.unique(np.quantile(before, np.arange(1, 10) / 10))
    old, new = (
        np.bincount(np.searchsorted(cuts, values), minlength=len(cuts) + 1)
        for values in (before, after)
    )
    return count_shift(old, new)
