"""What System One and OpenAI's API share: typed questions about one state, as rows and answers."""

import hashlib
import json
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from logitgate_adapter.contract.attachments import TEXT_ONLY, has_attachment_key, holds_attachment
from logitgate_adapter.contract.decisions import Action
from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.messages import is_conversation, structured, unwrapped
from logitgate_adapter.contract.served import Match, ServedDecisions
from logitgate_adapter.contract.wire import (
    MAX_ID_CHARS,
    MAX_OPTIONS,
    MAX_ROWS,
    NamedRow,
    Request,
    Row,
    State,
    TypedQuestion,
    check_content,
    parse_any_row,
    parse_deadline,
    parse_row,
)

Json = dict[str, Any]

OWN_KEY = "logitgate"
"""The key of what a request or an answer holds beyond its API."""
_VERDICT = ("id", "name", "choice", "action", "reason", "confidence", "calibrated", "spot_check")
_MADE_ID = re.compile(r"(q-[0-9a-f]{16})-[0-9a-f]{16}")
_WITHOUT_INSTRUCTIONS = {
    "noul": "Which option holds?",
    "choice": "Which option fits best?",
    "score": "Which level fits best?",
}


@dataclass(frozen=True, kw_only=True)
class Question:
    """A question of either API, in System One's terms."""

    name: str | None
    place: str
    """Where it is in the request, for a message."""
    kind: str
    """One of choice, score and noul."""
    instructions: object
    criteria: Mapping[str, object]
    """Each option's description by its key. A boolean's keys are "true" and "false"."""
    boolean: bool = False


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The answer to a question, before an API words it."""

    question: Question
    choice: str
    shares: Mapping[str, float]
    """The probability of each of the question's keys, in its order."""
    verdict: Json | None = None
    """What a named decision made of the row."""
    is_none: bool = False
    """Whether the choice is the question's own key for no answer."""

    @property
    def is_held_back(self) -> bool:
        return self.verdict is not None and self.verdict["action"] != Action.AUTOMATE

    @property
    def mean_level(self) -> float:
        return sum(level * share for level, share in enumerate(self.shares.values()))

    @property
    def confidence(self) -> float:
        if self.verdict:
            return float(not self.is_held_back)
        measure = score_confidence if self.question.kind == "score" else choice_confidence
        return measure([*self.shares.values()])

    @property
    def extra(self) -> Json:
        return {OWN_KEY: self.verdict} if self.verdict else {}


@dataclass(frozen=True)
class _Plan:
    question: Question
    row: int | None
    """The index of its row. A question with one possible answer has none."""
    match: Match | None = None


Wording = Callable[[Sequence[Answer], Sequence[Mapping[str, Any]]], Json]
"""Words a reply from the answers, and from the results for their counts of tokens."""


@dataclass(frozen=True)
class Asked:
    """A parsed request of either API."""

    request: Request
    plans: Sequence[_Plan]
    wording: Wording

    def reply(self, results: Sequence[Mapping[str, Any]], model: str) -> Json:
        """`results` are those of the request's rows, in their order."""
        answers = [_answer(plan, results) for plan in self.plans]
        return {"model": model, **self.wording(answers, results)}


def check_request(document: Json, state_key: str, questions: Sequence[object]) -> None:
    """Applies the limits of every request, and refuses attachments."""
    if len(questions) > MAX_ROWS:
        raise RequestError(Code.TOO_MANY_ROWS, f"questions supports at most {MAX_ROWS} items")
    check_content("questions", document["questions"])
    check_content(state_key, state := document[state_key])
    holders = [document, *(it for it in questions if isinstance(it, dict))]
    if any(map(has_attachment_key, holders)) or holds_attachment(
        [state, unwrapped(state), *questions]
    ):
        refuse(TEXT_ONLY)


def ask(
    document: Json,
    state: State,
    questions: Sequence[Question],
    served: ServedDecisions,
    wording: Wording,
    *,
    in_messages: bool = False,
) -> Asked:
    """Makes the rows. Questions that mean the same decision share one, so that it counts once.

    A question of the caller's own sees the state as it was sent, unless that is `in_messages`.
    """
    own_state = unwrapped(state) if in_messages else state
    rows: list[Row | NamedRow] = []
    plans, row_of, settings = [], dict[str, int](), _own_settings(document)
    for question in questions:
        with at_place(question.place):
            if match := _match(question, served):
                if match.decision not in row_of:
                    row_of[match.decision] = len(rows)
                    rows.append(_named_row(match, state, settings))
                plans.append(_Plan(question, row_of[match.decision], match))
            elif row := _row(question, own_state):
                plans.append(_Plan(question, len(rows)))
                rows.append(row)
            else:
                plans.append(_Plan(question, None))
    request = Request(rows=tuple(rows), grouped=True, deadline_ms=parse_deadline(document))
    return Asked(request, plans, wording)


@contextmanager
def at_place(place: str) -> Iterator[None]:
    """Says of any refusal which question caused it."""
    try:
        yield
    except RequestError as error:
        raise RequestError(Code.INVALID_QUESTION, f"{place}: {error.cause}", error.fix) from None


def refuse(cause: str, fix: str | None = None) -> NoReturn:
    raise RequestError(Code.INVALID_QUESTION, cause, fix) from None


def shared_part(id: str) -> str:
    """Returns the part of a row's id that an endpoint and its shadow agree on."""
    return made[1] if (made := _MADE_ID.fullmatch(id)) else id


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


def _own_settings(document: Json) -> Json:
    if OWN_KEY not in document:
        return {}
    settings = document[OWN_KEY]
    if not (isinstance(settings, dict) and settings.keys() <= {"id", "synthetic"}):
        refuse(f"{OWN_KEY} must be an object, with no keys but id and synthetic")
    with at_place(OWN_KEY):
        parse_any_row({"id": OWN_KEY, "name": OWN_KEY, "state": OWN_KEY, **settings})
    return settings


def _match(question: Question, served: ServedDecisions) -> Match | None:
    if not question.name:
        return None
    if len(question.name) > MAX_ID_CHARS:
        refuse(f"a question's name must have at most {MAX_ID_CHARS} characters")
    keys = {} if question.kind == "score" else question.criteria
    return served.match(question.name, keys, boolean=question.boolean)


def _named_row(match: Match, state: State, settings: Json) -> Row | NamedRow:
    def has_the_fields(it: State) -> bool:
        return isinstance(it, dict) and it.keys() == set(match.fields or ())

    if not has_the_fields(state):
        state = unwrapped(state, as_text=match.fields is not None)
        state = structured(state) if match.fields else state
    if not has_the_fields(state) and is_conversation(state):
        refuse(
            f"{match.decision} judges one state, and this is a conversation",
            "send only the text or the fields to judge, with no system prompt, history or tools",
        )
    digest = hashlib.sha256(json.dumps([match.decision, state]).encode()).hexdigest()
    made_id = f"q-{digest[:16]}-{secrets.token_hex(8)}"
    return parse_any_row({"id": made_id, **settings, "name": match.decision, "state": state})


def _row(question: Question, state: State) -> Row | None:
    """Returns a question's row, or None if the question has only one possible answer.

    The wording is the one that JevBench uses for SemIf, so that published figures carry over.
    """
    texts = {key: _text(value) for key, value in question.criteria.items()}
    if question.kind == "noul":
        if not (any(texts.values()) or question.instructions):
            refuse("a yes-or-no question needs instructions or a criterion")
        texts = {key: text or f"The proposition is {key}." for key, text in texts.items()}
    instructions = _text(question.instructions) or _WITHOUT_INSTRUCTIONS[question.kind]
    if not 1 <= len(texts) <= MAX_OPTIONS:
        refuse(f"its options or levels must hold 1 to {MAX_OPTIONS} entries, not {len(texts)}")
    if len(texts) == 1:
        return None
    options = [{"id": key, "description": f"{key}: {text or key}"} for key, text in texts.items()]
    # A row's state may not be empty, so an empty one is passed as its JSON: "", {} or [].
    shown, id = state or json.dumps(state), question.name or question.place
    row = parse_row({"id": id, "state": shown, "question": instructions, "options": options})
    typed = TypedQuestion(
        kind=question.kind,
        state=state,
        instructions=question.instructions,
        criteria=question.criteria,
    )
    return replace(row, typed=typed)


def _text(content: object) -> str:
    if isinstance(content, dict | list):
        return json.dumps(content, ensure_ascii=False)
    if not isinstance(content, str | None):
        refuse("instructions and descriptions must be strings, objects, arrays or null")
    return content or ""


def _answer(plan: _Plan, results: Sequence[Mapping[str, Any]]) -> Answer:
    result = {"probabilities": [1.0]} if plan.row is None else results[plan.row]
    if plan.match:
        return _decided(plan.question, plan.match, result)
    shares = dict(zip(plan.question.criteria, result["probabilities"], strict=True))
    return Answer(question=plan.question, choice=max(shares, key=shares.__getitem__), shares=shares)


def _decided(question: Question, match: Match, result: Mapping[str, Any]) -> Answer:
    """Gives an automated choice all of the probability, and shares it evenly otherwise.

    A framework's own cut-off on confidence then agrees with the certified threshold.
    """
    verdict, keys = {key: result[key] for key in _VERDICT}, question.criteria
    if result["action"] == Action.AUTOMATE:
        choice = match.keys[result["choice"]]
        shares = {key: float(key == choice) for key in keys}
        return Answer(question=question, choice=choice, shares=shares, verdict=verdict)
    logits = dict(zip(result["option_ids"], result["option_logits"], strict=True))
    return Answer(
        question=question,
        choice=match.none or match.keys[max(match.keys, key=logits.__getitem__)],
        shares=dict.fromkeys(keys, 1 / len(keys)),
        verdict=verdict,
        is_none=bool(match.none),
    )
