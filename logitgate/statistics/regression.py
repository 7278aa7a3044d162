"""Multinomial logistic regression with an L2 penalty, on a dense or a sparse matrix."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from logitgate_adapter.llama.cpu import default_threads

FOLDS = 5
MIN_CASES_PER_OPTION = 3
"""An option with fewer groups of cases learns no weights, as they would be one state's features."""

Labels = NDArray[np.intp]
one_blas_thread = partial(threadpool_limits, 1, user_api="blas")
"""Within this context, a fit has the same bits on any number of cores, and is faster too."""


@dataclass(frozen=True)
class DesignMatrix:
    """The cases to learn from, with one row for each."""

    inputs: Any
    """A float32 matrix, whose rows are of about length 1."""
    offsets: NDArray[np.float32]
    """The logits that each case starts from, and to which a strong penalty falls back."""
    labels: Labels
    groups: NDArray[np.intp]
    """A number for each case, which related cases share."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: NDArray[Any]) -> "DesignMatrix":
        return DesignMatrix(
            self.inputs[rows], self.offsets[rows], self.labels[rows], self.groups[rows]
        )

    def logits(self, weights: NDArray[Any]) -> NDArray[np.float32]:
        """Applies weights that have a column for each option, and the biases as their last row."""
        return np.asarray(self.inputs @ weights[:-1] + weights[-1] + self.offsets)


def learnable(labels: Labels, groups: NDArray[np.intp], options: int) -> NDArray[np.bool_]:
    """Marks the options that enough separate groups have."""
    once = np.unique(groups * options + labels) % options
    return np.bincount(once, minlength=options) >= MIN_CASES_PER_OPTION


def fit(
    design: DesignMatrix, penalty: float, start: NDArray[np.float32] | None = None
) -> NDArray[np.float32]:
    """Returns the weights that minimise the summed log loss plus `penalty` / 2 times their squares.

    The loss is convex, so `start` changes only how long the search takes.
    """
    count, options = design.offsets.shape
    shape, rows = (design.inputs.shape[1] + 1, options), np.arange(count)
    too_rare = ~learnable(design.labels, design.groups, options)

    def loss(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        log_shares = log_softmax(design.logits(flat.reshape(shape).astype(np.float32)), axis=1)
        surplus = np.exp(log_shares)
        surplus[rows, design.labels] -= 1
        slope = np.vstack([design.inputs.T @ surplus, surplus.sum(axis=0)])
        slope[:-1, too_rare] = 0
        total = penalty / 2 * (flat @ flat) - log_shares[rows, design.labels].sum(dtype=np.float64)
        return total / count, (slope.ravel() + penalty * flat) / count

    first = np.zeros(shape) if start is None else start.astype(np.float64)
    first[:-1, too_rare] = 0
    if not count:
        return first.astype(np.float32)
    limits = {"maxiter": 200, "maxcor": 6, "ftol": 1e-5, "gtol": 1e-7}
    found = minimize(loss, first.ravel(), jac=True, method="L-BFGS-B", options=limits)
    return np.asarray(found.x.reshape(shape), np.float32)


class CrossValidation:
    """Scores each case with weights that were learned from the cases of the other folds."""

    def __init__(self, design: DesignMatrix) -> None:
        self._design = design
        _, firsts, groups = np.unique(design.groups, return_index=True, return_inverse=True)
        dealt = np.empty(len(firsts), np.intp)
        dealt[np.argsort(design.labels[firsts], kind="stable")] = np.arange(len(firsts)) % FOLDS
        self.folds = dealt[groups]
        """Each case's fold. The groups of an option are dealt out in turn."""
        self.latest: dict[int, NDArray[np.float32]] = {}
        """Each fold's newest weights, from which its next fit starts."""

    def logits(self, penalty: float, *, share: float = 1, folds: int = FOLDS) -> NDArray[Any]:
        """Returns the logits of the cases in the first `folds` folds, and zeros for the rest.

        Each fold learns from the first `share` of the other folds' cases.
        """
        design = self._design
        logits = np.zeros(design.offsets.shape)

        def score(fold: int) -> None:
            others, own = np.flatnonzero(self.folds != fold), np.flatnonzero(self.folds == fold)
            taken = design[others[: round(share * len(others))]]
            self.latest[fold] = weights = fit(taken, penalty, self.latest.get(fold))
            logits[own] = design[own].logits(weights)

        with ThreadPoolExecutor(default_threads()) as pool:
            list(pool.map(score, range(folds)))
        return logits
