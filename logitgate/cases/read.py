"""Reads and checks a file of labelled cases, and turns each case into a row."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from logitgate.cases.case import SKIPPED, Case, CaseSet, state_hash
from logitgate.cases.columns import ticket_columns, ticket_ids, time_column, times
from logitgate.cases.keys import HashKey
from logitgate.cases.labels import cell, label_text, match_label
from logitgate.cases.storage import cases_bytes, cases_checksum
from logitgate.errors import MAX_PROBLEMS, FileError, InputError, Problem
from logitgate.files.columns import ColumnNames, StatusColumnDetector
from logitgate.files.records import column, problem_at, read_records
from logitgate.files.tables import TableRow
from logitgate.manifest import Cases, Columns
from logitgate.manifest.decision import NONE
from logitgate.terminal import in_ci
from logitgate_adapter.contract.decisions import NamedDecision
from logitgate_adapter.contract.errors import RequestError
from logitgate_adapter.contract.fields import in_fields, is_blank
from logitgate_adapter.contract.prompts import state_text
from logitgate_adapter.contract.wire import MAX_BODY_BYTES, Row, as_json_data, parse_row

LabelRule = Literal["options", "any", "none"]
"""Whether a row's label must be an option's, may be anything or blank, or is not read."""

_STATE_FIELDS = "state fields"
_WITHHELD = (
    "this has a fault, which a CI log does not show since the file is private; run the same "
    "command on your own machine to see it"
)


def row_fields(decision: NamedDecision) -> dict[str, Any]:
    """Returns the question, options and layout of a decision's rows, and its states' fields."""
    options = [asdict(option) for option in decision.options]
    shape = {_STATE_FIELDS: decision.fields} if decision.fields else {}
    return {"question": decision.question, "options": options, "layout": decision.layout, **shape}


@contextmanager
def discreetly(*, private: bool = True) -> Iterator[None]:
    """Leaves out of a CI log what the faults of a private file say, since they quote its cells."""
    try:
        yield
    except FileError as error:
        if not (private and in_ci()):
            raise
        raise FileError([replace(it, message=_WITHHELD) for it in error.problems]) from None


def read_cases(
    source: Cases,
    fields: Mapping[str, Any],
    *,
    base: Path = Path(),
    private: bool = False,
    **reading: Any,
) -> CaseSet:
    """Reads and checks a file of cases, which may be local or in S3. See `cases_in`."""
    name = source.source if source.remote else os.path.normpath(base / source.source)
    with discreetly(private=(private := private or source.private)):
        _, found = cases_in(cases_bytes(source, base), name, source, fields, **reading)
    return replace(found, warnings=()) if private and in_ci() else found


def cases_in(
    data: bytes,
    name: str,
    source: Cases,
    fields: Mapping[str, Any],
    *,
    folded: Mapping[str, str] = {},
    only: str | None = None,
    like: Columns | None = None,
    dated: bool = False,
    labels: LabelRule = "options",
    encoding_setting: str = "the key encoding beside this file's source in the decision",
) -> tuple[Sequence[TableRow], CaseSet]:
    """Returns the records of a file, and its cases, which are not grouped or keyed yet.

    `fields` may give the question, options and layout. Each row supplies those that it does not.
    `folded` gives other labels an option. In a sample of the option `only`, labels are optional.
    `like` has the headings of the decision's cases, which this file may share. With `dated`, it
    looks for a column of dates even if none is named.
    """
    chosen, shared = source.columns.named, like.named if like else {}
    usual = ["label", "expected", "gold_option_id", "outcome"]
    names = {"state": ["state"], "label": usual, "id": ["id"]}
    state, implied = chosen.pop("state", None), shared.pop("state", fields.get(_STATE_FIELDS))
    names |= {key: [it, *names.get(key, ())] for key, it in shared.items() if key != "time"}
    fix = ColumnNames.fix + ", or in columns.{field} beside this file's source in the decision"
    required = ["state", *([] if only or labels == "none" else ["label"]), *chosen]
    names |= {key: [chosen[key]] for key in chosen}
    wanted = ColumnNames(names, required, fix, encoding_setting)
    if state or implied:
        wanted = wanted.with_state(state or implied, named=bool(state))
    records = read_records(data, name, wanted, sheet=source.sheet, encoding=source.encoding)
    maker = _CaseMaker(fields, folded, only, labels, cache=source.cache or not source.remote)
    status = None if state or not maker.template else _status_warning(records, name)
    hint = [Problem(name, 1, status)] if status else []
    filled = _checked(records, name, maker, hint)
    if not filled:
        if labels == "none":
            raise InputError(f"{name} holds no states", "add a row for each, or check the path")
        raise InputError(f"{name} holds no cases", "add a row for each, with its state and label")
    taken = ["state", "label", *wanted.names["state"], *wanted.parts, *wanted.names["label"]]
    taken += [key for key in wanted.names if key not in names]
    declined = (source.columns.group or (like and like.group)) == NONE
    tickets = {} if declined else _tickets(records, wanted, taken)
    heading = (
        time_column(records, [*taken, *names["id"]])
        if dated and not source.columns.time
        else chosen.get("time")
    )
    moments = {}
    if heading:
        kept = [records[row] for row in filled]
        values = (it.get("time") for _, it in kept) if "time" in chosen else column(kept, heading)
        moments = dict(zip(filled, times(kept, values, name), strict=True))
    file, by_line = os.path.basename(name), len({line for line, _ in records}) == len(records)
    cases = [
        replace(
            case,
            tickets=tuple(
                f"{at} {ids[row]}" for at, ids in enumerate(tickets.values()) if ids[row]
            ),
            time=moments.get(row),
            place=f"{file}:{records[row][0]}" if by_line else f"{file} row {row + 1}",
        )
        for row, case in filled.items()
    ]
    found = CaseSet(
        cases,
        blanks=len(records) - len(cases),
        ticket_columns=list(tickets),
        time_column=heading,
        has_ids=all(cell(records[row][1].get("id")) for row in filled),
        warnings=[status] if status else [],
        checksums=[cases_checksum(source, data)],
        content_key=HashKey.from_content(data),
    )
    if hint and found.conflicts:  # A status says nothing about the label, so this is no state.
        raise FileError(hint)
    return records, found


def file_of_cases(file: str, reading: Mapping[str, Any]) -> Cases:
    """Describes a file that a command was given, whose name an unset variable may leave blank."""
    if not file.strip():
        raise InputError("the file's name is blank", "give a file")
    return Cases(source=file, **reading)


def _tickets(
    records: Sequence[TableRow], wanted: ColumnNames, taken: Iterable[str]
) -> dict[str, list[str]]:
    """Returns each row's id in the column that is named for the group, or else in those found."""
    if "group" in wanted.names and any("group" in item for _, item in records):
        return {wanted.names["group"][0]: ticket_ids(item.get("group") for _, item in records)}
    return {it: ticket_ids(column(records, it)) for it in ticket_columns(records, taken)}


def _status_warning(records: Sequence[TableRow], name: str) -> str | None:
    watch = StatusColumnDetector()
    for _, record in records:
        watch.see(record.get("state"))
    return watch.warning(name)


@dataclass(frozen=True)
class _CaseMaker:
    """Turns the records of one file into cases."""

    fields: Mapping[str, Any]
    folded: Mapping[str, str]
    only: str | None
    labels: LabelRule
    cache: bool

    @cached_property
    def template(self) -> Row | None:
        """The row that every case is a copy of, so that many options are checked and held once."""
        if not self.fields.keys() >= {"question", "options", "layout"}:
            return None
        return parse_row({"id": "1", "state": "any", **self.fields})

    def make(self, record: dict[str, Any], number: int) -> Case | None:
        """Returns None for a row that has no state or no label."""
        if is_jevbench_task(record):
            record = jevbench_row(record)
        state, label = record.get("state"), None if self.labels == "none" else record.get("label")
        if not label_text(label):
            label = self.only if self.labels == "options" else ""
        if not state or is_blank(state) or label is None:
            return None
        if not isinstance(state, str):
            as_json_data(state)  # It refuses NaN, and the dates and bytes of a Parquet file.
        if len(state_text(state)) > MAX_BODY_BYTES:
            limit = MAX_BODY_BYTES >> 20
            raise ValueError(f"this state is over {limit} MiB; is a quote left open?")
        if _STATE_FIELDS in self.fields:
            record = record | {"state": in_fields(state, self.fields[_STATE_FIELDS])}
        row = self._row({**record, **self.fields, "id": cell(record.get("id")) or str(number)})
        label = self._option(label, row, record) if self.labels == "options" else label_text(label)
        return Case(row=row, hash=state_hash(row.state), label=label, cache=self.cache)

    def _option(self, label: Any, row: Row, record: Mapping[str, Any]) -> str:
        if label == SKIPPED and not self.only:
            return SKIPPED
        # SemIf's files give the label as a position in the row's own list of options.
        if type(label) is int and isinstance(own := record.get("options"), list):
            if not (0 <= label < len(own) and isinstance(own[label], dict)):
                raise ValueError(
                    f"the label {label} is not the position of an option; count from 0"
                )
            label = own[label].get("id")
        label = match_label(label, [option.id for option in row.options], self.folded)
        if self.only not in (None, label):
            raise ValueError(
                f"this is labelled {label}, in a sample of {self.only}; remove the row"
            )
        return str(label)

    def _row(self, raw: dict[str, Any]) -> Row:
        if not raw.keys() >= {"question", "options"}:
            lacks = [key for key in ("question", "options") if key not in raw]
            flags = {"question": "--question TEXT", "options": "two or more --option ID=TEXT"}
            fix = f"give {' and '.join(flags[key] for key in lacks)}, or --decision NAME"
            raise InputError(f"the cases hold no {' and '.join(lacks)}", fix)
        if not self.template:
            return parse_row(raw)
        own = parse_row({**raw, "options": self.fields["options"][:2]})
        return replace(self.template, id=own.id, state=own.state)


def _checked(
    records: Sequence[TableRow], name: str, maker: _CaseMaker, hints: Sequence[Problem]
) -> dict[int, Case]:
    """Returns the case of each record that is not blank, by its index, or raises `FileError`."""
    problems: list[Problem] = []
    cases = {}
    for index, (_, record) in enumerate(records):
        try:
            if case := maker.make(record, index + 1):
                cases[index] = case
        except (RequestError, ValueError) as error:
            problems.append(problem_at(name, records, index + 1, str(error)))
        if len(problems) == MAX_PROBLEMS:
            break
    if problems:
        raise FileError([*problems, *hints])
    return cases


def is_jevbench_task(record: Mapping[str, Any]) -> bool:
    return isinstance(record.get("question"), dict)


def jevbench_row(task: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a task as a row with a `label`. Raises `ValueError` for a malformed question.

    It follows JevBench's own SemIf adapter.
    """
    question, label = task["question"], task.get("label")
    kind, criteria = question.get("type"), question.get("criteria") or {}
    if kind == "noul" and isinstance(criteria, dict):
        texts = {
            key: criteria.get(key) or f"The proposition is {key}." for key in ("true", "false")
        }
        label = {"yes": "true", "no": "false"}.get(str(label), label)
    elif kind == "choice" and isinstance(criteria, dict):
        texts = {key: text or key for key, text in criteria.items()}
    elif kind == "score" and isinstance(criteria, list):
        texts = {str(level): text for level, text in enumerate(criteria)}
    else:
        raise ValueError("a task's question needs the type noul, choice or score, and its criteria")
    return {
        **task,
        "question": question.get("instructions"),
        "options": [{"id": key, "description": f"{key}: {text}"} for key, text in texts.items()],
        "label": None if label is None else str(label),
    }
