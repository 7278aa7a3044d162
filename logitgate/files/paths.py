"""Finds a field in a JSON object by its key, or by a path such as `messages.1.content`."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from logitgate.files.columns import ColumnNames, fold
from logitgate_adapter.errors import Code, RequestError, quoted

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
