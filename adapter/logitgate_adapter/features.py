"""Features: the vector that a model gives a state, in the one form that heads learn from and read.

The vector is scaled to length 1 and rounded to 16-bit integers. A head's weights are integers too,
so its sums are exact, and the same features give the same logits on every machine.
"""

from base64 import b64decode, b64encode

import numpy as np
from numpy.typing import ArrayLike, NDArray

from logitgate_adapter.errors import Code, RequestError

UNIT = 32767
"""The integer that stands for 1."""

Features = NDArray[np.int16]


def to_features(vector: ArrayLike) -> Features:
    values = np.asarray(vector, np.float64)
    length = np.sqrt(np.square(values).sum())
    if not np.isfinite(length):
        raise RequestError(Code.NON_FINITE_LOGITS, "the model gave a feature that is not finite")
    return np.rint(values * (UNIT / (length or 1))).astype("<i2")


def to_base64(features: Features) -> str:
    return b64encode(features.tobytes()).decode()


def from_base64(text: str) -> Features:
    return np.frombuffer(b64decode(text, validate=True), "<i2")
