"""Reads rows from a stream of JSON values, holding little more than one value at a time."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from logitgate.errors import FileError, Problem
from logitgate.files.limits import MAX_FILE_BYTES, check_json
from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.wire import parse_json

MAX_VALUE_CHARS = MAX_FILE_BYTES
_CHUNK_CHARS = 1 << 16
# Concatenated files can have a byte order mark at each join, so it counts as space.
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_UNDECODED = re.compile("[\udc80-\udcff]")
_OPENS_LINES = re.compile(r"\[|.*[\[{]\s*\n")
_BETWEEN = re.compile(r"[\s,:]*")
_FIX = "write one JSON object per line"
_EXTENT = json.JSONDecoder()

RowsKey = Callable[[dict[str, Any], int, bool], str | None]
"""Given an object, its line and whether it spans lines, it names any key that holds rows."""


def json_texts(
    file: TextIO, name: str, rows_key: RowsKey | None = None
) -> Iterator[tuple[int, str | RequestError]]:
    """Yields the text of each JSON value with the number of the line on which it starts.

    A list yields its items. So does the member of an object that `rows_key` names. A broken line
    is yielded as a `RequestError`, and reading goes on. A broken value that spans lines raises
    `FileError`, because the start of the next value cannot be found.
    """
    text, end, line, by_line = "", 0, 1, False
    while True:
        found = _NOT_SPACE.search(text, end)
        start = found.start() if found else len(text)
        line += text.count("\n", end, start)
        if not found:
            if not (text := _more(file, _CHUNK_CHARS)):
                return
            end = 0
            _check_size(text, name, line)
            continue
        try:
            value, end = _EXTENT.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            fault, offset = getattr(error, "msg", "too deep or too long"), getattr(error, "pos", 0)
            if offset == len(text) and (more := _more(file, len(text) - start)):
                text, end = text[start:] + more, 0
                _check_size(text, name, line)
                continue
            value = RequestError(Code.INVALID_JSON, f"this is not JSON ({fault})", _FIX)
            if not by_line and _OPENS_LINES.match(text, start):
                line += text.count("\n", start, offset)
                raise FileError([Problem(name, line, str(value))]) from None
            end = text.find("\n", start) + 1 or len(text)
            yield line, value
        else:
            by_line = text.find("\n", start, end) < 0
            key = rows_key(value, line, not by_line) if rows_key and type(value) is dict else None
            del value  # Its rows are parsed again one by one, so that a fault spoils only its own.
            at, counted = line, start
            for first, last in _row_spans(text, start, end, key):
                at, counted = at + text.count("\n", counted, first), first
                yield at, text[first:last]
        line += text.count("\n", start, end)


def _row_spans(text: str, start: int, end: int, key: str | None) -> Iterator[tuple[int, int]]:
    """Yields where each row of a valid value starts and ends."""
    if key is not None:
        parts = _part_spans(text, start)
        for (first, last), member in zip(parts, parts, strict=True):
            if json.loads(text[first:last]) == key:
                yield from _row_spans(text, *member, None)
    elif text[start] == "[":
        yield from _part_spans(text, start)
    else:
        yield start, end


def _part_spans(text: str, start: int) -> Iterator[tuple[int, int]]:
    """Yields the span of each item of a list, or of each key and each value of an object."""
    end = start + 1
    while (gap := _BETWEEN.match(text, end)) and text[start := gap.end()] not in "]}":
        end = _EXTENT.raw_decode(text, start)[1]
        yield start, end


def _more(file: TextIO, chars: int) -> str:
    """Reads about `chars` characters and finishes the line, so that no string or number is cut."""
    return file.read(min(chars, MAX_VALUE_CHARS)) + file.readline(MAX_VALUE_CHARS + 1)


def _check_size(text: str, name: str, line: int) -> None:
    if len(text) > MAX_VALUE_CHARS:
        message = f"this value is over {MAX_VALUE_CHARS >> 20} MiB; {_FIX}"
        raise FileError([Problem(name, line, message)])
    check_json(f"the value at {name}:{line}", text, _FIX)


def json_value(text: str, encoding_fix: str) -> Any:
    """Parses one of `json_texts`, or returns its fault as a `RequestError`."""
    if _UNDECODED.search(text):
        return RequestError(Code.INVALID_TEXT, "this is not UTF-8", encoding_fix)
    try:
        return parse_json(text, allow_nan=True)
    except RequestError as error:
        return error
