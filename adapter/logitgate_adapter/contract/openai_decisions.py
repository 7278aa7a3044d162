"""Reads OpenAI's Decisions API, and words its replies."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from logitgate_adapter.contract.errors import quoted
from logitgate_adapter.contract.messages import content_of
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

ROUTE = "/v1/decisions"

_TRUTHS = {True: "true", False: "false"}


def parse_openai(document: Json, served: ServedDecisions) -> Asked:
    """Checks a request and turns its questions into rows. It ignores `model` and unknown keys."""
    state, raw = document.get("input"), document.get("questions")
    if not isinstance(state, str | list):
        refuse("input must be a string or a list of messages", "send an object as JSON text")
    if not (isinstance(raw, list) and raw):
        refuse("questions must be a list with at least one question")
    check_request(document, "input", raw)
    questions = [_question(f"questions[{index}]", it) for index, it in enumerate(raw)]
    names = [it.name for it in questions if it.name]
    if repeated := [name for name in names if names.count(name) > 1]:
        refuse(f"two questions are named {quoted(repeated[0])}", "give each its own name")
    return ask(document, state, questions, served, partial(_reply, raw), in_messages=True)


def error_for(path: str, body: Json) -> Json:
    """Words an error for its route. OpenAI's SDK shows only a message that is nested like this."""
    if not path.endswith(ROUTE.removeprefix("/v1")):
        return body
    return body | {"error": {"message": body["error"], "code": body["code"]}}


def _question(place: str, raw: object) -> Question:
    with at_place(place):
        if not isinstance(raw, dict):
            refuse("a question must be an object with a type")
        if not isinstance(name := raw.get("name"), str | None):
            refuse("name must be a string")
        instructions = raw.get("instructions", "")
        typed = partial(
            Question, name=name, place=place, instructions=content_of(instructions) or instructions
        )
        if raw.get("type") == "predicate":
            return typed(kind="noul", criteria=dict.fromkeys(_TRUTHS.values()), boolean=True)
        if raw.get("type") == "score":
            levels = map(_level, _entries(raw, "levels", "label", (str,)))
            return typed(kind="score", criteria={str(n): it for n, it in enumerate(levels)})
        if raw.get("type") != "choice":
            refuse("type must be predicate, choice or score")
        choices = _entries(raw, "choices", "value", (str, bool))
        criteria = {_key(it["value"]): it.get("description") for it in choices}
        if len(criteria) < len(choices):
            refuse("two choices have the same value", "list each once")
        boolean = {it["value"] for it in choices} == _TRUTHS.keys()
        return typed(kind="choice", criteria=criteria, boolean=boolean)


def _entries(question: Json, key: str, required: str, types: tuple[type, ...]) -> list[Json]:
    entries = question.get(key)
    if not isinstance(entries, list) or not all(
        isinstance(it, dict)
        and isinstance(it.get(required), types)
        and isinstance(it.get("description"), str | None)
        for it in entries
    ):
        refuse(f"{key} must be a list of objects, each with a {required} and any description")
    return entries


def _key(value: str | bool) -> str:
    return value if isinstance(value, str) else _TRUTHS[value]


def _level(level: Json) -> str:
    return ": ".join(filter(None, (level["label"], level.get("description"))))


def _reply(
    questions: Sequence[Json], answers: Sequence[Answer], results: Sequence[Mapping[str, Any]]
) -> Json:
    tokens = sum(result["input_tokens"] for result in results)
    cached = sum(result["reused_tokens"] for result in results)
    return {
        "answers": [
            {"name": answer.question.name, **_worded(question, answer), **answer.extra}
            for question, answer in zip(questions, answers, strict=True)
        ],
        "usage": {
            "input_tokens": tokens,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": tokens,
        },
    }


def _worded(question: Json, answer: Answer) -> Json:
    if answer.is_held_back:
        return {"type": "refusal"}
    if question["type"] == "predicate":
        return {"type": "predicate", "probability": answer.shares["true"]}
    if question["type"] == "choice":
        values = {_key(it["value"]): it["value"] for it in question["choices"]}
        picked, entries = (
            {"choice": values[answer.choice]},
            [{"value": it} for it in values.values()],
        )
    else:
        picked = {"score": answer.mean_level}
        entries = [{"value": n, "label": it["label"]} for n, it in enumerate(question["levels"])]
    shares = zip(entries, answer.shares.values(), strict=True)
    return {
        "type": question["type"],
        **picked,
        "confidence": answer.confidence,
        "probabilities": [entry | {"probability": share} for entry, share in shares],
    }
