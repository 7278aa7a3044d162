"""Counts a decision's looks at its held-out cases, so that trying again cannot forge a certificate.

A look is a new head, wording, model or set of cases. The looks since the last pass share the 5%
chance of a false certificate, and the first gets most of it. A pass at looser bounds says nothing
about stricter ones, so it does not end their count.
"""

import json
from itertools import takewhile
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt, ValidationError

from logitgate.errors import InputError
from logitgate.evidence.runs import CertificationTerms, Look
from logitgate.evidence.store import EVIDENCE_FOLDER
from logitgate.evidence.verdict import DELTA
from logitgate.files.writing import write_whole

_FIRST_SHARE = 0.8


def delta_of(number: int) -> float:
    """Returns the chance of a false certificate that a look may take. They add up to `DELTA`."""
    share = _FIRST_SHARE if number == 1 else (1 - _FIRST_SHARE) / (number * (number - 1))
    return round(DELTA * share, 15)


class _Entry(BaseModel, defer_build=True):
    """One look, judged against one set of bounds."""

    id: str
    number: PositiveInt
    max_error: float
    max_miss: dict[str, float]
    passed: dict[str, bool] = {}
    """Whether it passed, by the name of each evidence file. A look passes if all its pools do."""

    def is_as_strict_as(self, terms: CertificationTerms) -> bool:
        misses = (self.max_miss.get(option, 1) <= most for option, most in terms.max_miss.items())
        return self.max_error <= terms.max_error and all(misses)


class Looks(BaseModel, defer_build=True):
    """The contents of evidence/DECISION/looks.json, oldest first."""

    version: Literal[1] = 1
    looks: list[_Entry] = []

    @classmethod
    def read(cls, folder: Path, name: str) -> "Looks":
        if not (path := looks_path(folder, name)).exists():
            return cls()
        try:
            return cls.model_validate_json(path.read_text("utf-8-sig", "replace"))
        except ValidationError:
            fix = "restore it from git, and after a merge keep the looks of both sides"
            raise InputError(f"{path} is damaged, or needs a newer logitgate", fix) from None

    def write(self, folder: Path, name: str) -> None:
        text = json.dumps(self.model_dump(), indent=2, sort_keys=True)
        write_whole(looks_path(folder, name), f"{text}\n".encode())

    def look(self, id: str, terms: CertificationTerms) -> Look:
        """Returns the look with this id as it was counted, or else as it would be counted now."""
        if earlier := self._entry(id, terms):
            return Look(id=id, number=earlier.number)
        failed: set[str] = set()
        for entry in takewhile(lambda entry: entry.id != id, self.looks):
            if not all(entry.passed.values()):
                failed.add(entry.id)
            elif entry.is_as_strict_as(terms):
                failed.clear()
        return Look(id=id, number=len(failed) + 1)

    def holds(self, look: Look) -> bool:
        return any((entry.id, entry.number) == (look.id, look.number) for entry in self.looks)

    def record(self, look: Look, terms: CertificationTerms, evidence: str, *, passed: bool) -> None:
        if not (entry := self._entry(look.id, terms)):
            entry = _Entry(
                id=look.id, number=look.number, max_error=terms.max_error, max_miss=terms.max_miss
            )
            self.looks.append(entry)
        entry.passed[evidence] = passed

    def _entry(self, id: str, terms: CertificationTerms) -> _Entry | None:
        wanted = (id, terms.max_error, terms.max_miss)
        return next((it for it in self.looks if (it.id, it.max_error, it.max_miss) == wanted), None)


def looks_path(folder: Path, name: str) -> Path:
    return folder / EVIDENCE_FOLDER / name / "looks.json"
