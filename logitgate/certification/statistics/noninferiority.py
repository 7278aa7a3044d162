"""The exact unconditional test for paired proportions (Hsueh, Liu and Chen 2001; Sidik 2003).

Outcomes are ordered by Tango's score (1998). Unlike a normal or bootstrap interval, it does not
pass a handful of cases merely because none of them differs.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr, betaln, xlog1py, xlogy

_GRID = 201
_TAIL_DEVIATIONS = 9


def tango_score(n: int, lost: ArrayLike, gained: ArrayLike, change: float) -> NDArray[np.float64]:
    """Returns Tango's score for `n` pairs, against a true change in accuracy of `change`."""
    lost, gained = np.asarray(lost, np.float64), np.asarray(gained, np.float64)
    linear = (2 * n - gained + lost) * change - (lost + gained)
    constant = -lost * change * (1 - change)
    share = (np.sqrt(np.maximum(linear**2 - 8 * n * constant, 0)) - linear) / (4 * n)
    deviation = np.sqrt(n * (2 * share + change * (1 - change)))
    return np.asarray((gained - lost - n * change) / deviation)


def p_value(n: int, lost: int, gained: int, change: float) -> float:
    """Returns the greatest chance of an outcome this good if accuracy truly changed by `change`."""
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
