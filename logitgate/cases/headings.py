"""Finds the columns of an export that hold the state and the label, by their usual headings."""

from collections.abc import Sequence
from typing import Any

from logitgate.errors import InputError
from logitgate.files.columns import ColumnNames, StatusColumnDetector, fold
from logitgate.files.records import headings_of, read_records
from logitgate.files.tables import TableRow
from logitgate.manifest import Cases

_SUBJECTS = (
    *("subject", "title", "summary", "short description", "ticket subject", "email subject"),
    *("betreff", "titel", "objet", "asunto"),
)
_BODIES = (
    *("text", "message", "utterance", "query", "body", "description", "content"),
    *("ticket description", "email body", "beschreibung", "nachricht"),
)
_LABELS = ("label", "intent", "category", "class", "team", "queue", "topic", "tag", "outcome")
_GROUPS = ("assignment group", "group")
"""What help desks call a team. These are taken only if no other column could be the label."""
_LONGEST_NAME = 32


def find_columns(
    data: bytes, source: Cases, *, labelled: bool = True
) -> tuple[list[TableRow], dict[str, Any]]:
    """Returns the rows, and the headings of their state and label, unless `source` names them.

    A subject and a body make a state together, whose fields are spelt as the file has them.
    """
    given = source.columns
    labels = [given.label] if given.label else (*_LABELS, *_GROUPS)
    texts = [] if given.state else ["state", *_BODIES, *_SUBJECTS]
    each = {_key(heading): [heading] for heading in (*texts, *labels)}
    wanted = ColumnNames(
        {"state": texts, "label": labels, **each}, ["state", *["label"] * labelled]
    )
    wanted = wanted.with_state(given.state) if given.state else wanted
    rows = read_records(data, source.source, wanted, sheet=source.sheet, encoding=source.encoding)
    if not rows:
        fix = "add a row for each, with its state and label"
        raise InputError(f"{source.source} holds no cases", fix)
    present = _present(labels, rows)
    likeliest = [it for it in present if it not in _GROUPS] or present
    label = _only("label", likeliest, source.source) if labelled else ""
    state = given.state or _state(rows, label, source.source)
    if fold(label) in map(fold, parts := [state] if isinstance(state, str) else state):
        raise InputError("the state and the label are the same column", "name two columns")
    if not given.state:
        for _, row in rows:
            row["state"] = {it: row.get(_key(it)) for it in parts}
    return rows, {"state": state, "label": label}


def _state(rows: Sequence[TableRow], label: str, name: str) -> str | tuple[str, ...]:
    subjects, bodies = (
        [it for it in _present(usual, rows) if it != fold(label)] for usual in (_SUBJECTS, _BODIES)
    )
    if not (subjects or bodies) or _holds_text(rows, is_rivalled=bool(subjects and bodies)):
        return "state" if _present(["state"], rows) else label
    if not (subjects and bodies):
        return _only("state", subjects or bodies, name)
    spelling = {fold(heading): heading for heading in headings_of(rows)}
    return tuple(spelling.get(it, it) for it in (subjects[0], _only("state", bodies, name)))


def _holds_text(rows: Sequence[TableRow], *, is_rivalled: bool) -> bool:
    """Says whether the column "state" is ours. It may say that a ticket is open, or from Texas."""
    states, watch = [row.get(_key("state")) for _, row in rows], StatusColumnDetector()
    for state in states:
        watch.see(state)
    are_short = all(len(str(it)) <= _LONGEST_NAME for it in states)
    return any(states) and not watch.statuses and not (is_rivalled and are_short)


def _key(heading: str) -> str:
    return f"column {fold(heading)}"


def _present(headings: Sequence[str], rows: Sequence[TableRow]) -> list[str]:
    return [it for it in headings if any(_key(it) in row for _, row in rows)]


def _only(key: str, present: Sequence[str], name: str) -> str:
    """Returns the one heading that a column has here. logitgate's own heading wins over others."""
    if present[1:] and present[0] != key:
        options = " and ".join(f'"{heading}"' for heading in present)
        more = ", once for each column to read" if key == "state" else ""
        fix = f"choose with --{key}-column{more}"
        raise InputError(f"in {name}, the {key} could be {options}", fix)
    return present[0]
