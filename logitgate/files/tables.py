"""Reads the wanted columns of a CSV, TSV or xlsx file, as people save them."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from logitgate.errors import FileError, InputError, Problem, suggest
from logitgate.files.columns import ColumnNames, fold
from logitgate.files.text import decode, with_plain_newlines

MAX_FILE_BYTES = 256 << 20
MAX_TITLE_ROWS = 50
_OLD_WORKBOOK_MARK = b"\xd0\xcf\x11\xe0"

TableRow = tuple[int, dict[str, Any]]
"""A line or row number, and the values by field. A JSON object keeps its other keys too."""
_Rows = Iterable[tuple[int, Sequence[str]]]


class Cells(dict[str, Any]):
    """The values of a table's row. Unlike a JSON object, it cannot leave a field out."""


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
        return _workbook(data, name, wanted, sheet)
    if data.startswith(_OLD_WORKBOOK_MARK):
        raise _problem(name, 1, "this is an old or encrypted workbook; save it as xlsx or CSV")
    if sheet:
        raise InputError(f"{name} is not a workbook, so it has no sheets", "leave the sheet out")
    return _delimited(with_plain_newlines(decode(data, name, encoding)), name, wanted)


def _heads(text: str) -> dict[str, list[tuple[int, list[str]]]]:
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
        try:
            return _records(_csv_rows(body, delimiter, strict=True), name, wanted)
        except csv.Error as error:
            if delimiter == "\t":  # Databases write TSV with no quoting at all.
                return _records(_csv_rows(body, "\t", quoting=csv.QUOTE_NONE), name, wanted)
            message = "a quote is not closed where its cell ends; double the quotes inside a cell"
            raise _problem(name, error.args[0], message) from None
    rows = [cells for head in heads.values() for _, cells in head]
    raise _problem(name, 1, wanted.complaint(rows))


def _csv_rows(text: str, delimiter: str, **options: Any) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with its line number. A `csv.Error` holds the faulty row's first line."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, **options)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise csv.Error(line) from None


def _workbook(data: bytes, name: str, wanted: ColumnNames, sheet: str | None) -> list[TableRow]:
    sheets = _sheets(data, name)
    if sheet:
        chosen = [title for title in sheets if fold(title) == fold(sheet)]
        if not chosen:
            raise InputError(f'{name} has no sheet "{sheet}"', suggest(sheet, sheets))
        sheets = {chosen[0]: sheets[chosen[0]]}
    heads = {title: rows[:MAX_TITLE_ROWS] for title, rows in sheets.items()}
    fitting = [title for title, head in heads.items() if any(map(wanted.is_header, head))]
    if not fitting:
        raise _problem(name, 1, wanted.complaint(row for head in heads.values() for row in head))
    if len(fitting) > 1:
        fix = "choose one with --sheet, or in a decision's cases.sheet"
        raise InputError(f"{name} has the needed columns in sheets {' and '.join(fitting)}", fix)
    return _records(enumerate(sheets[fitting[0]], 1), name, wanted, ragged=True)


def _sheets(data: bytes, name: str) -> dict[str, list[list[str]]]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    def text(value: object) -> str:
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        return "" if value is None else re.sub(r"\r\n?", "\n", unescape(str(value)))

    sheets = {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(item.file_size for item in archive.infolist()) > MAX_FILE_BYTES:
                raise InputError(
                    f"{name} unpacks to over {MAX_FILE_BYTES >> 20} MiB", "save as CSV"
                )
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles and extensions.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            with closing(book):
                for page in book.worksheets:
                    page.reset_dimensions()  # Some programs record the wrong size.
                    sheets[page.title] = [list(map(text, row)) for row in page.values]
    except InputError:
        raise
    except Exception as error:  # openpyxl has no base class for what a damaged file raises.
        raise _problem(name, 1, f"this is no xlsx workbook ({error}); save it again") from None
    return sheets


def _records(
    rows: _Rows, name: str, wanted: ColumnNames, *, ragged: bool = False
) -> list[TableRow]:
    """Finds the header, and returns the wanted cells of each row below it.

    Unless `ragged`, a row with more cells than the header is refused: in a text file, it means that
    an unquoted separator split a cell.
    """
    rows = iter(rows)
    line, header = next(row for row in rows if wanted.is_header(row[1]))
    columns = wanted.find(header)
    for at in columns.values():
        if len(at) > 1:
            raise _problem(name, line, f'two columns are named "{header[at[0]]}"; rename one')
    headings = {field: header[at[0]].strip() for field, at in columns.items()}
    records: list[TableRow] = []
    for line, cells in rows:
        if not ragged and any(cell.strip() for cell in cells[len(header) :]):
            message = f"this has {len(cells)} cells and the header {len(header)}"
            raise _problem(name, line, f"{message}; quote a cell that holds the separator")
        values = {key: "".join(cells[at[0] : at[0] + 1]).strip() for key, at in columns.items()}
        again = {key: value.lstrip("\ufeff") for key, value in values.items()} == headings
        if any(values.values()) and not again:  # Concatenated files repeat their header.
            records.append((line, Cells(values)))
    return records


def _problem(name: str, line: int, message: str) -> FileError:
    return FileError([Problem(name, line, message)])
