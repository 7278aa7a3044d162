"""Matches the headings of a table, or the keys of a JSON object, to the fields that are wanted."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from logitgate.files.text import SAVE_AS_UTF8
from logitgate_adapter.contract.fields import in_fields

MAX_TITLE_ROWS = 50
"""A table's header must be among its first rows."""
ROW_KEYS = ("question", "options", "layout", "name", "known_options", "synthetic", "skip_model")
"""The keys with which a JSON row can say what it asks."""

NumberedCells = tuple[int, list[str]]
"""The line or number of a table's row, and its cells."""

_PART = "state: "
_HEADING_WORDS = 5
_MOST_VALUES, _MOST_CHARS = 10, 24


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """What a user has said about how to read a file."""

    columns: Mapping[str, Any] = field(default_factory=dict)
    """The heading or path of each field that does not have its usual one. A state may have a tuple
    of them."""
    sheet: str | None = None
    encoding: str | None = None
    fields: Sequence[str] = ()
    """The fields of the decision that the rows are for, which may be columns of the file."""

    def for_fields(self, fields: Sequence[str]) -> "FileOptions":
        """Returns the options for a decision's rows. A field's column takes its spelling."""
        columns, spelling = dict(self.columns), {fold(it): it for it in fields}
        if isinstance(state := columns.get("state"), tuple):
            columns["state"] = tuple(spelling.get(fold(it), it) for it in state)
        if fields and sorted(columns.get("state", ())) == sorted(fields):
            columns["state"] = tuple(fields)
        return replace(self, columns=columns, fields=fields)

    @property
    def keys(self) -> dict[str, Any]:
        """What was said, as keys of a decision's `cases`."""
        said = {"columns": self.columns, "sheet": self.sheet, "encoding": self.encoding}
        return {key: it for key, it in said.items() if it}


@dataclass(frozen=True)
class ColumnNames:
    """The fields to read from a file, and the columns that may hold them."""

    names: Mapping[str, Sequence[str]]
    """For each field, the headings that it may have, best first."""
    required: Sequence[str]
    fix: str = "name the right one with --{field}-column"
    """The advice to give when a required column is missing."""
    encoding_setting: str = "--encoding"
    """Where the user can name this file's encoding."""
    parts: Sequence[str] = ()
    """The columns that together make the state, which is then an object with these keys."""

    def with_state(self, state: str | Sequence[str], *, named: bool = True) -> "ColumnNames":
        """Adds the state's columns. Unless the user `named` them, the usual one will do instead."""
        usual = [] if named else self.names["state"]
        if isinstance(state, str):
            return replace(self, names={**self.names, "state": [state, *usual]})
        names = {**self.names, "state": usual, **{_PART + it: [it] for it in state}}
        return replace(self, names=names, parts=state)

    def joined(self, values: dict[str, Any]) -> dict[str, Any]:
        """Adds the state that a row's parts make. JSON often leaves out a key that is empty."""
        absent = self.absent_parts(values)
        if len(absent) == len(self.parts) or (absent and isinstance(values.get("state"), dict)):
            return values
        state = {it: values.get(_PART + it) for it in self.parts}
        return values | {"state": in_fields(state, self.parts)}

    def absent_parts(self, keys: Collection[str]) -> list[str]:
        return [it for it in self.parts if _PART + it not in keys]

    @property
    def encoding_fix(self) -> str:
        return f"{SAVE_AS_UTF8}, or give its encoding, such as cp1252, in {self.encoding_setting}"

    def find(self, headings: Sequence[str]) -> dict[str, list[int]]:
        """Maps each field that is present to the indexes of the columns with its best heading."""
        folded = list(map(fold, headings))
        found = {}
        for key, names in self.names.items():
            if name := next((name for name in map(fold, names) if name in folded), None):
                found[key] = [index for index, text in enumerate(folded) if text == name]
        return found

    def is_header(self, cells: Sequence[str]) -> bool:
        return not self._absent(cells)

    def _absent(self, cells: Sequence[str]) -> list[str]:
        found = self.find(cells)
        whole = {"state"} if self.parts and not self.absent_parts(found) else set()
        return [key for key in self.required if key not in {*found, *whole}]

    def complaint(self, rows: Iterable[Sequence[str]]) -> str:
        """Returns the message for a missing column, quoting the row most like a header."""
        filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
        best = max(filled, key=lambda row: (len(self.find(row)), min(len(row), 2)), default=[])
        if not self.find(best) and _is_data(best, filled):
            return (
                "this file seems to have no header, as in Amazon Comprehend's format; add a first "
                "line that names each column, such as label,text. If it does have a header, choose "
                "the columns with --state-column and --label-column"
            )
        return self.lacking(self._absent(best)[0], "the header", [it[:40] for it in best])

    def lacking(self, key: str, holder: str, headings: Sequence[str]) -> str:
        """Returns the message for a field that is not among these headings."""
        has = ", ".join(repr(it[:60]) for it in headings[:16]) or "none"
        fix = self.fix.format(field=key)
        wanted = (key == "state" and self.absent_parts(self.find(headings))) or self.names[key]
        return f'there is no column "{wanted[0]}" ({holder} has {has}); {fix}'


def _is_data(first: Sequence[str], rows: Iterable[Sequence[str]]) -> bool:
    """Says whether a row has a value that recurs in its column, or a sentence for a cell."""
    others = [row for row in rows if row is not first and len(row) == len(first)]
    recurs = any(cell == row[at] for row in others for at, cell in enumerate(first))
    is_prose = any(len(cell.split()) > _HEADING_WORDS for cell in first)
    return len(first) > 1 and (recurs or is_prose)


def is_filled(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))


def fold(text: str) -> str:
    """Normalizes a name, so that letter case, spacing and the choice of separator do not matter."""
    text = unicodedata.normalize("NFKC", text)
    return re.sub(r"[\s_\u200b\ufeff-]+", " ", text).strip().casefold()


def fold_label(text: str) -> str:
    """Normalizes a label as `fold` does, but keeps a minus at either end: -1 is not 1."""
    text = text.strip()
    return text.replace(body, fold(body), 1) if (body := text.strip("-")) else text


class StatusColumnDetector:
    """Notices a column `state` that holds a status such as "open", and not the text to decide on.

    It looks at each state of a file, in constant memory.
    """

    def __init__(self) -> None:
        self._values: dict[str, None] | None = {}
        self._count = 0

    def see(self, state: object) -> None:
        if self._values is None:
            return
        self._count += 1
        if not isinstance(state, str) or len(state) > _MOST_CHARS:
            self._values = None
        else:
            self._values[state] = None
            if len(self._values) > _MOST_VALUES:
                self._values = None

    @property
    def statuses(self) -> str | None:
        """The states in words, if a few short values have repeated as every one."""
        if not self._values or len(self._values) == self._count:
            return None
        return " or ".join(map(repr, self._values))

    def warning(self, name: str) -> str | None:
        return self.statuses and (
            f"Every state in {name} is {self.statuses}. If the text is in "
            "another column, name it with --state-column, or in a decision's cases.columns.state."
        )
