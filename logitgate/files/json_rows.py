"""Reads rows from a stream of JSON values, one at a time, and finds their fields by path."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, TextIO

from logitgate.errors import FileError, Problem
from logitgate.files.columns import ColumnNames, fold
from logitgate.files.limits import MAX_FILE_BYTES, check_json
from logitgate_adapter.contract.errors import Code, RequestError, quoted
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

_ABSENT = object()
_INDEX = re.compile(r"-?[0-9]{1,9}")
_LISTED_DEPTH, _LISTED_ITEMS = 8, 3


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


def with_fields(item: dict[str, Any], wanted: ColumnNames) -> dict[str, Any] | RequestError:
    """Returns the object with each wanted field under that field's name, beside its other keys."""
    try:
        found = _fields(item, wanted)
    except RequestError as error:
        return error
    # The keys keep their order, since results files hold a hash of the row.
    kept = (key for key in item if key in found or key not in wanted.names)
    return {sys.intern(key): item[key] for key in kept} | found


def _fields(item: dict[str, Any], wanted: ColumnNames) -> dict[str, Any]:
    """Returns the wanted fields that an object has. NaN, as pandas writes a blank, becomes None."""
    found = {}
    for field, names in wanted.names.items():
        for name in names:
            if (value := _at(item, name)) is not _ABSENT:
                found[field] = None if isinstance(value, float) and math.isnan(value) else value
                break
    return wanted.joined(found)


def value_at(item: dict[str, Any], path: str) -> Any:
    """Returns the value at a path, or None if the object has no single one there."""
    if type(value := item.get(path)) in (str, int):
        return value
    with suppress(RequestError):
        return _fields(item, ColumnNames({path: [path]}, ())).get(path)
    return None


def paths_in(value: Any, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields the paths of a value's fields, for a message. Of a list, it shows the first items."""
    if isinstance(value, list) and any(isinstance(it, dict) for it in value[:1]):
        value = {str(index): item for index, item in enumerate(value[:_LISTED_ITEMS])}
    if not isinstance(value, dict) or len(above) == _LISTED_DEPTH:
        yield ".".join(above)
        return
    for key, item in value.items():
        yield from paths_in(item, (*above, key))


def _at(item: dict[str, Any], path: str) -> Any:
    """A key that has dots in it wins over the path that it could be."""
    if (key := _key(tuple(item), path)) is not None:
        return item[key]
    value: Any = item
    for step in re.sub(r"\[(-?\d+)]", r".\1", path).split("."):
        if isinstance(value, dict) and (key := _key(tuple(value), step)) is not None:
            value = value[key]
        elif isinstance(value, list) and _INDEX.fullmatch(step):
            if not -len(value) <= int(step) < len(value):
                return _ABSENT
            value = value[int(step)]
        else:
            return _ABSENT
    return value


@lru_cache(1024)
def _key(keys: tuple[str, ...], name: str) -> str | None:
    if name in keys:
        return name
    alike = [key for key in keys if key.casefold() == name.casefold()]
    alike = alike or [key for key in keys if fold(key) == fold(name)]
    if alike[1:]:
        cause = f"{quoted(name)} could be the key {' or '.join(map(quoted, alike[:2]))}"
        raise RequestError(Code.INVALID_ROW, cause, "name that column in its exact spelling")
    return alike[0] if alike else None


class PageFinder:
    """Finds the key under which an object holds the rows, as a page from a web API does.

    The file's first object settles it, so that no later row is taken apart for lacking a field.
    """

    def __init__(self, name: str, wanted: ColumnNames) -> None:
        self._name, self._wanted = name, wanted
        self._keys: list[str] | None = None
        self._doubt: Problem | None = None

    def __call__(self, item: dict[str, Any], line: int, spans_lines: bool) -> str | None:
        self._doubt = None
        if self._keys is None:
            self._keys = self._lists(item, spans_lines)
            if self._keys and self._is_row(item):
                cause = f"this could be one row, or hold the rows in {self._keys[0]}"
                fix = "save that list alone, or put this object between [ and ]"
                self._keys, self._doubt = [], Problem(self._name, line, f"{cause}; {fix}")
        if self._keys[1:]:
            message = f"the rows could be in {' or '.join(self._keys)}; save one of those lists"
        elif self._keys and self._is_row(item):
            message = f"this is a row, but the file began with rows in {self._keys[0]}; split it"
        else:
            requests = [] if "state" in item or self._is_row(item) else ["decisions", "decision"]
            keys = (*self._keys, *requests)
            return next((key for key in keys if isinstance(item.get(key), list | dict)), None)
        raise FileError([Problem(self._name, line, message)])

    def check_whole(self) -> None:
        """Raises if the file had only one object, which is a row and also holds rows."""
        if self._doubt:
            raise FileError([self._doubt])

    def _lists(self, item: dict[str, Any], spans_lines: bool) -> list[str]:
        """An object on several lines is a page, so its one list is chosen even if no row fits."""
        lists = {
            key: value
            for key, value in item.items()
            if isinstance(value, list) and value and all(isinstance(it, dict) for it in value)
        }
        fitting = [key for key, rows in lists.items() if any(map(self._is_row, rows))]
        if "decisions" in lists:
            return []
        is_page = spans_lines and len(lists) == 1 and "options" not in lists
        return fitting or (list(lists) if is_page and not self._has(item) else [])

    def _is_row(self, item: dict[str, Any]) -> bool:
        return self._has(item) == set(self._wanted.required)

    def _has(self, item: dict[str, Any]) -> set[str]:
        found = with_fields(item, self._wanted)
        return found.keys() & self._wanted.required if isinstance(found, dict) else set()
