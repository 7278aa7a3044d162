"""Counts the looks at held-out cases, so that trying again cannot forge a certificate.

A look is a new head, wording, model or set of cases. The looks since the last pass share the 5%
chance of a false certificate, and the first gets most of it. A pass at looser bounds says nothing
about stricter ones, so it does not end their count. Looks belong to the held-out cases: those that
failed under another decision's name count too.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt, ValidationError

from logitgate.cases.case import Case, holds_out
from logitgate.cases.keys import local_keys
from logitgate.errors import InputError
from logitgate.evidence.conclusion import DELTA
from logitgate.evidence.run_file import UnreadableRunError, read_run
from logitgate.evidence.runs import CertificationTerms, Look, Run
from logitgate.evidence.store import EVIDENCE_FOLDER, read_evidence
from logitgate.files.writing import write_whole

_FIRST_SHARE = 0.8
_SKETCHED, _DIGITS = 32, 8
_SAME_CASES = 0.25
"""Two looks are at the same cases if this share of either's is among the other's."""


def delta_of(number: int) -> float:
    """Returns the chance of a false certificate that a look may take. They add up to `DELTA`."""
    share = _FIRST_SHARE if number == 1 else (1 - _FIRST_SHARE) / (number * (number - 1))
    return round(DELTA * share, 15)


def held_out_states(run: Run) -> set[str]:
    learned = bool(run.header.head)
    return {case.hash for case in run.sample if holds_out(case.group_id, learned=learned)}


def visible(run: Run) -> Run:
    """Returns a run without its held-out cases, if its look left them unopened."""
    if not run.header.look or run.header.look.opened:
        return run
    held = held_out_states(run)
    return Run(run.header, [case for case in run.cases if case.hash not in held])


class _Entry(BaseModel, defer_build=True):
    """One look, judged against one set of bounds."""

    id: str
    number: PositiveInt
    max_error: float
    max_miss: dict[str, float]
    max_rare_miss: float | None = None
    passed: dict[str, bool] = {}
    """Whether it passed, by the name of each evidence file. A look passes if all its pools do."""
    held_out: str | None = None
    """The lowest few hashes of its held-out states, which are a random sample of them."""

    @property
    def failed(self) -> bool:
        return not all(self.passed.values())

    def is_for(self, id: str, terms: CertificationTerms) -> bool:
        return self.id == id and self.model_dump(include=set(terms.bounds)) == terms.bounds

    def is_as_strict_as(self, terms: CertificationTerms) -> bool:
        misses = (self.max_miss.get(option, 1) <= most for option, most in terms.max_miss.items())
        rare = terms.max_rare_miss in (self.max_rare_miss, 1)
        return self.max_error <= terms.max_error and rare and all(misses)

    def is_at(self, states: Collection[str]) -> bool:
        if not (theirs := set((self.held_out or "").split())):
            return False
        last = max(theirs)
        ours = {short for state in states if (short := state[:_DIGITS]) <= last}
        return len(ours & theirs) >= _SAME_CASES * min(len(ours), len(theirs)) > 0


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

    @classmethod
    def before(cls, folder: Path, name: str, held: Sequence[Case]) -> "Looks":
        """Returns the looks at these cases, which other decisions may have hashed otherwise."""
        keys = {*local_keys(folder), *(case.key for case in held if case.key)}
        states = {case.hash for case in held}
        return cls.at(folder, name, states, *(set(map(key.apply, states)) for key in keys))

    @classmethod
    def at(cls, folder: Path, name: str, *states: Collection[str]) -> "Looks":
        """Returns a decision's looks, and any other's failed ones at such held-out states."""
        (looks := cls.read(folder, name))._recover(folder, name)
        for other in sorted({it.name for it in (folder / EVIDENCE_FOLDER).glob("[!.]*/")} - {name}):
            with suppress(InputError):  # Another team's damaged file is for its own gate to report.
                theirs = cls.read(folder, other)
                if not theirs.looks or not all(it.held_out for it in theirs._since_a_pass()):
                    theirs._recover(folder, other)
                known = {entry.id for entry in looks.looks}
                failed = (it for it in theirs._since_a_pass() if it.id not in known)
                looks.looks += [it for it in failed if any(map(it.is_at, states))]
        return looks

    def write(self, folder: Path, name: str) -> None:
        text = json.dumps(self.model_dump(exclude_none=True), indent=2, sort_keys=True)
        write_whole(looks_path(folder, name), f"{text}\n".encode())

    def look(self, id: str, terms: CertificationTerms) -> Look:
        """Returns the look with this id as it was counted, or else as it would be counted now."""
        if earlier := self.entry(id, terms):
            return Look(id=id, number=earlier.number)
        failed: dict[str, int] = {}
        for entry in takewhile(lambda entry: entry.id != id, self.looks):
            if entry.failed:
                failed[entry.id] = entry.number
            elif entry.is_as_strict_as(terms):
                failed.clear()
        # An entry's number stands for the failures before it, even if their own entries are lost.
        same = [it.number for it in self.looks if it.id == id and it.is_as_strict_as(terms)]
        return Look(id=id, number=max([len(failed) + 1, *same, *(n + 1 for n in failed.values())]))

    def holds(self, look: Look) -> bool:
        return any((entry.id, entry.number) == (look.id, look.number) for entry in self.looks)

    def entry(self, id: str, terms: CertificationTerms) -> _Entry | None:
        return next((it for it in self.looks if it.is_for(id, terms)), None)

    def record(self, look: Look, run: Run, evidence: str, *, passed: bool) -> None:
        terms = run.header.terms
        assert terms
        if not (entry := self.entry(look.id, terms)):
            self.looks.append(entry := _Entry(id=look.id, number=look.number, **terms.bounds))
        entry.passed[evidence] = passed
        entry.held_out = _sketch(held_out_states(run))

    def _recover(self, folder: Path, name: str) -> None:
        """Fills in, from a decision's evidence that did not pass, what its file of looks lacks."""
        for evidence in read_evidence(folder, name)[0]:
            look, terms = evidence.header.look, evidence.terms
            if not look or evidence.policy.threshold is not None:
                continue
            entry = self.entry(look.id, terms)
            # Format 2 does not say whether a look was spent, so only those before it are certain.
            if not entry and not (evidence.header.facts and look.opened):
                if look.number == 1 or any(it.number >= look.number - 1 for it in self.looks):
                    continue
                look = Look(id="lost", number=look.number - 1)
            with suppress(UnreadableRunError):
                if not (entry and entry.held_out):
                    self.record(look, read_run(evidence.path), evidence.path.stem, passed=False)

    def _since_a_pass(self) -> Iterator[_Entry]:
        """Yields the failed looks that no later pass at as strict an error rate has ended."""
        for place, entry in enumerate(self.looks):
            later = (it for it in self.looks[place + 1 :] if not it.failed and it.id != entry.id)
            if entry.failed and not any(it.max_error <= entry.max_error for it in later):
                yield entry


def looks_path(folder: Path, name: str) -> Path:
    return folder / EVIDENCE_FOLDER / name / "looks.json"


def _sketch(states: Iterable[str]) -> str:
    return " ".join(sorted({state[:_DIGITS] for state in states})[:_SKETCHED])
