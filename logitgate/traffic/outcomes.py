"""Reads outcomes: the labels that people finally gave to live requests."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from logitgate.cases.case import SKIPPED
from logitgate.cases.labels import cell, label_text, match_label
from logitgate.errors import MAX_PROBLEMS, FileError, InputError, suggest
from logitgate.files.columns import ColumnNames, FileOptions, fold, fold_label
from logitgate.files.records import problem_at, read_records
from logitgate.files.tables import TableRow, read_bytes
from logitgate.manifest import Decision
from logitgate.manifest.decision import ANY_LABEL
from logitgate_adapter.contract.errors import quoted

_LABELS_SHOWN = 12
_NO_ANSWER = {"n/a", "skip", SKIPPED, "unsure", "not sure", "don't know", "unknown", "no idea"}
_MISSPELT = 0.8
"""A label that is this much like an option's may be that one, misspelt."""
_Name = Callable[[Mapping[str, Any]], str | None]
"""Returns a record's decision, or None to skip the record."""


def option_of(label: str, decision: Decision, earlier: Sequence[str] = ()) -> str | None:
    """Returns the option that a label means, or None if it is new.

    The options of an `earlier` wording come first, since they may have been merged or removed.
    """
    ids, folded = [it.id for it in decision.options], decision.folded_labels
    rest = folded.pop(ANY_LABEL, None)
    if earlier:
        with suppress(ValueError):
            return match_label(label, earlier)
    with suppress(ValueError):
        return match_label(label, ids, folded)
    # The option for all other labels must not take a misspelling of another option.
    meanings = folded | {fold_label(it): it for it in (*earlier, *ids)}
    near = get_close_matches(fold_label(label)[:256], meanings, n=1, cutoff=_MISSPELT)
    return None if near and meanings[near[0]] != rest else rest


def meaning_of(label: str, decision: Decision) -> str | None:
    """Returns the option that a person meant, `SKIPPED` if they could not tell, or None if new."""
    folded, ids = fold_label(label), {fold_label(it.id): it.id for it in decision.options}
    if fold(label) in _NO_ANSWER or not any(map(str.isalnum, label)):
        return (decision.folded_labels | ids).get(folded, SKIPPED)
    described = {fold_label(it.description): it.id for it in decision.options}
    return option_of(label, decision) or described.get(folded)


def with_counts(labels: Counter[str]) -> str:
    """Lists the commonest labels with their counts, as text that cannot control a terminal."""
    shown = [f"{quoted(label)} ({count:,})" for label, count in labels.most_common(_LABELS_SHOWN)]
    more = len(labels) - len(shown)
    return ", ".join(shown + [f"and {more:,} more"] * bool(more))


def read_outcomes(
    path: Path,
    reading: FileOptions,
    decisions: Mapping[str, Decision],
    skipped: Collection[str] = (),
) -> dict[str, dict[str, str]]:
    """Returns the labels by decision and request id, without those of the `skipped` decisions.

    A label is returned as it is written, and is empty for a row that has none yet.
    Decisions may share ids and options, so if there are several, each row must name its own.
    """
    id_column, label_column = reading.columns.get("id"), reading.columns.get("label")
    labels = [label_column] if label_column else ["label", "outcome"]
    columns = {"id": [id_column or "id"], "label": labels}
    if "decision" not in (fold(id_column or ""), fold(label_column or "")):
        columns["decision"] = ["decision"]
    wanted = ColumnNames(columns, ["id", "label"])
    records = read_records(
        read_bytes(path), str(path), wanted, sheet=reading.sheet, encoding=reading.encoding
    )
    only = next(iter(decisions)) if len(decisions) == 1 else None
    # A column of that name may as well hold what the model or a person decided.
    known = {*decisions, *skipped}
    named = any(cell(record.get("decision")) in known for _, record in records)
    if not (named or only):
        raise InputError(
            f"{path} does not say which of {len(decisions)} decisions each outcome is of",
            'add a column "decision" with their names, or pass --decision',
        )

    def name_of(record: Mapping[str, Any]) -> str | None:
        if not (name := (named and cell(record.get("decision"))) or only):
            raise ValueError("this names no decision; fill that in")
        if name not in known:
            raise ValueError(f"{quoted(name)} is not a decision; {suggest(name, decisions)}")
        return None if name in skipped else name

    return _settle(path, records, decisions, name_of)


def _settle(
    path: Path, records: list[TableRow], decisions: Mapping[str, Decision], name_of: _Name
) -> dict[str, dict[str, str]]:
    def meaning(name: str, label: str) -> str:
        return option_of(label, decisions[name]) or fold_label(label)

    first: dict[str, dict[str, tuple[int, str]]] = {name: {} for name in decisions}
    problems = []
    for number, (line, record) in enumerate(records, 1):
        try:
            key, label = cell(record.get("id")), sys.intern(label_text(record.get("label")))
            if not label:
                with suppress(ValueError):  # A row that is not filled in yet is never at fault.
                    if key and (name := name_of(record)):
                        first[name].setdefault(key, (line, ""))
                continue
            if not key:
                raise ValueError("this has no id; add the one that the request had")
            if not (name := name_of(record)):
                continue
            earlier_line, earlier = first[name].get(key, (line, ""))
            if not earlier:
                first[name][key] = line, label
            elif earlier != label and meaning(name, earlier) != meaning(name, label):
                raise ValueError(f"line {earlier_line} gives this id another label; settle on one")
        except ValueError as error:
            problems.append(problem_at(str(path), records, number, str(error)))
            if len(problems) == MAX_PROBLEMS:
                break
    if problems:
        raise FileError(problems)
    return {name: {key: label for key, (_, label) in it.items()} for name, it in first.items()}
