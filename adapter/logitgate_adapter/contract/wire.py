"""Reads request bodies, in the AWS sample's format, into checked rows."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NoReturn

from logitgate_adapter.contract.errors import Code, RequestError, quoted

LETTERS = "ABCDEFGHIJKLMNOP"
"""The letters of up to 16 options. Those of more options depend on the model's vocabulary."""
MAX_OPTIONS = 255
MAX_BODY_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_ID_CHARS = 256
MAX_ROWS = 64

State = str | dict[str, Any] | list[Any]


class Layout(StrEnum):
    """What comes first in the prompt, and can therefore be reused from one row to the next."""

    STATE_FIRST = "state-first"
    QUESTION_FIRST = "question-first"


@dataclass(frozen=True)
class Option:
    id: str
    description: str

    @property
    def own_words(self) -> str | None:
        """The description without the id, for a prompt that writes the id before it anyway."""
        return self.description.removeprefix(f"{self.id}: ") or None


@dataclass(frozen=True, kw_only=True)
class TypedQuestion:
    """A System One question as its caller sent it, which a decision model words in its own way."""

    kind: str
    """One of choice, score and noul."""
    state: State
    instructions: object
    criteria: Mapping[str, object]
    """Each option's description by its id, in the order of the row's options."""


@dataclass(frozen=True, kw_only=True)
class Row:
    """One state with its question and options."""

    id: str
    state: State
    question: str
    options: tuple[Option, ...]
    layout: Layout = Layout.STATE_FIRST
    typed: TypedQuestion | None = None


@dataclass(frozen=True, kw_only=True)
class NamedRow:
    """A row that takes its question, options and layout from a named decision in the release."""

    id: str
    state: State
    name: str
    known_options: frozenset[str] | None = None
    synthetic: bool = False
    """Whether it is a test's row, which neither the traffic guard nor an audit counts."""
    skip_model: bool = True
    """Whether its words may answer it alone. Only a test's row can say no."""


@dataclass(frozen=True, kw_only=True)
class Request:
    rows: tuple[Row | NamedRow, ...]
    grouped: bool
    """True for a body with `decisions`, which gets `results` and `timing` even for one row."""
    deadline_ms: float | None = None
    features: bool = False
    """True for a body with `features`, whose rows get the model's features and no answer."""


def parse_request(body: bytes) -> Request:
    return read_request(parse_document(body))


def parse_document(body: bytes) -> dict[str, Any]:
    check_body_size(len(body))
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        message = f"Request body is not UTF-8 at byte {error.start}"
        raise RequestError(Code.INVALID_TEXT, message) from None
    document = parse_json(text)
    if not isinstance(document, dict):
        _bad_request("Request body must be a JSON object")
    return document


def read_request(document: dict[str, Any]) -> Request:
    if unknown := sorted(document.keys() - {"decision", "decisions", "features", "deadline_ms"}):
        cause = f"Unsupported request fields: [{', '.join(map(quoted, unknown[:3]))}]"
        fix = 'put the row in {"decision": ...}' if "state" in unknown else None
        raise RequestError(Code.INVALID_REQUEST, cause, fix)
    if "features" in document:
        if document.keys() & {"decision", "decisions"}:
            _bad_request("A request for features must contain no decision or decisions")
        asked = _parse_rows(document["features"], "features", _parse_feature_row)
        return Request(
            rows=asked, grouped=True, deadline_ms=parse_deadline(document), features=True
        )
    if ("decision" in document) == ("decisions" in document):
        _bad_request("Request must contain exactly one of decision or decisions")
    deadline_ms = parse_deadline(document)
    if "decisions" in document:
        rows = _parse_rows(document["decisions"], "decisions", parse_any_row)
    elif isinstance(document["decision"], dict):
        rows = (parse_any_row(document["decision"]),)
    else:
        _bad_request("Request must contain one decision object")
    return Request(rows=rows, grouped="decisions" in document, deadline_ms=deadline_ms)


def parse_deadline(document: dict[str, Any]) -> float | None:
    deadline_ms = document.get("deadline_ms")
    if deadline_ms is not None and not (type(deadline_ms) in (int, float) and deadline_ms > 0):
        _bad_request("deadline_ms must be a positive number of milliseconds")
    return deadline_ms


def check_body_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        cause = f"Request body exceeds {MAX_BODY_BYTES} bytes"
        raise RequestError(Code.BODY_TOO_LARGE, cause, "send fewer or shorter rows")


def parse_json(text: str, *, allow_nan: bool = False) -> Any:
    """Parses strict JSON, refusing NaN, infinity and repeated keys, on which parsers disagree."""
    number = None if allow_nan else _finite
    try:
        return json.loads(
            text, object_pairs_hook=_unique_keys, parse_constant=number, parse_float=number
        )
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise RequestError(Code.INVALID_JSON, f"Invalid JSON: {error}") from error


def is_named(raw: object) -> bool:
    """Returns whether a row names a decision.

    In a row with a question or options, `name` is just an extra key, which SemIf ignores.
    """
    return isinstance(raw, dict) and "name" in raw and not raw.keys() & {"question", "options"}


def parse_any_row(raw: Any) -> Row | NamedRow:
    return _parse_named_row(raw) if is_named(raw) else parse_row(raw)


def parse_row(raw: object) -> Row:
    """Applies SemIf's checks, in its order and with its messages. Extra keys are ignored."""
    if not isinstance(raw, dict):
        _bad_row("A decision must be a JSON object with id, state, question and options")
    if missing := sorted({"id", "state", "question", "options"} - raw.keys()):
        _bad_row(f"Row is missing fields: {missing}")
    if not all(isinstance(raw[key], str) and raw[key] for key in ("id", "question")):
        _bad_row("id and question must be nonempty strings")
    _check_state(raw["state"])
    options = _parse_options(raw["options"])
    if any(len(name) > MAX_ID_CHARS for name in (raw["id"], *(option.id for option in options))):
        _bad_row(f"Row and option ids must have at most {MAX_ID_CHARS} characters")
    layout = raw.get("layout", Layout.STATE_FIRST)
    if layout not in list(Layout):
        _bad_row(f"layout must be {' or '.join(Layout)}")
    for field in ("id", "state", "question", "options"):
        check_content(field, raw[field])
    return Row(
        id=raw["id"],
        state=raw["state"],
        question=raw["question"],
        options=options,
        layout=Layout(layout),
    )


def _parse_named_row(raw: dict[str, Any]) -> NamedRow:
    if missing := sorted({"id", "state"} - raw.keys()):
        _bad_row(f"Row is missing fields: {missing}")
    if not all(isinstance(raw[k], str) and 0 < len(raw[k]) <= MAX_ID_CHARS for k in ("id", "name")):
        _bad_row(f"id and name must be strings of 1 to {MAX_ID_CHARS} characters")
    _check_state(raw["state"])
    if "layout" in raw:
        raise RequestError(
            Code.INVALID_ROW, "a named decision has its own layout", "leave layout out"
        )
    known = raw.get("known_options")
    if known is not None and not (isinstance(known, list) and all(type(k) is str for k in known)):
        _bad_row("known_options must be a list of option ids")
    if not isinstance(synthetic := raw.get("synthetic", False), bool):
        _bad_row("synthetic must be true or false")
    if not isinstance(skip_model := raw.get("skip_model", True), bool):
        _bad_row("skip_model must be true or false")
    if not (skip_model or synthetic):
        cause = "the certificate does not cover a row with skip_model: false"
        raise RequestError(Code.INVALID_ROW, cause, "leave it out, except in a synthetic row")
    for field in ("id", "state", "name"):
        check_content(field, raw[field])
    return NamedRow(
        id=raw["id"],
        state=raw["state"],
        name=raw["name"],
        known_options=None if known is None else frozenset(known),
        synthetic=synthetic,
        skip_model=skip_model,
    )


def _parse_feature_row(raw: dict[str, Any]) -> Row:
    """Reads a row whose features are wanted. An embedding model needs only its id and state."""
    if raw.keys() & {"question", "options"}:
        return parse_row(raw)
    bare = _parse_named_row({**raw, "name": "features"})
    return Row(id=bare.id, state=bare.state, question="", options=())


def _check_state(state: object) -> None:
    if not (isinstance(state, str | dict | list) and state):
        _bad_row("state must be a nonempty string, object, or array")


def _parse_rows(
    raw: object, key: str, parse: Callable[[dict[str, Any]], Row | NamedRow]
) -> tuple[Row | NamedRow, ...]:
    if not (isinstance(raw, list) and raw):
        _bad_request(f"Request must contain a nonempty {key} list")
    if len(raw) > MAX_ROWS:
        raise RequestError(Code.TOO_MANY_ROWS, f"{key} supports at most {MAX_ROWS} items")
    if not all(isinstance(item, dict) for item in raw):
        _bad_request(f"{key} must contain only decision objects")
    rows: dict[str, Row | NamedRow] = {}
    for index, item in enumerate(raw):
        try:
            row = parse(item)
        except RequestError as error:
            cause = f"{key}[{index}]: {error.cause}"
            raise RequestError(error.code, cause, error.fix) from None
        if rows.setdefault(row.id, row) is not row:
            _bad_request(f"Decision IDs must be unique: {quoted(row.id)} is used twice")
    return tuple(rows.values())


def _parse_options(raw: object) -> tuple[Option, ...]:
    if not (isinstance(raw, list) and 2 <= len(raw) <= MAX_OPTIONS):
        _bad_row(f"options must contain 2-{MAX_OPTIONS} entries")
    options: dict[str, Option] = {}
    for item in raw:
        if not isinstance(item, dict) or not all(
            isinstance(item.get(key), str) for key in ("id", "description")
        ):
            _bad_row("Each option needs string id and description fields")
        if item["id"] in options:
            _bad_row(f"Option IDs must be unique: {quoted(item['id'])} is used twice")
        options[item["id"]] = Option(item["id"], item["description"])
    return tuple(options.values())


def check_content(field: str, value: object, depth: int = 0) -> None:
    """Raises if the value nests too deeply or holds text that cannot be encoded as UTF-8."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            cause = f"{field} holds half of a surrogate pair"
            raise RequestError(
                Code.INVALID_TEXT, cause, "was the text cut mid-character?"
            ) from None
    elif isinstance(value, dict | list):
        if depth == MAX_DEPTH:
            raise _too_deep()
        for child in [*value, *value.values()] if isinstance(value, dict) else value:
            check_content(field, child, depth + 1)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {quoted(key)} appears twice in one object")
        members[key] = value
    return members


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError(f"{quoted(literal)} is not a finite number")
    return number


def _too_deep() -> RequestError:
    return RequestError(Code.INVALID_JSON, f"JSON nests deeper than {MAX_DEPTH} levels")


def _bad_request(message: str) -> NoReturn:
    raise RequestError(Code.INVALID_REQUEST, message)


def _bad_row(message: str) -> NoReturn:
    raise RequestError(Code.INVALID_ROW, message)


def as_json_data(row: object) -> Any:
    """Returns a row after a round trip through JSON, which makes tuples lists and keys text."""
    try:
        return json.loads(json.dumps(row, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(Code.INVALID_JSON, f"the row is not JSON data: {error}") from None
