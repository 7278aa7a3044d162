"""Fits one temperature for a decision (Guo et al. 2017)."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

MAX_TEMPERATURE = 20


def is_separable(logits: NDArray[np.float64], labels: NDArray[np.intp]) -> bool:
    """Says whether there are cases, and every one of them has its highest logit on its label."""
    return bool(len(labels)) and bool((logits.argmax(axis=1) == labels).all())


def fit_temperature(logits: NDArray[np.float64], labels: NDArray[np.intp]) -> float:
    """Returns the temperature that minimises the negative log likelihood of the labels.

    The search is over the temperature's inverse, in which that loss is convex.
    """
    count, options = logits.shape
    if not count:
        return 1.0
    # With no mistake to learn from, the loss would fall for ever; Platt's soft targets stop it.
    on_label = (count + 1) / (count + 2) if is_separable(logits, labels) else 1
    targets = np.full(logits.shape, (1 - on_label) / (options - 1))
    targets[np.arange(count), labels] = on_label
    best = minimize_scalar(
        lambda inverse: -(targets * log_softmax(inverse * logits, axis=1)).sum() / count,
        bounds=(1 / MAX_TEMPERATURE, MAX_TEMPERATURE),
        method="bounded",
        options={"xatol": 1e-9},
    )
    return float(f"{1 / best.x:.5g}")  # Later digits depend on the machine's arithmetic.
