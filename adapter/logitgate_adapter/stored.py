"""Turns a record into the JSON data that is stored, and from which its id is hashed."""

from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any


def stored_form(value: Any) -> Any:
    """Returns a dataclass as JSON data, without the fields that still have their default.

    A new optional field therefore changes no file and no id until someone sets it. A class names in
    `ALWAYS_STORED` the optional fields that were released as part of its stored form. That list
    never grows, and a default never changes.
    """
    if isinstance(value, list | tuple):
        return [stored_form(item) for item in value]
    if not is_dataclass(value):
        return value
    named = getattr(value, "ALWAYS_STORED", ())
    return {
        field.name: stored_form(getattr(value, field.name))
        for field in fields(value)
        if field.name in named or getattr(value, field.name) != _default(field)
    }


def _default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()
