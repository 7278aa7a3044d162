"""Reads a file of decision rows: JSON Lines, a list, a request body, or a table of states."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from logitgate.client.bodies import check_row
from logitgate.errors import MAX_PROBLEMS, FileError, InputError, Problem
from logitgate.files.columns import ColumnNames
from logitgate.files.json_stream import MAX_VALUE_CHARS
from logitgate.files.records import stream_records
from logitgate.files.tables import Cells
from logitgate_adapter.errors import RequestError
from logitgate_adapter.wire import MAX_ID_CHARS

MAX_FILE_BYTES = MAX_VALUE_CHARS
"""The largest file that `read_rows` accepts, since it holds every row in memory."""
_COLUMNS = ColumnNames(
    {"state": ["state"], "id": ["id"]}, ["state"], "give that heading to the column of texts"
)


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

    def __init__(self, path: Path, defaults: Mapping[str, Any], name: str | None = None) -> None:
        """Takes `defaults` for the keys that a row lacks, and a `name` to use in messages."""
        self.path = path
        self.name = name or str(path)
        self._defaults = defaults
        self._unused = set(defaults)

    def rows(self, first: int = 1) -> Iterator[AnyRow]:
        """Yields each row, or a `BadRow` in its place.

        A row without an id gets its number, counted from `first`.
        """
        for number, (line, raw) in enumerate(self._raw_rows(), first):
            row = {"id": str(number), **self._defaults, **raw} if isinstance(raw, dict) else raw
            if isinstance(row, dict) and type(row["id"]) is int:  # Databases export numeric ids.
                row["id"] = str(row["id"])
            try:
                if isinstance(raw, RequestError):
                    raise raw
                check_row(row)
            except RequestError as error:
                id = str(row["id"] if isinstance(row, dict) else number)[:MAX_ID_CHARS]
                problem = Problem(self.name, line, f"row {number}: {error}")
                yield BadRow(id=id, code=error.code.value, problem=problem)
            else:
                self._unused &= raw.keys()
                yield row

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
            raise InputError(f"every row of {self.name} has its own {key}", "leave that flag out")
        return count

    def _raw_rows(self) -> Iterator[tuple[int, Any]]:
        for line, raw in stream_records(self.path, self.name, _COLUMNS):
            if isinstance(raw, Cells) and raw.get("id") == "":
                del raw["id"]
            yield line, raw


@contextmanager
def row_file(path: Path, defaults: Mapping[str, Any]) -> Iterator[RowFile]:
    """Opens a file of rows, or standard input if the path is "-".

    Standard input and pipes can be read only once, so they are first copied to a temporary file.
    """
    if str(path) != "-" and not (path.is_fifo() or path.is_char_device()):
        yield RowFile(path, defaults)
        return
    with tempfile.TemporaryDirectory() as folder:
        kept = Path(folder, "rows")
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as source:  # noqa: SIM117
            with kept.open("wb") as copy:
                shutil.copyfileobj(source, copy)
        yield RowFile(kept, defaults, "stdin" if str(path) == "-" else str(path))


def read_rows(path: Path, defaults: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Reads and checks a whole file of rows, and returns them as a list."""
    with row_file(path, defaults) as file:
        if file.path.is_file() and file.path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{file.name} is over {MAX_FILE_BYTES >> 20} MiB", "split it")
        file.check()
        return [row for row in file.rows() if isinstance(row, dict)]
