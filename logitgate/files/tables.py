"""Reads the wanted columns of a CSV, TSV or xlsx file, as people save them."""

import marshal
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, Protocol

from logitgate.errors import FileError, InputError, Problem
from logitgate.files.columns import MAX_TITLE_ROWS, ColumnNames, NumberedCells
from logitgate.files.delimited import delimited_rows
from logitgate.files.fasttext import fasttext_rows, is_fasttext
from logitgate.files.limits import check_bytes, check_shape

_BLOCK_CELLS = 100_000

_OLD_WORKBOOK_MARK = b"\xd0\xcf\x11\xe0"

TableRow = tuple[int, dict[str, Any]]
"""A line or row number, and the values by field. A JSON object keeps its other keys too."""


class ColumnSource(Protocol):
    headings: list[str]

    def values(self, heading: str) -> Iterator[Any]:
        """Yields the value of each row, in order."""


class PartialRow(dict[str, Any]):
    """The wanted values of a row, and where to find its others."""

    __slots__ = ("index", "source")

    def __init__(self, values: Mapping[str, Any], source: ColumnSource, index: int) -> None:
        super().__init__(values)
        self.source, self.index = source, index


class PackedTable:
    """Holds cells compressed by column, since a Python string takes 50 bytes beyond its text."""

    def __init__(self, header: Sequence[str]) -> None:
        self._header = [it.strip() for it in header]
        self.headings = list(dict.fromkeys(filter(None, self._header)))
        self._blocks: list[list[bytes]] = []
        self._rows: list[list[str]] = []

    def add(self, cells: list[str]) -> None:
        self._rows.append(cells)
        if len(self._rows) * len(self._header) >= _BLOCK_CELLS:
            columns = zip_longest(self._header, *self._rows, fillvalue="")
            self._blocks.append([zlib.compress(marshal.dumps(it[1:]), 1) for it in columns])
            self._rows = []

    def values(self, heading: str) -> Iterator[str]:
        at = self._header.index(heading)
        for block in self._blocks:
            yield from marshal.loads(zlib.decompress(block[at]))
        yield from ("".join(cells[at : at + 1]) for cells in self._rows)


class Cells(PartialRow):
    """A row of a CSV file or a sheet. Unlike an object, it has every field, and each is text."""

    __slots__ = ()


def read_bytes(path: Path) -> bytes:
    """Reads a whole file, and raises `InputError` if it is unreadable or too large."""
    try:
        check_bytes(str(path), path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check the path") from None


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04")


def is_binary(data: bytes) -> bool:
    return is_workbook(data) or data.startswith(_OLD_WORKBOOK_MARK)


def table_rows(
    data: bytes,
    name: str,
    wanted: ColumnNames,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    held: bool = False,
) -> Iterator[TableRow]:
    """Yields the wanted columns of each row below the header, which may follow title rows.

    Rows that are to be `held` are limited in number and size, and keep their other cells.
    """
    if is_workbook(data):
        from logitgate.files.workbooks import sheet_rows

        rows = sheet_rows(data, name, wanted, sheet, held=held)
    elif data.startswith(_OLD_WORKBOOK_MARK):
        raise _problem(name, 1, "this is an old or encrypted workbook; save it as xlsx or CSV")
    elif is_fasttext(data, encoding):
        rows = fasttext_rows(data, name, wanted, encoding)
    else:
        rows = delimited_rows(data, name, wanted, encoding, held=held)
    line, header = next(rows)
    check_shape(name, 0, len(header))
    places, table, size = _places(name, line, header, wanted), PackedTable(header), 0
    if not wanted.find(header[:1]).keys() - {"id", "label"} and header[1:]:
        rows = _without_footer(rows, len(header))
    for index, (line, cells) in enumerate(_body(rows, name, header, places)):
        values = {key: "".join(cells[at : at + 1]).strip() for key, at in places.items()}
        if held:
            check_shape(name, index + 1, max(len(header), len(cells)))
            check_bytes(name, size := size + sum(map(len, cells)))  # A workbook shares its texts.
            table.add(cells[: len(header)])
        yield line, Cells(wanted.joined(values), table, index)


def _places(name: str, line: int, header: list[str], wanted: ColumnNames) -> dict[str, int]:
    """Returns the index of each wanted field's column."""
    if not wanted.is_header(header):
        raise _problem(name, line, wanted.complaint([header]))
    columns = wanted.find(header)
    for at in columns.values():
        if len(at) > 1:
            raise _problem(name, line, f'two columns are named "{header[at[0]]}"; rename one')
    return {key: at[0] for key, at in columns.items()}


def _without_footer(rows: Iterator[NumberedCells], width: int) -> Iterator[NumberedCells]:
    """Leaves out the notes that end a report, as Salesforce's do. They can hold no state.

    They are two or more lines of words in one cell, after rows that are all whole and a blank line.
    """
    notes, due, are_whole = list[NumberedCells](), math.inf, True
    for line, cells in rows:
        is_note = are_whole and len(cells) == 1 and " " in cells[0] and (notes or line > due)
        if is_note and len(notes) < MAX_TITLE_ROWS:
            notes.append((line, cells))
        else:
            yield from (*notes, (line, cells))
            notes, are_whole = [], are_whole and not notes and len(cells) >= width
        due = line + 1 + sum(cell.count("\n") for cell in cells)
    yield from () if notes[1:] else notes


def _body(
    rows: Iterator[NumberedCells], name: str, header: list[str], places: Mapping[str, int]
) -> Iterator[NumberedCells]:
    """Yields the rows that do not repeat the header, and raises at one that has too many cells."""
    first_lines: dict[int, int] = {}
    for line, cells in rows:
        if _repeats(header, cells, places):
            continue
        first_lines.setdefault(width := len(cells), line)
        # Some exports end every row with a separator. On only some, an unquoted one split a cell.
        if (widest := max(first_lines)) > max(len(header), min(first_lines)):
            line, width = first_lines[widest], widest
        elif not "".join(cells[len(header) :]).strip():
            yield line, cells
            continue
        fix = "quote a cell that holds the separator, or remove a stray one"
        raise _problem(name, line, f"this has {width} cells and the header {len(header)}; {fix}")


def _repeats(header: list[str], cells: list[str], places: Mapping[str, int]) -> bool:
    """Concatenated files repeat their header. One cell alone may be like its heading by chance."""

    def same(at: int) -> bool:
        return at < len(cells) and header[at].strip() == cells[at].lstrip("\ufeff").strip()

    width = len(header)
    return all(map(same, places.values())) and sum(map(same, range(width))) >= min(2, width)


def _problem(name: str, line: int, message: str) -> FileError:
    return FileError([Problem(name, line, message)])
