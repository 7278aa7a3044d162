"""Reads outcomes: the labels that people finally gave to live requests."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from logitgate.cases.labels import cell, label_text, match_label
from logitgate.errors import MAX_PROBLEMS, FileError, InputError, suggest
from logitgate.files.columns import ColumnNames, fold
from logitgate.files.records import problem_at, read_records
from logitgate.files.tables import TableRow, read_bytes
from logitgate.manifest import Decision
from logitgate_adapter.errors import quoted

_Match = Callable[[Mapping[str, Any]], tuple[str, str] | None]
"""Returns a record's decision and the option that its label means, or None to skip the record."""


def read_outcomes(
    path: Path,
    option_ids: Sequence[str],
    *,
    id_column: str | None = None,
    label_column: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    folded: Mapping[str, str] = {},
) -> dict[str, str]:
    """Returns the labels by request id, skipping rows that have no label yet."""
    records = _read(path, _columns(id_column, label_column), sheet, encoding)
    found = _settle(path, records, lambda it: ("", match_label(it["label"], option_ids, folded)))
    return found.get("", {})


def read_outcomes_by_decision(
    path: Path,
    decisions: Mapping[str, Decision],
    skipped: Collection[str] = (),
    *,
    id_column: str | None = None,
    label_column: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> dict[str, dict[str, str]]:
    """Returns the labels by decision and request id, without those of the `skipped` decisions.

    Decisions may share ids and options, so if there are several, each row must name its own.
    """
    columns = _columns(id_column, label_column)
    if "decision" not in (fold(id_column or ""), fold(label_column or "")):
        columns["decision"] = ["decision"]
    records = _read(path, columns, sheet, encoding)
    options = {
        name: ([option.id for option in it.options], it.folded_labels)
        for name, it in decisions.items()
    }
    only = next(iter(decisions)) if len(decisions) == 1 else None
    # A column of that name may as well hold what the model or a person decided.
    known = {*decisions, *skipped}
    named = any(cell(record.get("decision")) in known for _, record in records)
    if not (named or only):
        raise InputError(
            f"{path} does not say which of {len(decisions)} decisions each outcome is of",
            'add a column "decision" with their names, or pass --decision',
        )

    def match(record: Mapping[str, Any]) -> tuple[str, str] | None:
        if not (name := (named and cell(record.get("decision"))) or only):
            raise ValueError("this names no decision; fill that in")
        if name in skipped:
            return None
        if name not in options:
            raise ValueError(f"{quoted(name)} is not a decision; {suggest(name, options)}")
        return name, match_label(record["label"], *options[name])

    return _settle(path, records, match)


def _columns(id_column: str | None, label_column: str | None) -> dict[str, list[str]]:
    return {
        "id": [id_column or "id"],
        "label": [label_column] if label_column else ["label", "outcome"],
    }


def _read(
    path: Path, columns: Mapping[str, Sequence[str]], sheet: str | None, encoding: str | None
) -> list[TableRow]:
    wanted = ColumnNames(columns, ["id", "label"])
    return read_records(read_bytes(path), str(path), wanted, sheet=sheet, encoding=encoding)


def _settle(path: Path, records: list[TableRow], match: _Match) -> dict[str, dict[str, str]]:
    first: dict[str, dict[str, tuple[int, str]]] = {}
    problems = []
    for number, (line, record) in enumerate(records, 1):
        try:
            if not label_text(record.get("label")):
                continue
            if not (key := cell(record.get("id"))):
                raise ValueError("this has no id; add the one that the request had")
            if not (matched := match(record)):
                continue
            name, label = matched
            if (earlier := first.setdefault(name, {}).setdefault(key, (line, label)))[1] != label:
                raise ValueError(f"line {earlier[0]} gives this id another label; settle on one")
        except ValueError as error:
            problems.append(problem_at(str(path), records, number, str(error)))
            if len(problems) == MAX_PROBLEMS:
                break
    if problems:
        raise FileError(problems)
    return {name: {key: label for key, (_, label) in it.items()} for name, it in first.items()}
