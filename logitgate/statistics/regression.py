"""Linear classifiers on a dense or a sparse matrix, their cross-validation, and their blend."""

import math
from collections import deque
from collections.abc import Callable, Sequence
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
_MAX_STEPS, _MAX_HALVINGS, _TOLERANCE = 200, 12, 2e-4
_LEAST_FACTOR = 0.05

Labels = NDArray[np.intp]
Weights = NDArray[np.float32]
Rows = NDArray[np.bool_] | bool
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


def fit(design: DesignMatrix, penalty: float, start: Weights | None = None) -> Weights:
    """Returns the weights that minimise the summed log loss plus `penalty` / 2 times their squares.

    The loss is convex, so `start` changes only how long the search takes.
    """
    count, options = design.offsets.shape
    rows, too_rare = np.arange(count), ~learnable(design.labels, design.groups, options)

    def loss(weights: Weights) -> tuple[float, Weights]:
        log_shares = log_softmax(design.logits(weights), axis=1)
        surplus = np.exp(log_shares)
        surplus[rows, design.labels] -= 1
        slope = np.vstack([design.inputs.T @ surplus, surplus.sum(axis=0)])
        slope[:-1, too_rare] = 0
        total = penalty / 2 * _dot(weights, weights)
        return total - log_shares[rows, design.labels].sum(dtype=float), slope + penalty * weights

    first = np.zeros((design.inputs.shape[1] + 1, options), np.float32)
    first += 0 if start is None else start
    first[:-1, too_rare] = 0
    return _minimise(loss, first) if count else first


def naive_bayes(design: DesignMatrix, smoothing: float, _start: Weights | None = None) -> Weights:
    """Returns the weights of multinomial naive Bayes, without biases. No input may be negative."""
    options = design.offsets.shape[1]
    weights = np.zeros((design.inputs.shape[1] + 1, options), np.float32)
    if (common := np.flatnonzero(learnable(design.labels, design.groups, options))).size:
        sums = design.inputs.T @ (design.labels[:, None] == common).astype(np.float32) + smoothing
        log_shares = np.log(sums / sums.sum(axis=0))
        weights[:-1, common] = log_shares - log_shares.mean(axis=1, keepdims=True)
    return weights


def blend(parts: Sequence[Weights], labels: Labels) -> list[float]:
    """Returns a factor for each part's logits, with which their sum has the least log loss.

    Any but the first may be 0. The targets are Platt's, or flawless logits would grow for ever.
    """
    stacked, (count, options) = np.stack(parts), parts[0].shape
    targets = np.full((count, options), 1 / (count + 2) / (options - 1), np.float32)
    targets[np.arange(count), labels] = (count + 1) / (count + 2)

    def loss(factors: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        log_shares = log_softmax(np.tensordot(factors.astype(np.float32), stacked, 1), axis=1)
        slope = np.tensordot(stacked, np.exp(log_shares) - targets).astype(np.float64)
        return -(targets * log_shares).sum(dtype=float) / count, slope / count

    bounds = [(_LEAST_FACTOR, None), *[(0, None)] * (len(parts) - 1)]
    found = minimize(loss, np.ones(len(parts)) / 2, jac=True, bounds=bounds, tol=1e-6)
    return [round(factor, 3) for factor in found.x.tolist()]


def _minimise(loss: Callable[[Weights], tuple[float, Weights]], point: Weights) -> Weights:
    """L-BFGS in float32. scipy's would hold many float64 copies of a million weights."""
    (value, slope), history = loss(point), deque[tuple[Weights, Weights, float]](maxlen=5)
    for _ in range(_MAX_STEPS):
        step, factors = -slope, []
        for moved, turned, curvature in reversed(history):
            factors.append(_dot(moved, step) / curvature)
            step -= factors[-1] * turned
        if history:
            _, turned, curvature = history[-1]
            step *= curvature / _dot(turned, turned)
        else:
            step /= math.sqrt(_dot(slope, slope)) or 1
        for (moved, turned, curvature), factor in zip(history, reversed(factors), strict=True):
            step += (factor - _dot(turned, step) / curvature) * moved
        for _ in range(_MAX_HALVINGS):
            new_value, new_slope = loss(point + step)
            if new_value < value:
                break
            step /= 2
        else:
            return point
        point, turned = point + step, new_slope - slope
        if history and value - new_value < _TOLERANCE * new_value:
            return point
        if (curvature := _dot(step, turned)) > 0:
            history.append((step, turned, curvature))
        value, slope = new_value, new_slope
    return point


def _dot(first: Weights, second: Weights) -> float:
    return float(np.vdot(first, second))


class CrossValidation:
    """Scores each case with weights that were learned from the cases of the other folds."""

    def __init__(
        self,
        design: DesignMatrix,
        learn: Callable[[DesignMatrix, float, Weights | None], Weights] = fit,
        tick: Callable[[], object] = lambda: None,
    ) -> None:
        """`tick` is called after each fold's fit."""
        self._design, self._learn, self._tick = design, learn, tick
        self.folds = folds_of(design.labels, design.groups)
        self._latest: dict[int, Weights] = {}
        """Each fold's newest weights, from which its next fit starts."""

    def logits(self, penalty: float, *, share: float = 1, among: Rows = True) -> Weights:
        """Each fold learns from the first `share` of the other folds' cases that are `among`."""
        design = self._design
        logits = np.zeros(design.offsets.shape, np.float32)

        def score(fold: int) -> None:
            others, own = (
                np.flatnonzero((self.folds != fold) & among),
                np.flatnonzero(self.folds == fold),
            )
            taken = design[others[: round(share * len(others))]]
            self._latest[fold] = weights = self._learn(taken, penalty, self._latest.get(fold))
            logits[own] = design[own].logits(weights)

        with ThreadPoolExecutor(default_threads()) as pool:
            for _ in pool.map(score, range(FOLDS)):
                self._tick()
        return logits


def folds_of(labels: Labels, groups: NDArray[np.intp]) -> NDArray[np.intp]:
    """Returns each case's fold. The groups of an option are dealt out in turn."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    dealt = np.empty(len(firsts), np.intp)
    dealt[np.argsort(labels[firsts], kind="stable")] = np.arange(len(firsts)) % FOLDS
    return dealt[places]
