"""The fields of a state that is made of several columns, such as a subject and a body."""

import json
from collections.abc import Sequence
from typing import Any

from logitgate_adapter.contract.errors import Code, RequestError, quoted
from logitgate_adapter.contract.prompts import state_text
from logitgate_adapter.contract.wire import State

Fields = Sequence[str] | None
"""The keys that every state of a decision has. With none it is a text, and with None anything."""

_SHOWN = 8


def check_fields(state: State, fields: Fields) -> None:
    """Refuses a state of another shape, on which a confident answer would be a guess."""
    if fields is None or (isinstance(state, str) and not fields):
        return
    if fields and isinstance(state, dict) and state.keys() == set(fields):
        return
    cause = f"this decision takes {_shape(fields)}, and the state is "
    cause += (
        "a list" if isinstance(state, list) else _shape([*state] if type(state) is dict else ())
    )
    fix = 'send all of its fields, with "" for an empty one' if fields else "send the text alone"
    raise RequestError(Code.WRONG_FIELDS, cause, fix)


def in_fields(state: State, fields: Sequence[str]) -> dict[str, Any]:
    """Returns the state as a table's row would give it: in the fields' order, and as text."""
    check_fields(state, fields)
    assert isinstance(state, dict)
    return {field: _as_text(state[field]) for field in fields}


def is_blank(state: object) -> bool:
    values = state.values() if isinstance(state, dict) else [state]
    return all(it is None or (isinstance(it, str) and not it.strip()) for it in values)


def shaped(state: State, fields: Fields) -> State:
    """Makes a sample state fit a decision."""
    if fields is None:
        return state
    text = state_text(state)
    return dict.fromkeys(fields, "") | {fields[0]: text} if fields else text


def readable_text(state: State) -> str:
    """Returns a state for a person to read. Fields that all hold text get a line each."""
    if isinstance(state, dict) and all(isinstance(it, str) for it in state.values()):
        return "\n".join(state.values())
    return state_text(state)


def _as_text(value: object) -> object:
    if isinstance(value, dict | list):
        return value
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    return "" if value is None else str(value).strip()


def _shape(fields: Sequence[str]) -> str:
    names = ", ".join(map(quoted, fields[:_SHOWN])) + ", ..." * (len(fields) > _SHOWN)
    return f"an object with the fields {names}" if fields else "one text"
