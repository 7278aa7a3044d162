"""Reads the wanted columns of a CSV, TSV or xlsx file, as people save them."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from logitgate.errors import FileError, InputError, Problem
from logitgate.files.columns import MAX_TITLE_ROWS, ColumnNames
from logitgate.files.text import MAX_FILE_BYTES as MAX_FILE_BYTES
from logitgate.files.text import decode, with_plain_newlines

_OLD_WORKBOOK_MARK = b"\xd0\xcf\x11\xe0"

TableRow = tuple[int, dict[str, Any]]
"""A line or row number, and the values by field. A JSON object keeps its other keys too."""
_Row = tuple[int, list[str]]


class Cells(dict[str, Any]):
    """The wanted values of a table's row. Unlike a JSON object, it cannot leave a field out."""

    __slots__ = ("header", "whole")

    def __init__(self, places: Mapping[str, int], header: list[str], whole: list[str]) -> None:
        super().__init__({key: "".join(whole[at : at + 1]).strip() for key, at in places.items()})
        self.header, self.whole = header, whole


def read_bytes(path: Path) -> bytes:
    """Reads a whole file, and raises `InputError` if it is unreadable or too large."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB", "take a random sample")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check the path") from None


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04")


def is_binary(data: bytes) -> bool:
    return is_workbook(data) or data.startswith(_OLD_WORKBOOK_MARK)


def has_header(text: str, wanted: ColumnNames) -> bool:
    """Returns whether one of the first rows of the text has all the required headings."""
    heads = _heads(text).values()
    return any(wanted.is_header(cells) for head in heads for _, cells in head)


def table_rows(
    data: bytes,
    name: str,
    wanted: ColumnNames,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> list[TableRow]:
    """Returns the wanted columns of each row below the header, which may follow title rows."""
    if is_workbook(data):
        from logitgate.files.workbooks import sheet_rows

        return _records(sheet_rows(data, name, wanted, sheet), name, wanted)
    if data.startswith(_OLD_WORKBOOK_MARK):
        raise _problem(name, 1, "this is an old or encrypted workbook; save it as xlsx or CSV")
    return _delimited(with_plain_newlines(decode(data, name, encoding)), name, wanted)


def _heads(text: str) -> dict[str, list[_Row]]:
    """Returns, for each possible separator, the first rows, among which the header must be."""
    csv.field_size_limit(MAX_FILE_BYTES)
    return {
        delimiter: list(islice(_csv_rows(text, delimiter, strict=False), MAX_TITLE_ROWS))
        for delimiter in ",\t;|"
    }


def _delimited(text: str, name: str, wanted: ColumnNames) -> list[TableRow]:
    heads = _heads(text)
    for delimiter, head in heads.items():
        if not (start := next((line for line, cells in head if wanted.is_header(cells)), None)):
            continue
        body = "\n" * (start - 1) + text.split("\n", start - 1)[-1]
        return _records(_split(body, delimiter, name), name, wanted)
    rows = [cells for head in heads.values() for _, cells in head]
    raise _problem(name, 1, wanted.complaint(rows))


def _split(text: str, delimiter: str, name: str) -> list[_Row]:
    """Returns the rows that are not blank.

    Spreadsheets quote their cells, but databases write tabs and bars with no quoting at all.
    """
    may_be_plain = delimiter in "\t|"
    plain = _filled(_csv_rows(text, delimiter, quoting=csv.QUOTE_NONE)) if may_be_plain else []
    ragged = {line: cells for line, cells in plain if len(cells) != len(plain[0][1])}
    try:
        quoted = _filled(_csv_rows(text, delimiter, strict=True))
    except csv.Error as error:
        if plain and not any('"' in "".join(cells) for cells in ragged.values()):
            return plain
        message = "a quote is not closed where its cell ends; double the quotes inside a cell"
        raise _problem(name, error.args[0], message) from None
    for line, cells in quoted[1:] if plain else ():
        joined = "".join(cells)
        lines = range(line, line + joined.count("\n") + 1)
        if (delimiter in joined or lines[1:]) and ragged.keys().isdisjoint(lines):
            message = (
                "a quote here joins cells or lines, but each line is also a whole row without it; "
                "save the table as CSV or xlsx, which has only one reading"
            )
            raise _problem(name, line, message)
    return quoted


def _filled(rows: Iterable[_Row]) -> list[_Row]:
    return [(line, cells) for line, cells in rows if any(cell.strip() for cell in cells)]


def _csv_rows(text: str, delimiter: str, **options: Any) -> Iterator[_Row]:
    """Yields each row with its line number. A `csv.Error` holds the faulty row's first line."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, **options)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise csv.Error(line) from None


def _records(rows: list[_Row], name: str, wanted: ColumnNames) -> list[TableRow]:
    """Returns the wanted cells of each row below the header, which is the first row."""
    (line, header), *body = rows
    if not wanted.is_header(header):
        raise _problem(name, line, wanted.complaint([header]))
    columns = wanted.find(header)
    for at in columns.values():
        if len(at) > 1:
            raise _problem(name, line, f'two columns are named "{header[at[0]]}"; rename one')
    places = {key: at[0] for key, at in columns.items()}
    body = [(line, cells) for line, cells in _filled(body) if not _repeats(header, cells, places)]
    # Some exports end every row with a separator. On only some rows, an unquoted one split a cell.
    most = max(len(header), min((len(cells) for _, cells in body), default=0))
    for line, cells in body:
        if len(cells) > most or any(cell.strip() for cell in cells[len(header) :]):
            message = f"this has {len(cells)} cells and the header {len(header)}"
            fix = "quote a cell that holds the separator, or remove a stray one"
            raise _problem(name, line, f"{message}; {fix}")
    return [(line, Cells(places, header, cells)) for line, cells in body]


def _repeats(header: list[str], cells: list[str], places: Mapping[str, int]) -> bool:
    """Concatenated files repeat their header. One cell alone may be like its heading by chance."""
    pairs = enumerate(zip(header, cells, strict=False))
    same = {at for at, (heading, cell) in pairs if heading.strip() == cell.lstrip("\ufeff").strip()}
    return same.issuperset(places.values()) and len(same) >= min(2, len(header))


def _problem(name: str, line: int, message: str) -> FileError:
    return FileError([Problem(name, line, message)])
