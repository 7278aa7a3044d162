import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitgate_adapter.contract.errors import RequestError
from logitgate_adapter.contract.wire import MAX_BODY_BYTES, MAX_DEPTH, MAX_ROWS, parse_request
from tests.support.rows import row


def body(**document):
    return json.dumps(document).encode()


def with_state(literal):
    return body(decision=row(state="STATE")).replace(b'"STATE"', literal)


def options(*ids):
    return [{"id": name, "description": ""} for name in ids]


def nested(depth):
    return b"[" * depth + b"1" + b"]" * depth


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"id": ""}, "id and question must be nonempty strings"),
        ({"question": 7}, "id and question must be nonempty strings"),
        ({"state": {}}, "state must be a nonempty string, object, or array"),
        ({"state": 7}, "state must be a nonempty string, object, or array"),
        ({"options": []}, "options must contain 2-255 entries"),
        ({"options": options("a")}, "options must contain 2-255 entries"),
        ({"options": options(*map(str, range(256)))}, "options must contain 2-255 entries"),
        ({"options": ["a", "b"]}, "Each option needs string id and description fields"),
        ({"options": options("a", True)}, "Each option needs string id and description fields"),
        ({"options": options("a", "b", "a")}, "Option IDs must be unique: 'a' is used twice"),
        ({"id": "x" * 257}, "Row and option ids must have at most 256 characters"),
        ({"layout": ["sideways"]}, "layout must be state-first or question-first"),
    ],
)
def test_a_bad_row_gets_semifs_message(changes, message):
    with pytest.raises(RequestError) as refusal:
        parse_request(body(decision=row(**changes)))
    assert refusal.value.body() == {"error": message, "code": "invalid_row", "retryable": False}


BAD_BODIES = {
    "empty": (b"", "invalid_json", "Expecting value"),
    "list": (b"[]", "invalid_request", "Request body must be a JSON object"),
    "neither": (b"{}", "invalid_request", "exactly one of decision or decisions"),
    "both": (body(decision=row(), decisions=[]), "invalid_request", "exactly one of"),
    "extra": (body(decision=row(), x=1), "invalid_request", "Unsupported request fields: ['x']"),
    "missing": (body(decision={"id": "1", "question": "?"}), "invalid_row", "['options', 'state']"),
    "no-rows": (body(decisions=[]), "invalid_request", "nonempty decisions list"),
    "second-row": (body(decisions=[row(), {}]), "invalid_row", "decisions[1]: Row is missing"),
    "no-object": (body(decision=[]), "invalid_request", "must contain one decision object"),
    "no-objects": (body(decisions=[row(), 7]), "invalid_request", "only decision objects"),
    "same-id": (body(decisions=[row(), row()]), "invalid_request", "Decision IDs must be unique"),
    "rows": (body(decisions=[row()] * (MAX_ROWS + 1)), "too_many_rows", "at most 64"),
    "deadline": (body(decision=row(), deadline_ms=True), "invalid_request", "deadline_ms must"),
    "bytes": (b" " * (MAX_BODY_BYTES + 1), "body_too_large", "exceeds 1048576 bytes"),
    "nan": (with_state(b"[NaN]"), "invalid_json", "not a finite number"),
    "infinity": (with_state(b"[-Infinity]"), "invalid_json", "not a finite number"),
    "overflow": (with_state(b"[1e999]"), "invalid_json", "not a finite number"),
    "digits": (with_state(b"[" + b"9" * 5000 + b"]"), "invalid_json", "digits"),
    "deep": (with_state(nested(MAX_DEPTH + 1)), "invalid_json", "deeper than 32"),
    "abyss": (b"[" * 100_000, "invalid_json", "deeper than 32"),
    "key-twice": (with_state(b'{"a": 1, "a": 2}'), "invalid_json", "'a' appears twice"),
    "cut-utf-8": (with_state(b'"\xe6\xad"'), "invalid_text", "not UTF-8 at byte"),
    "half-emoji": (with_state(rb'"\ud83d"'), "invalid_text", "state holds half"),
    "half-in-key": (with_state(rb'[{"\ud83d": 1}]'), "invalid_text", "state holds half"),
    "half-in-id": (body(decision=row(id="\ud83d")), "invalid_text", "id holds half"),
    "half-in-field": (body(**{"\ud83d" * 999: 1}), "invalid_request", "Unsupported"),
}


@pytest.mark.parametrize(("data", "code", "message"), BAD_BODIES.values(), ids=BAD_BODIES)
def test_a_bad_body_gets_a_short_reply_with_a_stable_code(data, code, message):
    with pytest.raises(RequestError) as refusal:
        parse_request(data)
    assert (refusal.value.code, refusal.value.status in (400, 413)) == (code, True)
    assert message in str(refusal.value)
    assert len(json.dumps(refusal.value.body(), ensure_ascii=False).encode()) < 2048


def test_what_semif_allows_is_accepted():
    assert parse_request(with_state(rb'"\ud83d\ude00"')).rows[0].state == "😀"
    assert parse_request(b"\xef\xbb\xbf" + with_state(nested(MAX_DEPTH))).rows
    request = parse_request(body(decisions=[row(label="ignored", options=options("", "b"))]))
    assert request.grouped and [option.id for option in request.rows[0].options] == ["", "b"]


TEXT = st.text(st.characters(exclude_categories=()), max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@st.composite
def damaged_bodies(draw):
    changes = draw(st.dictionaries(st.sampled_from([*row(), "layout"]), JSON, max_size=2))
    extra = draw(st.dictionaries(st.sampled_from(["deadline_ms", "decisions"]), JSON, max_size=1))
    data = body(decision=row(**changes), **extra)
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.just(b"") | st.binary(max_size=3)) + data[start:]


@settings(max_examples=600)
@given(damaged_bodies())
def test_any_body_gives_sound_rows_or_a_refusal_that_encodes(data):
    try:
        rows = parse_request(data).rows
    except RequestError as error:
        assert error.status in (400, 413) and json.dumps(error.body(), ensure_ascii=False).encode()
    else:
        texts = [[item.id, item.state, item.question] for item in rows]
        assert json.dumps(texts, ensure_ascii=False, allow_nan=False).encode()
