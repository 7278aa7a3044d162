"""Draws rows of traffic at random for a person to label, and remembers which they were.

The record of a draw stays in the private folder. It is how `learn` knows that a sheet is a blind,
random sample, and it keeps each row whole whatever a spreadsheet program does to the text.
"""

import hashlib
import json
import math
import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from logitgate.cases.case import Case, CaseSet
from logitgate.cases.keys import keep_private
from logitgate.cases.private import is_public
from logitgate.cases.read import file_of_cases
from logitgate.cases.sets import read_file, read_like
from logitgate.cases.storage import cases_bytes
from logitgate.certification.verdict import LABELS_PER_HELD_OUT
from logitgate.errors import InputError
from logitgate.evidence.bounds import Limit, promised
from logitgate.evidence.looks import delta_of
from logitgate.evidence.run_file import UnreadableRunError
from logitgate.evidence.store import predicted_shares, read_evidence
from logitgate.files.columns import FileOptions
from logitgate.files.git import keep_out_of_git
from logitgate.manifest import Decision
from logitgate.manifest.decision import PRIVATE_FOLDER
from logitgate.statistics.exact_tests import Tally
from logitgate.terminal import Say
from logitgate_adapter.contract.decisions import Action, short_hash

SHEET_ID = re.compile(r"(s[0-9a-f]{10})-([1-9]\d{0,5})")
"""A draw's id and a row's place in it. A ticket's own id would let any export pass for a sheet."""

_FOLDER = "samples"
_ERRORS_ALLOWED, _ROWS_PER_OPTION = 5, 20
_USUAL_SHARE, _LEAST_SHARE = 0.8, 0.4
"""The share of rows that is expected to be automated."""
_FEWEST_ROWS, _MOST_ROWS, _ROUNDED = 100, 5000, 50


class DrawnRow(BaseModel):
    case: str
    """Its id as a case, which is made of the export's id and its number there."""
    request: str | None
    """Its id in the export, by which an audit finds it in the log."""
    state: Any
    tickets: tuple[str, ...]
    time: float | None


class Draw(BaseModel):
    """The contents of private/samples/ID.json."""

    version: Literal[1] = 1
    id: str
    decision: str
    number: int
    """How many draws of this decision came before it."""
    export: str
    """A hash of the file that it was drawn from."""
    headings: list[str]
    """Those of the state's columns in the sheet."""
    traffic: int
    """How many rows there were to draw from."""
    rows: list[DrawnRow]

    @classmethod
    def read(cls, folder: Path, id: str) -> "Draw":
        try:
            return cls.model_validate_json(_path(folder, id).read_bytes())
        except (FileNotFoundError, ValidationError):
            raise InputError(
                f"{_path(folder, id)}, which says how this sheet was drawn, is absent or damaged",
                "copy it from the machine on which logitgate sample ran",
            ) from None

    def later_exports(self, folder: Path) -> set[str]:
        """Returns the exports that were first drawn from after this draw."""
        own = [it for it in _draws(folder) if it.decision == self.decision]
        return {it.export for it in own} - {it.export for it in own if it.number <= self.number}

    def save(self, folder: Path) -> None:
        keep_private(folder, f"{_FOLDER}/{self.id}.json", self.model_dump_json().encode())


def draw(
    folder: Path,
    name: str,
    decision: Decision,
    export: str,
    reading: FileOptions,
    rows: int,
    note: Say,
) -> Draw:
    """Draws up to so many rows in a random order, and reads none of the export's labels.

    Rows that no earlier sheet has come first, and those that are cases already are left out.
    """
    source = file_of_cases(export, reading.for_fields(decision.fields).keys)
    data = cases_bytes(source)
    found = read_like(name, decision, source, data, labels="none")
    if not is_public(folder, Path(export)):
        keep_out_of_git(Path(export), folder.parent, note)
    identity = [hashlib.sha256(data).hexdigest(), source.columns.named, source.sheet]
    traffic = short_hash(json.dumps(identity))[:10]
    draws = [it for it in _draws(folder) if it.decision == name]
    earlier = [it for it in draws if it.export == traffic]
    drawn = {row.case for it in earlier for row in it.rows}
    # The export fixes the order, so that nobody can draw again until they like the sample.
    id = "s" + short_hash(json.dumps([name, traffic, len(earlier)]))[:10]
    numbered = {f"{traffic}-{number}": case for number, case in enumerate(found.cases, 1)}
    if not (left := _unlabelled(numbered, folder, name, decision)):
        raise InputError(f"every row of {export} is labelled already", "give a newer export")
    random.Random(id).shuffle(left)
    left.sort(key=drawn.__contains__)
    state = decision.fields or [decision.reading.state or "state"]
    return Draw(
        id=id,
        decision=name,
        number=len(draws),
        export=traffic,
        headings=list(map(str, state)),
        traffic=len(numbered),
        rows=[_row(it, numbered[it], found) for it in left[:rows]],
    )


def rows_needed(folder: Path, name: str, decision: Decision) -> int:
    """Returns the size of a sample that is likely to certify alone, even if the traffic has moved.

    While the decision's cases are too few to pass, it returns what they lack.
    """
    evidence = max(
        read_evidence(folder, name)[0], key=lambda it: it.path.stat().st_mtime, default=None
    )
    labels = evidence.header.facts.labels if evidence and evidence.header.facts else {}
    passes, automated = bool(evidence and evidence.policy.threshold is not None), _USUAL_SHARE
    if evidence and passes:
        with suppress(UnreadableRunError):
            automated = max(predicted_shares(evidence)[Action.AUTOMATE], _LEAST_SHARE)
    held_out = [_held_out(decision.max_error, _ERRORS_ALLOWED) / automated]
    limits: Sequence[Limit] = promised(evidence.header, evidence.terms)[1:] if evidence else ()
    own_samples = {option.id for option in decision.options if option.cases}
    for limit in (it for it in limits if own_samples.isdisjoint(it.options)):
        if count := sum(labels.get(option, 0) for option in limit.options):
            held_out.append(_held_out(limit.bound, 1) * sum(labels.values()) / count)
    teaching = _ROWS_PER_OPTION * len(decision.options) * decision.learn
    needed = max(LABELS_PER_HELD_OUT[decision.learn] * max(held_out), teaching)
    if not passes and (have := sum(labels.values())) < needed:
        needed -= have
    return min(max(_ROUNDED * math.ceil(needed / _ROUNDED), _FEWEST_ROWS), _MOST_ROWS)


def _held_out(bound: float, errors: int) -> int:
    return Tally(errors, errors, bound, delta_of(1)).cases_needed()


def _row(id: str, case: Case, export: CaseSet) -> DrawnRow:
    request = case.row.id if export.has_ids else None
    return DrawnRow(
        case=id, request=request, state=case.row.state, tickets=case.tickets, time=case.time
    )


def _unlabelled(rows: Mapping[str, Case], folder: Path, name: str, decision: Decision) -> list[str]:
    """Exports overlap, so a row may be a case already. One that repeats is ordinary traffic."""
    cases = read_file(folder, name, decision, decision.cases).cases if decision.cases else ()
    mark = attrgetter("hash", "tickets", "time")
    ids, known = {it.row.id for it in cases}, set(map(mark, cases))
    times = Counter(map(mark, rows.values()))
    return [
        id
        for id, it in rows.items()
        if id not in ids and not (mark(it) in known and times[mark(it)] == 1)
    ]


def _draws(folder: Path) -> list[Draw]:
    return [
        Draw.read(folder, it.stem) for it in (folder / PRIVATE_FOLDER / _FOLDER).glob("s*.json")
    ]


def _path(folder: Path, id: str) -> Path:
    return folder / PRIVATE_FOLDER / _FOLDER / f"{id}.json"
