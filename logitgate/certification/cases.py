"""Reads and checks labelled cases, drops the repeats, and turns each case into a row."""

import hashlib
import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from logitgate.certification import jevbench
from logitgate.errors import MAX_PROBLEMS, FileError, InputError, Problem
from logitgate.files.columns import ColumnNames, fold
from logitgate.files.records import read_records
from logitgate.files.tables import MAX_FILE_BYTES, TableRow, read_bytes
from logitgate.manifest import Cases, Decision
from logitgate.manifest.decision import DECISIONS_FOLDER
from logitgate_adapter.decisions import NamedDecision, short_hash
from logitgate_adapter.errors import RequestError, quoted
from logitgate_adapter.wire import MAX_BODY_BYTES, Row, State, parse_row


@dataclass(frozen=True, kw_only=True, slots=True)
class Case:
    """One labelled case: the row to send, the hash of its state, and the right option's id."""

    row: Row
    hash: str
    label: str
    must_pass: bool = False


@dataclass(frozen=True)
class CaseSet:
    cases: Sequence[Case]
    repeats: int = 0
    """How many cases were left out because they repeat another, or share its group."""


def state_hash(state: State) -> str:
    """Hashes a state, ignoring its spacing, the order of its keys and its Unicode normal form."""
    text = state if isinstance(state, str) else json.dumps(state, sort_keys=True)
    return short_hash(" ".join(unicodedata.normalize("NFC", text).split()))


def row_fields(decision: NamedDecision) -> dict[str, Any]:
    """Returns the question, options and layout that a decision gives each of its rows."""
    options = [asdict(option) for option in decision.options]
    return {"question": decision.question, "options": options, "layout": decision.layout}


def decision_cases(folder: Path, name: str, decision: Decision) -> CaseSet:
    """Returns the cases in a decision's file of cases, followed by its must-pass cases."""
    if not decision.cases:
        raise InputError(
            f"{name} has no cases", f"add cases: FILE to its file in {DECISIONS_FOLDER}/"
        )
    fields = row_fields(decision.named(name))
    drawn = read_cases(decision.cases, fields, base=folder / DECISIONS_FOLDER)
    picked = [
        Case(
            row=parse_row({"id": f"must_pass[{number}]", "state": case.state, **fields}),
            hash=state_hash(case.state),
            label=case.label,
            must_pass=True,
        )
        for number, case in enumerate(decision.must_pass, 1)
    ]
    return CaseSet([*drawn.cases, *picked], drawn.repeats)


def case_files(folder: Path, decision: Decision) -> list[Path]:
    """Returns the path of a decision's file of cases in a list, which is empty if none is local."""
    cases = decision.cases
    return [folder / DECISIONS_FOLDER / cases.source] if cases and not cases.remote else []


def read_cases(source: Cases, fields: Mapping[str, Any], *, base: Path = Path()) -> CaseSet:
    """Reads and checks a file of cases, which may be local or in S3.

    `fields` may give the question, options and layout. Each row supplies those that it does not.
    """
    name = source.source if source.remote else str(base / source.source)
    data = _download(source) if source.remote else read_bytes(base / source.source)
    chosen = source.columns.model_dump(exclude_none=True)
    names = {"state": ["state"], "label": ["label", "expected", "gold_option_id"], "id": ["id"]}
    fix = ColumnNames.fix + ", or in a decision's cases.columns.{field}"
    wanted = ColumnNames(
        names | {key: [chosen[key]] for key in chosen}, ["state", "label", *chosen], fix
    )
    records = read_records(data, name, wanted, sheet=source.sheet, encoding=source.encoding)
    if not records:
        raise InputError(f"{name} holds no cases", "add a row for each, with its state and label")
    return _checked(records, name, fields, grouped="group" in chosen)


def match_label(text: object, option_ids: Sequence[str]) -> str:
    """Returns the id of the option that a label means, or raises `ValueError` with the nearest."""
    if text is None or not (label := str(text).strip()):
        raise ValueError("this has no label; add one, or remove the row")
    if label in option_ids:
        return label
    if len(alike := [name for name in option_ids if fold(name) == fold(label)]) == 1:
        return alike[0]
    folded = {fold(name): name for name in option_ids}
    nearest = folded[get_close_matches(fold(label)[:256], folded, n=1, cutoff=0)[0]]
    raise ValueError(
        f"the label {quoted(label)} is not an option; the nearest is {quoted(nearest)}"
    )


def _checked(
    records: Sequence[TableRow], name: str, fields: Mapping[str, Any], *, grouped: bool
) -> CaseSet:
    """Turns records into cases, keeping one for each state and group, or raises `FileError`."""
    problems: list[Problem] = []
    first: dict[object, tuple[int, Case, str]] = {}
    for number, (line, record) in enumerate(records, 1):
        try:
            case = _case(record, fields, number)
        except (RequestError, ValueError) as error:
            problems.append(Problem(name, line, str(error)))
        else:
            group = cell(record.get("group")) if grouped else ""
            key = (case.hash, case.row.question, case.row.options)
            earlier_line, earlier, _ = first.setdefault(key, (line, case, group))
            if earlier.label != case.label:
                message = (
                    f"this repeats line {earlier_line}, but with the label {quoted(case.label)} "
                    f"instead of {quoted(earlier.label)}; settle on one"
                )
                problems.append(Problem(name, line, message))
        if len(problems) == MAX_PROBLEMS:
            break
    if problems:
        raise FileError(problems)
    # Each group keeps one case. It is chosen by hash, so row order and labels cannot bias it.
    kept: dict[str, str] = {}
    for _, case, group in first.values():
        kept[group] = min(kept.get(group, case.hash), case.hash, key=short_hash)
    cases = [case for _, case, group in first.values() if not group or kept[group] == case.hash]
    return CaseSet(cases, len(records) - len(cases))


def _case(record: dict[str, Any], fields: Mapping[str, Any], number: int) -> Case:
    if jevbench.is_task(record):
        record = jevbench.as_row(record)
    state, label = record.get("state"), record.get("label")
    if not state or (isinstance(state, str) and state.isspace()):
        raise ValueError("this has no state; add one, or remove the row")
    if isinstance(state, str) and len(state) > MAX_BODY_BYTES:
        raise ValueError(f"this state is over {MAX_BODY_BYTES >> 20} MiB; is a quote left open?")
    raw = {**record, **fields}
    if not raw.keys() >= {"question", "options"}:
        raise InputError("the cases hold no question and options", "give --decision NAME")
    row = parse_row({**raw, "id": cell(record.get("id")) or str(number)})
    option_ids = [option.id for option in row.options]
    # SemIf's files give the label as a position in the row's own list of options.
    if type(label) is int and isinstance(own := record.get("options"), list):
        if not (0 <= label < len(own) and isinstance(own[label], dict)):
            raise ValueError(f"the label {label} is not the position of an option; count from 0")
        label = own[label].get("id")
    return Case(row=row, hash=state_hash(row.state), label=match_label(label, option_ids))


def cell(value: object) -> str:
    """Returns a table cell as stripped text, which is empty for a missing value."""
    return "" if value is None else str(value).strip()


def _download(source: Cases) -> bytes:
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
