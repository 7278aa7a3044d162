"""Reads TypeSafe's System One API, and words its replies."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from logitgate_adapter.contract.attachments import TEXT_ONLY
from logitgate_adapter.contract.errors import Code, RequestError, quoted
from logitgate_adapter.contract.questions import (
    Answer,
    Asked,
    Json,
    Question,
    ask,
    at_place,
    check_request,
    refuse,
)
from logitgate_adapter.contract.served import ServedDecisions

ROUTE = "/v1/systemone"
MODELS_ROUTE = "/v1/models"

_PYDANTIC_ROUTE_QUESTION = "Which of these does this call for?"
_PYDANTIC_BARE_OUTPUT = "response"
_REFUSAL = (
    "this answer is not automated, and Pydantic AI would take any value as sure; "
    "make the field an optional Literal to get None instead"
)


def parse_system_one(document: Json, served: ServedDecisions) -> Asked:
    """Checks a System One request and turns its questions into rows.

    It ignores `model`, since a server has only one, and unknown keys, which the SDK may add.
    """
    state, questions = document.get("state"), document.get("questions")
    if not isinstance(state, str | dict | list):
        refuse("state must be a string, object, or array")
    if not (isinstance(questions, dict) and questions):
        refuse("questions must be an object with at least one question")
    check_request(document, "state", [*questions.values()])
    return ask(document, state, [_question(*it) for it in questions.items()], served, _reply)


def model_list(name: str) -> Json:
    """Lists the one model. It is dated today, as the SDK needs a date and a release has none."""
    today = datetime.now(UTC).date().isoformat()
    return {"models": [{"name": name, "description": "Served by logitgate", "release_date": today}]}


def reply_headers() -> dict[str, str]:
    """The request's id, under the names that TypeSafe's SDK and OpenAI's read."""
    return dict.fromkeys(("x-typesafe-request-id", "x-request-id"), uuid.uuid4().hex)


def _question(name: str, raw: object) -> Question:
    with at_place(place := f"questions[{quoted(name)}]"):
        if not name:
            refuse("a question's name must not be empty")
        if not isinstance(raw, dict):
            refuse("a question must be an object with a type")
        return Question(
            name=name,
            place=place,
            criteria=_criteria(raw),
            kind=raw["type"],
            instructions=raw.get("instructions", ""),
            boolean=raw["type"] == "noul",
        )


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


def _reply(answers: Sequence[Answer], results: Sequence[Mapping[str, Any]]) -> Json:
    tokens = sum(result["input_tokens"] for result in results)
    return {
        "answers": {it.question.name: _worded(it) | it.extra for it in answers},
        "usage": {"input_tokens": tokens, "output_tokens": 0},
    }


def _worded(answer: Answer) -> Json:
    question = answer.question
    if answer.is_held_back and not answer.is_none and _is_pydantics(question):
        return {"type": "refusal", "refusal": _REFUSAL}
    if question.kind == "noul":
        return {"type": "noul", "noul": answer.shares["true"]}
    spread = {"confidence": answer.confidence, "probabilities": answer.shares}
    if question.kind == "choice":
        return {"type": "choice", "choice": answer.choice, **spread}
    return {"type": "score", "score": answer.mean_level, "legend": question.criteria, **spread}


def _is_pydantics(question: Question) -> bool:
    """Pydantic AI fills a field whatever the confidence, but raises at an answer of another type.

    It is known by the way it words a question, since SageMaker does not pass on a user agent.
    """
    if isinstance(question.instructions, dict):
        return bool(question.instructions.keys() & {"field", "premise", "background", "goal"})
    worded_so = question.instructions in (question.name, _PYDANTIC_ROUTE_QUESTION)
    return worded_so or question.name == _PYDANTIC_BARE_OUTPUT
