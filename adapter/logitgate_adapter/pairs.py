"""Pair terms: products of a state's coordinates, with which a head can draw curved boundaries.

Every sum here is of integers, so the terms are the same on every machine.
"""

import numpy as np
from numpy.typing import NDArray

from logitgate_adapter.features import UNIT, Features


class Pairs:
    """Multiplies a state's coordinates along some directions, two at a time."""

    def __init__(self, directions: Features, centre: Features) -> None:
        """`directions` has one row for each. Coordinates are measured from `centre`."""
        self.directions, self.centre = directions, centre
        self._directions = directions.astype(np.float64)
        self._first, self._second = np.triu_indices(len(directions))
        self.count = len(self._first)

    def of(self, features: Features) -> NDArray[np.float64]:
        """Returns one state's terms, which are whole numbers from -UNIT to UNIT."""
        moved = features.astype(np.float64) - self.centre
        along = np.rint(np.einsum("rd,d->r", self._directions, moved) / UNIT)
        size = max(float(np.einsum("r,r", along, along)), 1)
        return np.asarray(np.rint(along[self._first] * along[self._second] * (UNIT / size)))
