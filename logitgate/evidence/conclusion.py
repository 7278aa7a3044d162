"""The possible conclusions of a statistical check, and the confidence that all checks use."""

from collections.abc import Iterable
from enum import StrEnum

DELTA = 0.05
"""The greatest chance that a check passes wrongly, or that it fails wrongly."""


class Conclusion(StrEnum):
    """The result of a check. The members are listed from best to worst."""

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
    """Formats a share as a percentage without trailing zeros, so that 0.05 becomes "5%"."""
    return f"{share * 100:.4g}%"
