"""Splits a CSV or TSV file into rows, one at a time, and finds its separator from its header."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from logitgate.errors import FileError, Problem
from logitgate.files import limits
from logitgate.files.columns import MAX_TITLE_ROWS, ColumnNames, NumberedCells, is_filled
from logitgate.files.text import decode, encoding_of, with_plain_newlines

MAX_ROW_CHARS = 16 << 20
_CHUNK_CHARS = 1 << 20

_Reading = Callable[..., Iterator[NumberedCells]]


class _RowError(Exception):
    """It holds the first line of a row that cannot be split, and the message."""


def has_header(text: str, wanted: ColumnNames) -> bool:
    """Returns whether one of the first rows of the text has all the required headings."""
    heads = _heads(text).values()
    return any(wanted.is_header(cells) for head in heads for _, cells in head)


def delimited_rows(
    data: bytes, name: str, wanted: ColumnNames, encoding: str | None, *, held: bool
) -> Iterator[NumberedCells]:
    """Yields the header and each row below it that is not blank, with their lines."""

    def rows(start: int, delimiter: str, **options: Any) -> Iterator[NumberedCells]:
        lines = islice(_lines(_text(data, encoding)), start - 1, None)
        blanks = 0
        for count, row in enumerate(_split(lines, start, delimiter, **options)):
            if is_filled(row[1]):
                yield row
            elif held and (blanks := blanks + 1) > limits.SHEET_ROWS:
                raise _RowError(row[0], f"over {limits.SHEET_ROWS:,} rows are blank; remove them")
            if held and count > limits.MAX_FILE_ROWS + limits.SHEET_ROWS:
                limits.check_shape(name, count)

    try:
        heads = _heads(with_plain_newlines(_text(data, encoding).read(_CHUNK_CHARS)))
        for delimiter, head in heads.items():
            if start := next((line for line, cells in head if wanted.is_header(cells)), None):
                reading = _one_reading(partial(rows, start, delimiter), delimiter)
                if held:  # Counting is several times as quick as holding.
                    limits.check_shape(name, sum(1 for _ in reading()) - 1)
                yield from reading()
                return
        raise _RowError(1, wanted.complaint(cells for head in heads.values() for _, cells in head))
    except UnicodeDecodeError:
        decode(data, name, encoding, fix=wanted.encoding_fix)  # It names the line.
        raise
    except _RowError as error:
        raise FileError([Problem(name, *error.args)]) from None


def _text(data: bytes, stated: str | None) -> io.TextIOWrapper:
    (mark, encoding), stream = encoding_of(data, stated), io.BytesIO(data)
    stream.seek(len(mark))
    return io.TextIOWrapper(stream, encoding, newline="")


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    rest = ""
    while len(rest) <= MAX_ROW_CHARS and (chunk := text.read(_CHUNK_CHARS)):
        body = (rest := rest + chunk).rstrip("\r")  # A line feed may follow in the next chunk.
        lines, end, last = with_plain_newlines(body).rpartition("\n")
        yield from io.StringIO(lines + end)
        rest = last + rest[len(body) :]
    yield from [rest] if len(rest) > MAX_ROW_CHARS else io.StringIO(with_plain_newlines(rest))


def _heads(text: str) -> dict[str, list[NumberedCells]]:
    """Returns, for each possible separator, the first rows, among which the header must be."""
    return {
        delimiter: list(islice(_split(io.StringIO(text), 1, delimiter), MAX_TITLE_ROWS))
        for delimiter in ",\t;|"
    }


def _one_reading(rows: _Reading, delimiter: str) -> _Reading:
    """Spreadsheets quote their cells, but databases write tabs and bars with no quoting at all."""
    quoted, plain = partial(rows, strict=True), partial(rows, quoting=csv.QUOTE_NONE)
    if delimiter not in "\t|":
        return quoted
    width = len(next(plain())[1])
    ragged = ((line, cells) for line, cells in plain() if len(cells) != width)
    try:
        texts = ((line, "".join(cells)) for line, cells in islice(quoted(), 1, None))
        joined = [(at, at + it.count("\n")) for at, it in texts if delimiter in it or "\n" in it]
    except _RowError:
        if any('"' in "".join(cells) for _, cells in ragged):
            raise
        return plain
    next_ragged = 0.0
    for first, last in joined:
        while next_ragged < first:
            next_ragged = next((line for line, _ in ragged), math.inf)
        if next_ragged > last:
            raise _RowError(
                first,
                "a quote here joins cells or lines, but each line is also a whole row without it; "
                "save the table as CSV or xlsx, which has only one reading",
            )
    return quoted


def _split(
    lines: Iterable[str], first: int, delimiter: str, **options: Any
) -> Iterator[NumberedCells]:
    """Yields each row with the number of its line, counted from `first`."""
    line, chars = first, 0

    def limited() -> Iterator[str]:
        nonlocal chars
        for text in lines:
            if (chars := chars + len(text)) > MAX_ROW_CHARS:
                cause = f"this row is over {MAX_ROW_CHARS >> 20} MiB"
                raise _RowError(line, f"{cause}; shorten it, or close a quote that is left open")
            yield text

    csv.field_size_limit(MAX_ROW_CHARS)
    reader = csv.reader(limited(), delimiter=delimiter, skipinitialspace=True, **options)
    try:
        for cells in reader:
            yield line, cells
            line, chars = first + reader.line_num, 0
    except csv.Error:
        message = "a quote is not closed where its cell ends; double the quotes inside a cell"
        raise _RowError(line, message) from None
