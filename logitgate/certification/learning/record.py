"""The part of a head's file that says which cases taught it, and how each fared out of fold.

From it, the gate checks that no held-out case taught, and orders the thresholds for any error rate.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from logitgate.cases.read import Case
from logitgate.evidence.runs import Scored
from logitgate_adapter.features import UNIT
from logitgate_adapter.head import Head

HASH_DIGITS = 16
"""How much of a state's hash is kept."""
_NAMES = ("hashes", "labels", "choices", "confidence", "familiarity", "drawn")


def arrays(
    cases: Sequence[Case],
    labels: NDArray[np.intp],
    calibrated: NDArray[np.float64],
    familiarity: NDArray[np.float64],
) -> dict[str, NDArray[Any]]:
    columns = (
        np.array([int(case.hash[:HASH_DIGITS], 16) for case in cases], "<u8"),
        labels.astype("u1"),
        calibrated.argmax(axis=1).astype("u1"),
        np.floor(softmax(calibrated, axis=1).max(axis=1) * UNIT).astype("<i2"),
        np.rint(familiarity * 1e4).astype("<i2"),
        np.array([case.drawn for case in cases], "u1"),
    )
    return {f"taught.{name}": column for name, column in zip(_NAMES, columns, strict=True)}


def taught(head: Head, option_ids: tuple[str, ...]) -> list[Scored]:
    """Returns the teaching cases as the other folds scored them. Their hashes are cut short."""
    columns = [head.arrays[f"taught.{name}"].tolist() for name in _NAMES]
    return [
        Scored(
            hash=f"{state:0{HASH_DIGITS}x}",
            label=option_ids[label],
            option_ids=option_ids,
            chosen=option_ids[choice],
            confidence=confidence / UNIT,
            familiarity=familiarity / 1e4,
            example=not drawn,
        )
        for state, label, choice, confidence, familiarity, drawn in zip(*columns, strict=True)
    ]


def taught_hashes(head: Head) -> set[str]:
    return {f"{state:0{HASH_DIGITS}x}" for state in head.arrays["taught.hashes"].tolist()}
