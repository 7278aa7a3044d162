"""Turns the logits of the whole vocabulary into the scores of a row's options."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from logitgate_adapter.errors import Code, RequestError
from logitgate_adapter.features import Features


@dataclass(frozen=True, kw_only=True)
class Scores:
    logits: list[float]
    probabilities: list[float]
    """A softmax over the letters alone, with no temperature."""
    letter_mass: float
    """The letters' share of a softmax over the whole vocabulary."""
    top_token: int | None
    """The likeliest token of the whole vocabulary. An embedding model has none."""
    features: Features | None = None


def read_scores(logits: NDArray[np.float32], letters: Sequence[int]) -> Scores:
    chosen = logits[list(letters)].astype(np.float64)
    # The peak is NaN if any logit is. Minus infinity is allowed outside the letters, where it marks
    # a masked token.
    peak = float(logits.max())
    if not (np.isfinite(peak) and np.isfinite(chosen).all()):
        raise RequestError(Code.NON_FINITE_LOGITS, "the model gave a logit that is not finite")
    weights = np.exp(chosen - chosen.max())
    total = np.exp(logits.astype(np.float64) - peak).sum()
    return Scores(
        logits=chosen.tolist(),
        probabilities=(weights / weights.sum()).tolist(),
        letter_mass=min(1.0, float(np.exp(chosen - peak).sum() / total)),
        top_token=int(logits.argmax()),
    )
