"""Turns a model's output into the scores of a row's options, or into features for a head."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from logitgate_adapter.contract.errors import Code, RequestError

UNIT = 32767
"""The integer that stands for 1."""

Features = NDArray[np.int16]


@dataclass(frozen=True, kw_only=True)
class Scores:
    logits: list[float]
    probabilities: list[float]
    """A softmax over the letters alone, as the prompt's `Readout` asks for it."""
    letter_mass: float
    """The letters' share of a softmax over the whole vocabulary."""
    top_token: int | None
    """The likeliest token of the whole vocabulary, if the model gives every token a logit."""
    features: Features | None = None


NO_LETTERS = Scores(logits=[], probabilities=[], letter_mass=1.0, top_token=None)
"""The scores of a row that no prompt asks about."""


@dataclass(frozen=True, kw_only=True)
class Readout:
    """How a decision model's file wants its logits to be read. The logits themselves stay raw."""

    temperature: float = 1.0
    bias: tuple[float, ...] = ()
    """What is added to each option's logit before the temperature, if anything."""
    has_vocabulary: bool = True
    """False for a model that has logits for its labels alone, and zeros for all other tokens."""


PLAIN = Readout()


def read_scores(
    logits: NDArray[np.float32], letters: Sequence[int], readout: Readout = PLAIN
) -> Scores:
    chosen = logits[list(letters)].astype(np.float64)
    # The peak is NaN if any logit is. Minus infinity is allowed outside the letters, where it marks
    # a masked token.
    peak = float(logits.max())
    if not (np.isfinite(peak) and np.isfinite(chosen).all()):
        raise RequestError(Code.NON_FINITE_LOGITS, "the model gave a logit that is not finite")
    biased = chosen + (readout.bias or 0)
    weights = np.exp((biased - biased.max()) / readout.temperature)
    mass, top_token = 1.0, None
    if readout.has_vocabulary:
        total = np.exp(logits.astype(np.float64) - peak).sum()
        mass, top_token = float(np.exp(chosen - peak).sum() / total), int(logits.argmax())
    return Scores(
        logits=chosen.tolist(),
        probabilities=(weights / weights.sum()).tolist(),
        letter_mass=min(1.0, mass),
        top_token=top_token,
    )


def to_features(vector: ArrayLike) -> Features:
    """Scales a vector to length 1, and rounds it to 16-bit integers."""
    values = np.asarray(vector, np.float64)
    length = np.sqrt(np.square(values).sum())
    if not np.isfinite(length):
        raise RequestError(Code.NON_FINITE_LOGITS, "the model gave a feature that is not finite")
    return np.rint(values * (UNIT / (length or 1))).astype("<i2")


def to_base64(features: Features) -> str:
    return b64encode(features.tobytes()).decode()


def from_base64(text: str) -> Features:
    return np.frombuffer(b64decode(text, validate=True), "<i2")
