"""Reads a file of decision rows, in any format of `logitgate.files.records`."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from logitgate.client.bodies import check_row
from logitgate.errors import MAX_PROBLEMS, FileError, InputError, Problem, listed
from logitgate.files.columns import ROW_KEYS, ColumnNames, FileOptions, StatusColumnDetector, fold
from logitgate.files.records import (
    check_parts,
    headings_of,
    limited_records,
    missing,
    stream_records,
)
from logitgate.files.tables import read_bytes
from logitgate.files.writing import naming
from logitgate_adapter.contract.errors import Code, RequestError, quoted
from logitgate_adapter.contract.wire import MAX_ID_CHARS, as_json_data

_SENT_KEYS = ("id", "state", *ROW_KEYS)
_UNREAD: dict[str, list[str]] = {
    f"unread {key}": [key] for key in ("question", "options", "layout")
}
"""The headings that look as if they did so too, in a table or in another spelling."""

Warn = Callable[[str], object]


@dataclass(frozen=True, kw_only=True)
class BadRow:
    """A row of a file that cannot be sent to a server, with the reason."""

    id: str
    code: str
    problem: Problem

    def record(self) -> dict[str, str]:
        return {"id": self.id, "error": str(self.problem), "code": self.code}


AnyRow = dict[str, Any] | BadRow


class RowFile:
    """A file of rows that can be read repeatedly. JSON Lines is read in constant memory."""

    def __init__(
        self,
        path: Path,
        defaults: Mapping[str, Any],
        name: str | None = None,
        *,
        options: FileOptions | None = None,
        warn: Warn | None = None,
    ) -> None:
        """Takes `defaults` for the keys that a row lacks, and a `name` to use in messages.

        `warn` is told what looks wrong with the file, when it has first been read to its end.
        """
        self.path = path
        self.name = name or str(path)
        self._defaults = defaults
        self._unused = set(defaults)
        self._options, self._warn = options or FileOptions(), warn
        named = self._options.columns
        names = {"state": ["state"], "id": [named.get("id", "id")]}
        if "state" not in named:
            names |= _UNREAD
        self._columns = ColumnNames(names, ["state", *named.keys() & {"id"}])
        if state := named.get("state") or self._options.fields:
            self._columns = self._columns.with_state(state, named="state" in named)

    def rows(self, first: int = 1) -> Iterator[AnyRow]:
        """Yields each row, or a `BadRow` in its place.

        A row without an id gets its number, counted from `first`.
        """
        watch, unread, others = StatusColumnDetector(), set[str](), list[str]()
        sheet, encoding, seen = self._options.sheet, self._options.encoding, set[str]()
        records = stream_records(
            self.path, self.name, self._columns, sheet=sheet, encoding=encoding
        )
        for number, (line, raw) in enumerate(records, first):
            row = raw
            if isinstance(raw, dict):
                others = self._other_columns(raw) if number == first else others
                seen |= raw.keys() & self._columns.names.keys()
                unread |= _take_unread(raw)
                raw = self._own_part(raw)
                row = {"id": str(number), **self._defaults, **raw}
            try:
                row = self._checked(row, raw)
            except RequestError as error:
                id = str(row["id"] if isinstance(row, dict) else number)[:MAX_ID_CHARS]
                problem = Problem(self.name, line, f"row {number}: {error}")
                yield BadRow(id=id, code=error.code.value, problem=problem)
            else:
                self._unused &= raw.keys()
                if "question" not in raw:  # Rows with questions of their own often share a state.
                    watch.see(raw.get("state"))
                yield row
        check_parts(self.name, self._columns, seen)
        if others and watch.statuses:
            names = listed(list(map(quoted, others)))
            raise InputError(
                f"every state in {self.name} is {watch.statuses}, which looks like a status",
                f"give --state-column the column of the text ({names}), or give it state if these "
                "are the texts",
            )
        warn, self._warn = self._warn, None
        for key in sorted(unread):
            if warn:
                warn(_unread(self.name, key))

    def check(self, *, allow_bad_rows: bool = False) -> int:
        """Checks the whole file, and returns the number of rows.

        It raises with the problems together, so that none turns up hours into a run.
        """
        count, problems = 0, []
        try:
            for row in self.rows():
                count += 1
                if isinstance(row, BadRow) and not allow_bad_rows:
                    problems.append(row.problem)
                    if len(problems) == MAX_PROBLEMS:
                        break
        except FileError as error:
            problems += error.problems
        if problems:
            raise FileError(problems)
        if not count:
            raise InputError(f"{self.name} holds no rows", "add some, or check the path")
        if self._unused and not allow_bad_rows:
            key = min(self._unused)
            fix = "leave that flag out, or give --state-column, with which only states are read"
            raise InputError(f"every row of {self.name} has its own {key}", fix)
        return count

    def check_size(self) -> None:
        """Raises if the rows are too many or too large to be held in memory."""
        sheet, encoding = self._options.sheet, self._options.encoding
        data = read_bytes(self.path)
        for _ in limited_records(data, self.name, self._columns, sheet=sheet, encoding=encoding):
            pass

    def _other_columns(self, raw: dict[str, Any]) -> list[str]:
        """Returns the columns that could hold the text, unless the user has said which one does."""
        if "state" in self._options.columns:
            return []
        known = set(map(fold, [*_SENT_KEYS, *_UNREAD, *self._options.columns.values()]))
        return [it for it in headings_of([(0, raw)]) if fold(it.partition(".")[0]) not in known]

    def _own_part(self, raw: dict[str, Any]) -> dict[str, Any]:
        """Returns the keys that a record gives its row."""
        if "id" in raw and (raw["id"] in (None, "") or _only_looks_like_id(raw)):
            del raw["id"]
        elif type(id := raw.get("id")) is int or (type(id) is float and id.is_integer()):
            raw["id"] = str(int(id))  # Databases export numeric ids.
        # In an export, a key such as `name` or `question` does not have a row's meaning.
        is_joined = len(self._columns.absent_parts(raw)) < len(self._columns.parts)
        exported = is_joined or "state" in self._options.columns
        if exported and self._defaults.keys() & {"name", "question"} and "state" in raw:
            return {key: raw[key] for key in ("id", "state") if key in raw}
        return {key: it for key, it in raw.items() if it is not None or key not in ROW_KEYS}

    def _checked(self, row: Any, raw: Any) -> Any:
        """Returns the row, without its unused keys if those alone would get it refused."""
        if isinstance(raw, RequestError):
            raise raw
        if isinstance(row, dict) and "state" not in row:
            raise RequestError(Code.INVALID_ROW, missing(raw, self._columns))
        if isinstance(row, dict) and "id" in self._options.columns and "id" not in raw:
            cause = f'this has nothing in the column "{self._options.columns["id"]}"'
            raise RequestError(Code.INVALID_ROW, cause, "give it an id, or check --id-column")
        try:
            check_row(as_json_data(row))
        except RequestError:
            if not isinstance(row, dict):
                raise
            row = sent_part(row)
            check_row(as_json_data(row))
        return row


def sent_part(row: dict[str, Any]) -> dict[str, Any]:
    """Returns the keys that a server reads. An export's other keys never leave this machine."""
    return {key: it for key, it in row.items() if key in _SENT_KEYS}


def _only_looks_like_id(raw: dict[str, Any]) -> bool:
    """Says whether `id` was taken from a key that holds an object, as MongoDB's `_id` does."""
    return isinstance(id := raw["id"], dict) and any(raw[key] is id for key in raw.keys() - {"id"})


def _take_unread(raw: dict[str, Any]) -> set[str]:
    """Removes the fields of `_UNREAD`, and returns the keys that they look like."""
    return {key for field, [key] in _UNREAD.items() if raw.pop(field, None) and key not in raw}


def _unread(name: str, key: str) -> str:
    return (
        f'The column "{key}" of {name} is not read. A row has its own {key} only in JSON, under '
        "exactly that key. If the column holds the text to decide on, name it with --state-column."
    )


@contextmanager
def row_file(
    path: Path,
    defaults: Mapping[str, Any],
    *,
    options: FileOptions | None = None,
    warn: Warn | None = None,
) -> Iterator[RowFile]:
    """Opens a file of rows, or standard input if the path is "-".

    Standard input and pipes can be read only once, so they are first copied to a temporary file.
    """
    if str(path) != "-" and not (path.is_fifo() or path.is_char_device()):
        yield RowFile(path, defaults, options=options, warn=warn)
        return
    with tempfile.TemporaryDirectory() as folder:
        kept = Path(folder, "rows")
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as source:  # noqa: SIM117
            with naming(kept), kept.open("wb") as copy:
                shutil.copyfileobj(source, copy)
        name = "stdin" if str(path) == "-" else str(path)
        yield RowFile(kept, defaults, name, options=options, warn=warn)


def read_rows(
    path: Path,
    defaults: Mapping[str, Any],
    *,
    options: FileOptions | None = None,
    warn: Warn | None = None,
) -> list[dict[str, Any]]:
    """Reads and checks a whole file of rows, and returns them as a list."""
    with row_file(path, defaults, options=options, warn=warn) as file:
        file.check_size()
        file.check()
        return [sent_part(row) for row in file.rows() if isinstance(row, dict)]
