"""Finds rows in JSON, and their fields by key or by a path such as `messages.1.content`."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from logitgate.errors import FileError, Problem
from logitgate.files.columns import ColumnNames, fold
from logitgate_adapter.contract.errors import Code, RequestError, quoted

_ABSENT = object()
_INDEX = re.compile(r"-?[0-9]{1,9}")
_LISTED_DEPTH, _LISTED_ITEMS = 8, 3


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
    return found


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
