"""Matches the headings of a table, or the keys of a JSON object, to the fields that are wanted."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from logitgate.files.text import SAVE_AS_UTF8

MAX_TITLE_ROWS = 50
"""A table's header must be among its first rows."""
ROW_KEYS = ("question", "options", "layout", "name", "known_options")
"""The keys with which a JSON row can say what it asks."""

NumberedCells = tuple[int, list[str]]
"""The line or number of a table's row, and its cells."""

_MOST_VALUES, _MOST_CHARS = 10, 24


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """What a user has said about how to read a file."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """The heading or path of each field that does not have its usual one."""
    sheet: str | None = None
    encoding: str | None = None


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
        return self.find(cells).keys() >= set(self.required)

    def complaint(self, rows: Iterable[Sequence[str]]) -> str:
        """Returns the message for a missing column, quoting the row most like a header."""
        filled = [[cell.strip()[:40] for cell in row if cell.strip()] for row in rows]
        best = max(filled, key=lambda row: (len(self.find(row)), min(len(row), 2)), default=[])
        absent = next(key for key in self.required if key not in self.find(best))
        return self.lacking(absent, "the header", best)

    def lacking(self, key: str, holder: str, headings: Sequence[str]) -> str:
        """Returns the message for a field that is not among these headings."""
        has = ", ".join(repr(it[:60]) for it in headings[:16]) or "none"
        fix = self.fix.format(field=key)
        return f'there is no column "{self.names[key][0]}" ({holder} has {has}); {fix}'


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
