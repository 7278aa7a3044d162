"""Takes a state out of the messages and content blocks in which a framework wraps it."""

from contextlib import suppress
from typing import Any

from logitgate_adapter.contract.errors import RequestError
from logitgate_adapter.contract.wire import State, check_content, parse_json

_HISTORY_KEYS = {"history", "done", "text", "state"}
"""The keys of Pydantic AI's state once a run has a system prompt, earlier turns or tool calls."""
_BLOCK_KEYS = {"text", "cachePoint", "toolUse", "toolResult", "guardContent", "reasoningContent"}
_PART_TYPES = ("text", "input_text", "input_json")


def unwrapped(state: State, *, as_text: bool = False) -> State:
    """Returns the text or the JSON in one user's message, or in its blocks. Others pass unchanged.

    LangChain sends an object as JSON text in a message, so such text is read as JSON, unless it is
    wanted `as_text`.
    """
    match state:
        case {"role": "user", "content": content} | [{"role": "user", "content": content}]:
            if isinstance(state, dict) and state.keys() - {"role", "content", "type"}:
                return state
            inner = content if isinstance(content, str) else content_of(content)
            if inner is None:
                return state
            return inner if as_text else structured(inner)
    return state if (inner := content_of(state)) is None else inner


def content_of(parts: object) -> State | None:
    """Returns the paragraphs in a list of text parts, or the data in a lone JSON part."""
    match parts:
        case [{"type": "input_json", "data": dict() | list() as data}]:
            return data
        case list():
            texts = [_text(it) for it in parts if not (isinstance(it, dict) and "cachePoint" in it)]
            if texts and None not in texts:
                return "\n\n".join(filter(None, texts))
    return None


def structured(state: State) -> State:
    """Returns the object or array of which a text is the JSON, and any other state unchanged."""
    if isinstance(state, str) and state.lstrip().startswith(("{", "[{")):
        with suppress(RequestError):
            data: State = parse_json(state)
            check_content("state", data)
            return data
    return state


def is_conversation(state: State) -> bool:
    """Returns whether a state holds messages, blocks or turns, beside what is to be judged."""
    if isinstance(state, list):
        return any(_is_message(it) or _is_block(it) for it in state)
    if isinstance(state, str):
        return False
    if state.keys() <= _HISTORY_KEYS and state.keys() & {"history", "done"}:
        return True
    inner = [it for value in state.values() for it in (value if type(value) is list else [value])]
    return any(map(_is_message, [state, *inner]))


def _text(part: object) -> str | None:
    match part:
        case {"type": "text" | "input_text", "text": str(text)}:
            return text
        case {"text": str(text), **others} if not others:
            return text
    return None


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"role", "content"}


def _is_block(value: Any) -> bool:
    if not (isinstance(value, dict) and value):
        return False
    return value.keys() <= _BLOCK_KEYS or value.get("type") in _PART_TYPES or "call_id" in value
