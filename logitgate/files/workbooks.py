"""Reads the one sheet of an xlsx workbook that has the wanted columns."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.escape import unescape

from logitgate.errors import FileError, InputError, Problem, suggest
from logitgate.files import limits
from logitgate.files.columns import MAX_TITLE_ROWS, ColumnNames, NumberedCells, fold, is_filled

_PARSED_PART = re.compile(r"(worksheets/[^/]*|sharedStrings|styles|workbook)\.xml$", re.IGNORECASE)
_FILLED_ROW_END = re.compile(rb"</(?:v|is)></c>(?:<c [^>]*/>)*+</row>")
_MAX_ITEMS, _MAX_ITEM_TAGS = 3_000_000, 1_000_000


def sheet_rows(
    data: bytes, name: str, wanted: ColumnNames, sheet: str | None, *, held: bool
) -> Iterator[NumberedCells]:
    """Yields the header and each row below it that is not blank, with their numbers."""
    with _opened(data, name, formulas=False, held=held) as book:
        title, header = _fitting_sheet(book, name, wanted, sheet)
        yield header
        places = [at[0] for at in wanted.find(header[1]).values()]
        valueless = set()
        for line, cells in _body(book[title], name, header):
            for cell in (cells[place] for place in places):
                if cell.data_type == "e":
                    raise _fault(name, cell, f"holds the error {cell.value}; correct or clear it")
                # A formula whose saved result is an empty text has another type.
                if cell is not EMPTY_CELL and (cell.value, cell.data_type) == (None, "n"):
                    valueless.add((cell.row, cell.column))
            if is_filled(texts := _texts([cell.value for cell in cells])):
                yield line, texts
    if valueless:
        with _opened(data, name, formulas=True) as book:
            rows = _body(book[title], name, header)
            for cell in (row[place] for _, row in rows for place in places):
                if cell.data_type == "f" and (cell.row, cell.column) in valueless:
                    fix = "open the workbook in a spreadsheet program, and save it"
                    raise _fault(name, cell, f"is a formula with no saved result; {fix}")


@contextmanager
def _opened(data: bytes, name: str, *, formulas: bool, held: bool = False) -> Iterator[Any]:
    warnings.filterwarnings("ignore", module="openpyxl")  # It warns of styles and extensions.
    try:
        _check_size(data, name, held=held)
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=not formulas)
        with closing(book):
            for page in book.worksheets:
                page.reset_dimensions()  # Some programs record the wrong size.
            yield book
    except InputError:
        raise
    except Exception as error:  # openpyxl has no base class for what a damaged file raises.
        message = f"this is no xlsx workbook ({error}); save it again"
        raise FileError([Problem(name, 1, message)]) from None


def _check_size(data: bytes, name: str, *, held: bool) -> None:
    """openpyxl holds every tag of a row or a text at once, and something of each that it read."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        limits.check_bytes(name, sum(it.file_size for it in archive.infolist()), "save it as CSV")
        for path in filter(_PARSED_PART.search, archive.namelist()):
            items, tags, rows = 0, 0, 0
            with archive.open(path) as part:
                while chunk := part.read(1 << 20):
                    starts = len(re.findall(rb"[<:](?:row|si)\b", chunk))
                    items, tags = items + starts, 0 if starts else tags + chunk.count(b"<")
                    if items > _MAX_ITEMS or tags > _MAX_ITEM_TAGS:
                        cause = f"{name} has too many rows, cells, texts or styles"
                        raise InputError(cause, "save the sheet as CSV")
                    rows += len(_FILLED_ROW_END.findall(chunk)) if held else 0
                    limits.check_shape(name, rows - MAX_TITLE_ROWS)


def _fitting_sheet(
    book: Any, name: str, wanted: ColumnNames, sheet: str | None
) -> tuple[str, NumberedCells]:
    """Returns the sheet's title and its header."""
    titles = [page.title for page in book.worksheets]
    if sheet:
        if not (chosen := [title for title in titles if fold(title) == fold(sheet)]):
            raise InputError(f'{name} has no sheet "{sheet}"', suggest(sheet, titles))
        titles = [sheet] if sheet in chosen else chosen
    heads = {
        title: list(map(_texts, book[title].iter_rows(max_row=MAX_TITLE_ROWS, values_only=True)))
        for title in titles
    }
    fitting = {
        title: header
        for title, head in heads.items()
        if (header := next((it for it in enumerate(head, 1) if wanted.is_header(it[1])), None))
    }
    if not fitting:
        message = wanted.complaint(row for head in heads.values() for row in head)
        raise FileError([Problem(name, 1, message)])
    if len(fitting) > 1:
        fix = "choose one with --sheet, or in a decision's cases.sheet"
        raise InputError(f"{name} has the needed columns in sheets {' and '.join(fitting)}", fix)
    return fitting.popitem()


def _body(page: Any, name: str, header: NumberedCells) -> Iterator[tuple[int, Sequence[Any]]]:
    """Reads only as wide as the header, since openpyxl would pad a row up to any styled cell."""
    first, gap = header[0] + 1, None
    for line, cells in enumerate(page.iter_rows(min_row=first, max_col=len(header[1])), first):
        if line > limits.SHEET_ROWS:
            cause = f"{name} has a row past {limits.SHEET_ROWS:,}, where a sheet ends"
            raise InputError(cause, "save it again, or as CSV")
        # openpyxl gives one and the same object for all the rows that the file leaves out.
        if cells is gap or all(cell is EMPTY_CELL for cell in cells):
            gap = cells
        else:
            yield line, cells


def _texts(values: Sequence[object]) -> list[str]:
    filled = [place for place, value in enumerate(values) if value is not None]
    return list(map(_text, values[: filled[-1] + 1])) if filled else []


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else re.sub(r"\r\n?", "\n", unescape(str(value)))


def _fault(name: str, cell: Any, words: str) -> FileError:
    return FileError([Problem(name, cell.row, f"the cell {cell.coordinate} {words}")])
