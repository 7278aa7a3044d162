"""Reads and checks labelled cases, drops the repeats, and turns each case into a row."""

import hashlib
import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from logitgate.cases import jevbench
from logitgate.cases.independence import undeclared_group
from logitgate.cases.labels import cell, match_label
from logitgate.errors import MAX_PROBLEMS, FileError, InputError, Problem
from logitgate.files.columns import ColumnNames
from logitgate.files.records import problem_at, read_records
from logitgate.files.statuses import StatusWatch
from logitgate.files.tables import MAX_FILE_BYTES, TableRow, read_bytes
from logitgate.manifest import Cases, Columns
from logitgate_adapter.decisions import NamedDecision, short_hash
from logitgate_adapter.errors import RequestError, quoted
from logitgate_adapter.wire import MAX_BODY_BYTES, Row, State, as_json_data, parse_row


@dataclass(frozen=True, kw_only=True, slots=True)
class Case:
    """One labelled case: the row to send, the hash of its state, and the right option's id."""

    row: Row
    hash: str
    label: str
    must_pass: bool = False
    own_sample: bool = False
    example: bool = False
    group: str = ""
    private: bool = False
    """Whether its features must stay off the disk, as those of a file in S3 do by default."""

    @property
    def drawn(self) -> bool:
        """Whether it is from the random sample of all traffic."""
        return not (self.must_pass or self.own_sample or self.example)


@dataclass(frozen=True)
class CaseSet:
    cases: Sequence[Case]
    repeats: int = 0
    """How many cases were left out because they repeat another, or share its group."""
    grouped: Sequence[Case] = ()
    """The cases that were left out because another stands for their group."""
    examples: Sequence[Case] = ()
    dropped_examples: int = 0
    warnings: Sequence[str] = ()
    checksums: Sequence[str] = ()
    """Those of the bytes that were read, one for each file, in the order of `Decision.files`."""


def state_hash(state: State) -> str:
    """Hashes a state, ignoring its spacing, the order of its keys and its Unicode normal form."""
    text = state if isinstance(state, str) else json.dumps(state, sort_keys=True)
    return short_hash(" ".join(unicodedata.normalize("NFC", text).split()))


def cases_checksum(data: bytes) -> str:
    """Hashes a file with normalized line endings, so that every git checkout agrees."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def row_fields(decision: NamedDecision) -> dict[str, Any]:
    """Returns the question, options and layout that a decision gives each of its rows."""
    options = [asdict(option) for option in decision.options]
    return {"question": decision.question, "options": options, "layout": decision.layout}


def read_cases(
    source: Cases,
    fields: Mapping[str, Any],
    *,
    base: Path = Path(),
    folded: Mapping[str, str] = {},
    only: str | None = None,
    like: Columns | None = None,
    warn: bool = False,
) -> CaseSet:
    """Reads and checks a file of cases, which may be local or in S3.

    `fields` may give the question, options and layout. Each row supplies those that it does not.
    `folded` gives other labels an option. In a sample of the option `only`, labels are optional.
    `like` has the headings of the decision's cases, which this file may share.
    """
    name = source.source if source.remote else str(base / source.source)
    data = download(source) if source.remote else read_bytes(base / source.source)
    chosen = source.columns.model_dump(exclude_none=True)
    labels = ["label", "expected", "gold_option_id", "outcome"]
    names = {"state": ["state"], "label": labels, "id": ["id"]}
    shared = like.model_dump(exclude_none=True) if like else {}
    names |= {key: [heading, *names.get(key, ())] for key, heading in shared.items()}
    fix = ColumnNames.fix + ", or in columns.{field} beside this file's source in the decision"
    required = ["state", *([] if only else ["label"]), *chosen]
    wanted = ColumnNames(names | {key: [chosen[key]] for key in chosen}, required, fix)
    records = read_records(data, name, wanted, sheet=source.sheet, encoding=source.encoding)
    if not records:
        raise InputError(f"{name} holds no cases", "add a row for each, with its state and label")
    grouped = "group" in chosen | shared
    maker = _CaseMaker(fields, folded, only, grouped, private=source.remote and not source.cache)
    status = None if "state" in chosen or not maker.template else _status_warning(records, name)
    try:
        cases = _checked(records, name, maker)
    except FileError as error:
        hint = [Problem(name, 1, status)] if status else []
        raise FileError([*error.problems, *hint]) from None
    warning = warn and not grouped and undeclared_group(data, name, source, wanted)
    if "group" in shared and not any(case.group for case in cases.cases):
        warning = (
            f'{name} has no column "{shared["group"]}". If its rows share a group with held-out '
            "cases, the certificate claims too much. Add that column, or name it in columns.group."
        )
    warnings = [it for it in (status, warning) if it]
    return replace(cases, warnings=warnings, checksums=[cases_checksum(data)])


def _status_warning(records: Sequence[TableRow], name: str) -> str | None:
    watch = StatusWatch()
    for _, record in records:
        watch.see(record.get("state"))
    return watch.warning(name)


@dataclass(frozen=True)
class _CaseMaker:
    """Turns the records of one file into cases."""

    fields: Mapping[str, Any]
    folded: Mapping[str, str]
    only: str | None
    grouped: bool
    private: bool

    @cached_property
    def template(self) -> Row | None:
        """The row that every case is a copy of, so that many options are checked and held once."""
        if not self.fields.keys() >= {"question", "options", "layout"}:
            return None
        return parse_row({"id": "1", "state": "any", **self.fields})

    def make(self, record: dict[str, Any], number: int) -> Case:
        if jevbench.is_task(record):
            record = jevbench.as_row(record)
        state, label = record.get("state"), record.get("label", self.only)
        if not state or (isinstance(state, str) and state.isspace()):
            raise ValueError("this has no state; add one, or remove the row")
        if isinstance(state, str) and len(state) > MAX_BODY_BYTES:
            limit = MAX_BODY_BYTES >> 20
            raise ValueError(f"this state is over {limit} MiB; is a quote left open?")
        if not isinstance(state, str):
            as_json_data(state)  # It refuses NaN, and the dates and bytes of a Parquet file.
        row = self._row({**record, **self.fields, "id": cell(record.get("id")) or str(number)})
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
        group = cell(record.get("group")) if self.grouped else ""
        return Case(
            row=row, hash=state_hash(row.state), label=label, group=group, private=self.private
        )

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


def _checked(records: list[TableRow], name: str, maker: _CaseMaker) -> CaseSet:
    """Turns records into cases, keeping one for each state and group, or raises `FileError`."""
    problems: list[Problem] = []
    first: dict[object, tuple[int, Case]] = {}
    for number, (line, record) in enumerate(records, 1):
        try:
            case = maker.make(record, number)
        except (RequestError, ValueError) as error:
            problems.append(problem_at(name, records, number, str(error)))
        else:
            key = case.hash if maker.template else (case.hash, case.row.question, case.row.options)
            earlier_line, earlier = first.setdefault(key, (line, case))
            if earlier.label != case.label:
                message = (
                    f"this repeats line {earlier_line}, but with the label {quoted(case.label)} "
                    f"instead of {quoted(earlier.label)}; settle on one"
                )
                problems.append(problem_at(name, records, number, message))
        if len(problems) == MAX_PROBLEMS:
            break
    if problems:
        raise FileError(problems)
    # Each group keeps one case. It is chosen by hash, so row order and labels cannot bias it.
    distinct = [case for _, case in first.values()]
    kept: dict[str, str] = {}
    for case in distinct:
        kept[case.group] = min(kept.get(case.group, case.hash), case.hash, key=short_hash)
    cases = [case for case in distinct if not case.group or kept[case.group] == case.hash]
    grouped = [case for case in distinct if case.group and kept[case.group] != case.hash]
    return CaseSet(cases, len(records) - len(cases), grouped=grouped)


def download(source: Cases) -> bytes:
    """Downloads cases from S3 into memory, so that no personal data is left on a disk."""
    from logitgate_build.sources import S3Source
    from logitgate_build.streams import open_stream

    bucket, _, key = source.source.removeprefix("s3://").partition("/")
    if not (source.source.startswith("s3://") and key):
        raise InputError(
            f"{source.source} is neither a path nor s3://BUCKET/KEY",
            "write it in one of those forms",
        )
    with open_stream(S3Source(bucket, key), 0) as stream:
        if (stream.total or 0) > MAX_FILE_BYTES:
            raise InputError(f"{source.source} is over {MAX_FILE_BYTES >> 20} MiB", "take a sample")
        data = b"".join(stream.chunks)
    found = hashlib.sha256(data).hexdigest()
    if source.sha256 not in (None, found):
        raise InputError(
            f"{source.source} has sha256 {found}, but the decision pins {source.sha256}",
            "if the change is intended, put the new sha256 in the decision's file",
        )
    return data
