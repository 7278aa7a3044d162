"""Reads rows from a stream of JSON values, holding little more than one value at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from logitgate.errors import FileError, Problem
from logitgate_adapter.errors import Code, RequestError
from logitgate_adapter.wire import parse_json

MAX_VALUE_CHARS = 256 << 20
_CHUNK_CHARS = 1 << 16
# Concatenated files can have a byte order mark at each join, so it counts as space.
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_UNDECODED = re.compile("[\udc80-\udcff]")
_OPENS_LINES = re.compile(r"\[|.*[\[{]\s*\n")
_FIX = "write one JSON object per line"


def json_values(
    file: TextIO, name: str, *, unwrap_requests: bool = False
) -> Iterator[tuple[int, Any]]:
    """Yields each JSON value with the number of the line on which it starts.

    A list yields its items, and with `unwrap_requests` a request body yields its rows. A broken
    line is yielded as a `RequestError`, and reading goes on. A broken value that spans lines raises
    `FileError`, because the start of the next value cannot be found.
    """
    extent = json.JSONDecoder()
    text, end, line, by_line = "", 0, 1, False
    while True:
        found = _NOT_SPACE.search(text, end)
        start = found.start() if found else len(text)
        line += text.count("\n", end, start)
        if not found:
            if not (text := _more(file, _CHUNK_CHARS)):
                return
            end = 0
            continue
        try:
            lenient, end = extent.raw_decode(text, start)
            value, by_line = _parse(text[start:end]), text.find("\n", start, end) < 0
        except (ValueError, RecursionError) as error:
            fault, offset = getattr(error, "msg", "too deep or too long"), getattr(error, "pos", 0)
            if len(text) - start > MAX_VALUE_CHARS:
                message = f"this value is over {MAX_VALUE_CHARS >> 20} MiB; {_FIX}"
                raise FileError([Problem(name, line, message)]) from None
            if offset == len(text) and (more := _more(file, len(text) - start)):
                text, end = text[start:] + more, 0
                continue
            value = RequestError(Code.INVALID_JSON, f"this is not JSON ({fault})", _FIX)
            if not by_line and _OPENS_LINES.match(text, start):
                line += text.count("\n", start, offset)
                raise FileError([Problem(name, line, str(value))]) from None
            end = text.find("\n", start) + 1 or len(text)
        else:
            if isinstance(value, RequestError) and len(_items(lenient, unwrap_requests)) > 1:
                raise FileError([Problem(name, line, f"in the list that starts here: {value}")])
        yield from ((line, row) for row in _items(value, unwrap_requests))
        line += text.count("\n", start, end)


def _items(value: Any, unwrap_requests: bool) -> list[Any]:
    if unwrap_requests and isinstance(value, dict) and "state" not in value:
        value = value.get("decisions", value.get("decision", value))
    return value if isinstance(value, list) else [value]


def _more(file: TextIO, chars: int) -> str:
    """Reads about `chars` characters and finishes the line, so that no string or number is cut."""
    return file.read(min(chars, MAX_VALUE_CHARS)) + file.readline(MAX_VALUE_CHARS + 1)


def _parse(text: str) -> Any:
    if _UNDECODED.search(text):
        return RequestError(Code.INVALID_TEXT, "this is not UTF-8", "save the file as UTF-8")
    try:
        return parse_json(text)
    except RequestError as error:
        return error
