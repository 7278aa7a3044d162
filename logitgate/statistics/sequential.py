"""A test for too many errors that stays valid however often it is repeated on a growing log.

It is a mixture of e-processes, one for each answer at which the errors may have begun to rise and
for each of a few sizes of the rise (Shin, Ramdas and Rinaldo 2022). Their weights add up to 1, so
by Ville's inequality the mixture ever reaches 1/δ with a chance of at most δ while the bound holds.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, rel_entr

from logitgate.evidence.conclusion import DELTA
from logitgate.statistics.exact_tests import Tally

_RISES, _SHARES = np.array([(1.25, 0.05), (2, 0.2), (3, 0.4), (4.5, 0.3), (8, 0.05)]).T
"""The factors by which the odds of an error may rise, and the weight of each.

A large rise is soon found anyway, and a small one takes so long that its weight matters little.
"""
_HORIZON = 1000
"""Half of the weight is on a rise within this many answers. A later one takes a little longer."""
MOST_NEEDED = 5000


def log_e_value(wrong: ArrayLike, bound: float, weights: ArrayLike = 1) -> float:
    """Returns the log of the highest value that the mixture has reached on these answers, in order.

    A right answer may have a weight under 1, to count it at the rate at which errors are sampled.
    """
    if not (wrong := np.asarray(wrong, bool)).size:
        return -math.inf
    weights = np.maximum(np.broadcast_to(weights, wrong.shape), 1e-9)
    steps = np.outer(np.log(_RISES), wrong) - np.outer(np.log1p(bound * (_RISES - 1)), weights)
    totals, ends = steps.cumsum(axis=1), _HORIZON + weights.cumsum()
    starts = np.log(_HORIZON * weights / (ends * (ends - weights)))
    mixtures = totals + np.logaddexp.accumulate(starts - (totals - steps), axis=1)
    return float(logsumexp(mixtures, axis=0, b=_SHARES[:, None]).max())


def refutes(log_e: float, delta: float = DELTA) -> bool:
    return log_e >= -math.log(delta)


def cases_to_tell(seen: Tally) -> int:
    """Returns about how many cases would pass or refute a bound, if they err as these did.

    With no case seen, it expects half as many errors as the bound allows.
    """
    bound = seen.bound
    share = (seen.errors + 0.5) / (seen.cases + 1 / bound)
    gain = float(rel_entr(share, bound) + rel_entr(1 - share, 1 - bound))
    # A pass takes one exact test, and a fail must outweigh the small weight of its start.
    needed = -math.log(DELTA if share < bound else DELTA / _HORIZON)
    return math.ceil(needed / max(gain, needed / MOST_NEEDED))
