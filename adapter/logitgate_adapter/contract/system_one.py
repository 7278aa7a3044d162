"""Translates TypeSafe's System One API: its questions into rows, and results into its answers."""

import json
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NoReturn

from logitgate_adapter.contract.errors import Code, RequestError, quoted
from logitgate_adapter.contract.wire import (
    MAX_OPTIONS,
    MAX_ROWS,
    Request,
    Row,
    State,
    TypedQuestion,
    check_content,
    parse_deadline,
    parse_row,
)

ROUTE = "/v1/systemone"
MODELS_ROUTE = "/v1/models"
TEXT_ONLY = "this server reads text only; leave out images, sound and box questions"
_WITHOUT_INSTRUCTIONS = {
    "noul": "Which option holds?",
    "choice": "Which option fits best?",
    "score": "Which level fits best?",
}

_KEYS = ("assets", "audio", "audios", "files", "image", "image_data", "images", "video", "videos")
_PARTS = ("image_url", "input_audio", "input_file", "input_image", "input_video", "video_url")
"""The types of such parts in OpenAI's messages."""
_DATA_ADDRESS = re.compile(r"\s*data:(image|audio|video|application)/[\w.+-]+;base64,", re.I)


@dataclass(frozen=True, kw_only=True)
class SystemOneRequest:
    """A parsed System One request, which is a set of questions about one state."""

    request: Request
    """The rows to score: one for each question that has more than one possible answer."""
    questions: Mapping[str, Mapping[str, Any]]

    def reply(self, results: Sequence[Mapping[str, Any]], model: str) -> dict[str, Any]:
        scored = {result["id"]: result["probabilities"] for result in results}
        return {
            "model": model,
            "answers": {
                name: _answer(question, scored.get(name, [1.0]))
                for name, question in self.questions.items()
            },
            "usage": {
                "input_tokens": sum(result["input_tokens"] for result in results),
                "output_tokens": 0,
            },
        }


def parse_system_one(document: dict[str, Any]) -> SystemOneRequest:
    """Checks a System One request and turns its questions into rows.

    It ignores `model`, since a server has only one, and unknown keys, which the SDK may add.
    """
    state, questions = document.get("state"), document.get("questions")
    if has_media_key(document):
        _refuse(TEXT_ONLY)
    if not isinstance(state, str | dict | list):
        _refuse("state must be a string, object, or array")
    if not (isinstance(questions, dict) and questions):
        _refuse("questions must be an object with at least one question")
    if len(questions) > MAX_ROWS:
        raise RequestError(Code.TOO_MANY_ROWS, f"questions supports at most {MAX_ROWS} items")
    check_content("questions", questions)
    check_content("state", state)
    if holds_media([state, questions]) or any(
        has_media_key(it) for it in questions.values() if isinstance(it, dict)
    ):
        _refuse(TEXT_ONLY)
    rows = []
    for name, question in questions.items():
        try:
            rows.append(_row(name, state, question))
        except RequestError as error:
            cause = f"questions[{quoted(name)}]: {error.cause}"
            raise RequestError(Code.INVALID_QUESTION, cause, error.fix) from None
    request = Request(
        rows=tuple(filter(None, rows)), grouped=True, deadline_ms=parse_deadline(document)
    )
    return SystemOneRequest(request=request, questions=questions)


def model_list(name: str) -> dict[str, Any]:
    """Lists the one model. It is dated today, as the SDK needs a date and a release has none."""
    today = datetime.now(UTC).date().isoformat()
    return {"models": [{"name": name, "description": "Served by logitgate", "release_date": today}]}


def reply_headers() -> dict[str, str]:
    return {"x-typesafe-request-id": uuid.uuid4().hex}


def choice_confidence(probabilities: Sequence[float]) -> float:
    """Measures how far the best option is from an all-way tie, not its chance of being right."""
    even = 1 / len(probabilities)
    return 1.0 if even == 1 else max(0.0, (max(probabilities) - even) / (1 - even))


def score_confidence(probabilities: Sequence[float]) -> float:
    """Measures how tightly the levels gather at the likeliest one, compared with an even spread."""
    count, mode = len(probabilities), probabilities.index(max(probabilities))
    spread = sum(share * abs(level - mode) for level, share in enumerate(probabilities))
    even = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return 1.0 if count == 1 else max(0.0, 1 - spread / even)


def _row(name: str, state: State, question: object) -> Row | None:
    """Returns a question's row, or None if the question has only one possible answer.

    The wording is the one that JevBench uses for SemIf, so that published figures carry over.
    """
    if not isinstance(question, dict):
        _refuse("a question must be an object with a type")
    criteria = _criteria(question)
    texts = {key: _text(value) for key, value in criteria.items()}
    if question["type"] == "noul":
        if not (any(texts.values()) or question.get("instructions")):
            _refuse("a noul needs instructions or a criterion")
        texts = {key: text or f"The proposition is {key}." for key, text in texts.items()}
    instructions = _text(question.get("instructions")) or _WITHOUT_INSTRUCTIONS[question["type"]]
    if not 1 <= len(texts) <= MAX_OPTIONS:
        _refuse(f"criteria must hold 1 to {MAX_OPTIONS} entries, not {len(texts)}")
    if len(texts) == 1:
        return None
    options = [{"id": key, "description": f"{key}: {text or key}"} for key, text in texts.items()]
    # A row's state may not be empty, so an empty one is passed as its JSON: "", {} or [].
    shown = state or json.dumps(state)
    row = parse_row({"id": name, "state": shown, "question": instructions, "options": options})
    asked = question.get("instructions", "")
    typed = TypedQuestion(kind=question["type"], state=state, instructions=asked, criteria=criteria)
    return replace(row, typed=typed)


def _criteria(question: Mapping[str, Any]) -> dict[str, object]:
    match question.get("type"), question.get("criteria"):
        case "choice", dict(criteria):
            return criteria
        case "score", list(levels):
            return {str(level): value for level, value in enumerate(levels)}
        case "noul", dict() | None as criteria if (criteria or {}).keys() <= {"true", "false"}:
            return {key: (criteria or {}).get(key) for key in ("true", "false")}
        case "choice", _:
            fault = "a choice's criteria must be an object of names and descriptions"
        case "score", _:
            fault = "a score's criteria must be a list of descriptions, lowest level first"
        case "noul", _:
            fault = "a noul's criteria may only have the keys true and false"
        case kind, _:
            fault = TEXT_ONLY if kind == "box" else "type must be noul, choice or score"
    raise RequestError(Code.INVALID_QUESTION, fault)


def _text(content: object) -> str:
    if isinstance(content, dict | list):
        return json.dumps(content, ensure_ascii=False)
    if not isinstance(content, str | None):
        _refuse("instructions and descriptions must be strings, objects, arrays or null")
    return content or ""


def _answer(question: Mapping[str, Any], shares: Sequence[float]) -> dict[str, Any]:
    if question["type"] == "noul":
        return {"type": "noul", "noul": shares[0]}
    probabilities = dict(zip(_criteria(question), shares, strict=True))
    if question["type"] == "choice":
        return {
            "type": "choice",
            "choice": max(probabilities, key=probabilities.__getitem__),
            "confidence": choice_confidence(shares),
            "probabilities": probabilities,
        }
    return {
        "type": "score",
        "score": sum(level * share for level, share in enumerate(shares)),
        "confidence": score_confidence(shares),
        "legend": dict(zip(probabilities, question["criteria"], strict=True)),
        "probabilities": probabilities,
    }


def _refuse(message: str) -> NoReturn:
    raise RequestError(Code.INVALID_QUESTION, message) from None


def has_media_key(holder: dict[str, object]) -> bool:
    return any(holder.get(key) for key in _KEYS)


def holds_media(value: object) -> bool:
    """Looks through a state or a question, whose depth has been checked, for a message's parts.

    A model of text would answer without the pictures or the sound.
    """
    if isinstance(value, str):
        return bool(_DATA_ADDRESS.match(value))
    if isinstance(value, list):
        return any(map(holds_media, value))
    if not isinstance(value, dict):
        return False
    return _is_part(value) or any(map(holds_media, value.values()))


def _is_part(value: dict[str, object]) -> bool:
    """Words such as "image" and "file" are common in states, so each API's form is matched."""
    match value:
        case {"source": {"type": "base64" | "url" | "file"}, "type": "image" | "document"}:
            return True
        case {"type": "file", "file": {"file_data": _} | {"file_id": _}}:
            return True
        case {"type": "image" | "audio" | "video"} if value.keys() & {"data", "url", "image"}:
            return True
        case {"role": _, "images": [_, *_]} | {"inline_data": dict()} | {"inlineData": dict()}:
            return True
    return value.get("type") in _PARTS
