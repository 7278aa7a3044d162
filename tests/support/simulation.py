"""Certifies thresholds on drawn cases whose true error at every threshold is known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from logitgate.evidence.bounds import Limit
from logitgate.statistics.threshold import Search, Split

MAX_ERROR = 0.05
_LIMITS = [Limit("max_error", MAX_ERROR)]
_A, _B = 0.3, 1.4
"""A case's doubt, which is 1 less its confidence, is half of a draw from this beta distribution."""

Doubt = NDArray[np.float64] | float
WORLDS: dict[str, Callable[[Doubt], Doubt]] = {
    "calibrated": lambda doubt: doubt,
    "overconfident": lambda doubt: doubt + 0.02,
    "null": lambda doubt: 0 * doubt + 0.0505,
}
"""The chance of an error. Each is linear, so it also gives the mean error from the mean doubt."""


@dataclass(frozen=True)
class Simulated:
    false_share: float
    coverage: float


def simulate(world: str, held_out: int, runs: int) -> Simulated:
    random, error = np.random.default_rng([held_out, *world.encode()]), WORLDS[world]

    def draw(count: int) -> Split:
        doubt = 0.5 * random.beta(_A, _B, count)
        return Split(1 - doubt, random.random(count) < error(doubt), np.full(count, "a"))

    false, covered = 0, 0.0
    for _ in range(runs):
        if (step := Search(draw(held_out // 2), draw(held_out), _LIMITS).best()).passes:
            limit = min(1, 2 * (1 - step.threshold))
            coverage = float(betainc(_A, _B, limit))
            mean_doubt = 0.5 * _A / (_A + _B) * float(betainc(_A + 1, _B, limit)) / coverage
            false += bool(error(mean_doubt) > MAX_ERROR)
            covered += coverage
    return Simulated(false / runs, covered / runs)
