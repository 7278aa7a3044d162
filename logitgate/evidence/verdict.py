"""What a check concludes, and the confidence with which every check here concludes it."""

from collections.abc import Iterable
from enum import StrEnum

DELTA = 0.05
"""The chance of a wrong pass, or of a wrong fail."""


class Conclusion(StrEnum):
    PASS = "pass"
    INCONCLUSIVE = "inconclusive"
    FAIL = "fail"

    @property
    def exit_status(self) -> int:
        return {Conclusion.PASS: 0, Conclusion.FAIL: 1, Conclusion.INCONCLUSIVE: 3}[self]

    @classmethod
    def worst(cls, verdicts: Iterable["Conclusion"]) -> "Conclusion":
        return max(verdicts, key=list(cls).index, default=cls.PASS)


def percent(share: float) -> str:
    """A bound as its author wrote it."""
    return f"{share * 100:.4g}%"
