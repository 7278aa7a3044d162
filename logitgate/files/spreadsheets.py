"""Writes text for spreadsheet programs, so that none of it can run there as a formula."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

MAX_CELL_CHARS = 32_000
"""Longer cells are cut to this length, because Excel's limit is 32,767."""

# Where the list separator is a semicolon, a spreadsheet starts a new cell at each one.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_LIKE_ESCAPE = re.compile(r"_(?=x[0-9a-fA-F]{4}_)")


def csv_line(cells: Iterable[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(inert, cells))
    return line.getvalue().encode(errors="backslashreplace")


def inert(cell: object) -> str:
    """Formats a cell as one line, with a quote before anything that a spreadsheet would run."""
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
    return "" if cell is None else _FORMULA.sub(r"\1'", _CONTROL.sub(" ", text))[:MAX_CELL_CHARS]


def put_text(cell: Any, text: str) -> None:
    """Fills a cell of openpyxl's with text, which stays text even after someone edits it."""
    shown = _LIKE_ESCAPE.sub("_x005F_", _NOT_XML.sub(" ", text.replace("\r\n", "\n")))
    cell.value, cell.number_format = shown[:MAX_CELL_CHARS] or None, "@"
    if text:
        cell.data_type, cell.quotePrefix = "s", True
