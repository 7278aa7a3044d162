"""Reads and checks what a decision model's GGUF says of its prompt, labels and temperatures.

The wordings are the texts of `native-v1`, so they never change. Each is checked against the
template in a model's file.

It needs no llama.cpp, so `logitgate pin` refuses the same files that the server would.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from logitgate_adapter.contract.errors import StartupError, quoted
from logitgate_adapter.contract.prompts import NATIVE_PROMPT, Content, state_text
from logitgate_adapter.contract.wire import Row, TypedQuestion
from logitgate_adapter.prompts.chat_template import Frame, render

TEMPLATE_KEY = "tokenizer.chat_template.systemone"
_BUCKETS = {"2": 2, "3_5": 5, "6_10": 10, "11": math.inf}
"""The name under which a file keeps a temperature for up to so many options."""
_BIAS_KEY = re.compile(r"(?P<levels>\d{1,3})\.(?P<level>\d{1,3})")


@dataclass(frozen=True, kw_only=True)
class DecisionType:
    write: Callable[[TypedQuestion, Sequence[str]], Content]
    """Writes a question, given each option's label."""
    lists_labels: bool = False
    """Whether the file lists its labels. If not, they are A to Z and then AA to ZZ."""
    false_first: bool = False
    """Whether a noul gives the first label to false."""
    cleans_text: bool = False
    """Whether the model reads composed Unicode (NFC), with special tokens' brackets escaped."""
    writes_json: bool = False
    """Whether the file's template is given objects and arrays, and not their text."""
    has_vocabulary: bool = True
    """Whether tokens other than the labels have logits. If not, letter mass means nothing."""


def typed_question(row: Row) -> TypedQuestion:
    """Returns a System One question as it was asked, and any other row as a choice."""
    return row.typed or TypedQuestion(
        kind="choice",
        state=row.state,
        instructions=row.question,
        criteria={option.id: option.own_words for option in row.options},
    )


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _h2o_lightning(question: TypedQuestion, labels: Sequence[str]) -> Content:
    def describe(key: str, description: object) -> str:
        if question.kind == "noul" and description in (None, ""):
            return "the statement holds" if key == "true" else "it does not"
        return key if question.kind == "choice" and description is None else _text(description)

    state, asked = question.state, question.instructions
    if not isinstance(state, str):
        state = json.dumps(state, ensure_ascii=False, separators=(",", ":"))
    asked = asked.lstrip() if isinstance(asked, str) else json.dumps(asked, indent=1)
    lines = [
        f"{label.strip()}) {key}: {describe(key, description)}"
        for label, (key, description) in zip(labels, question.criteria.items(), strict=True)
    ]
    rest = "\n".join([f" {asked or 'Answer the question below.'}", "options:", *lines])
    return Content("record:", f" {state}\nquestion:", rest.rstrip())


def _pplx_decider(question: TypedQuestion, labels: Sequence[str]) -> Content:
    def describe(key: str, description: object) -> str:
        if question.kind == "choice":
            return key if description is None else f"{key}: {_text(description)}"
        if question.kind == "noul" and not description:
            return "Yes / true" if key == "true" else "No / false"
        return _text(description)

    lines = [
        f"{label}: {describe(key, description)}"
        for label, (key, description) in zip(labels, question.criteria.items(), strict=True)
    ]
    asked = _text(question.instructions or "Choose the best matching option.")
    rest = "\n".join([f":\n{asked}\n\nOptions:", *lines])
    return Content("State:\n", f"{state_text(question.state)}\n\nQuestion", rest)


DECISION_TYPES = {
    "h2o-lightning": DecisionType(write=_h2o_lightning, lists_labels=True, cleans_text=True),
    "pplx-decider": DecisionType(
        write=_pplx_decider, false_first=True, writes_json=True, has_vocabulary=False
    ),
}


@dataclass(frozen=True, kw_only=True)
class DecisionCard:
    """How one file wants to be asked and read."""

    type: DecisionType
    frame: Frame
    labels: tuple[str, ...]
    """The labels that the file lists, if its type has such a list."""
    temperatures: Mapping[str, float]
    biases: Mapping[tuple[int, int], float]
    """What is added to the logit of a score's level, by the number of levels and the level."""

    def temperature(self, question: TypedQuestion) -> float:
        bucket = next(name for name, most in _BUCKETS.items() if len(question.criteria) <= most)
        general = self.temperatures.get(question.kind, 1.0)
        return self.temperatures.get(f"{question.kind}.{bucket}", general)

    def bias(self, question: TypedQuestion) -> tuple[float, ...]:
        levels = len(question.criteria) if question.kind == "score" else 0
        return tuple(self.biases.get((levels, level), 0.0) for level in range(levels))


def read_card(metadata: Mapping[str, Any]) -> DecisionCard | None:
    """Returns the card of a decision model, or None for a file that has no decision type."""
    architecture = metadata.get("general.architecture")
    own = _under(metadata, f"{architecture}.decision.")
    if "type" not in own:
        return None
    name = str(own["type"])
    if not (kind := DECISION_TYPES.get(name)):
        raise StartupError(
            f"this is a decision model of the type {quoted(name)}, which logitgate cannot serve",
            f"use one of the type {' or '.join(DECISION_TYPES)}, or a chat model",
        )
    if not metadata.get(f"{architecture}.attention.causal", True):
        raise StartupError(
            f"this {name} model reads in both directions, which logitgate cannot serve",
            "use a causal version of it",
        )
    labels = own.get("labels") if kind.lists_labels else ()
    if kind.lists_labels and not _are_labels(labels):
        _damaged(name, "does not list two or more distinct labels")
    temperatures = _under(own, "temperature.")
    for key, value in temperatures.items():
        if not (_is_number(value) and value > 0):
            _damaged(name, f"has {value!r} as its temperature {key}")
    return DecisionCard(
        type=kind,
        frame=_checked_frame(name, metadata.get(TEMPLATE_KEY)),
        labels=tuple(labels or ()),
        temperatures=temperatures,
        biases=dict(_biases(name, _under(own, "score_bias."))),
    )


def other_prompt_warning(name: str) -> str:
    """Returns the warning for a model of this decision type whose prompt is not `native-v1`."""
    fix = f"use prompt {NATIVE_PROMPT}" if name in DECISION_TYPES else "use another model"
    return f"this decision model of the type {quoted(name)} was trained on its own prompt; {fix}"


def _under(keys: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): keys[key] for key in keys if key.startswith(prefix)}


def _are_labels(labels: object) -> bool:
    if not (isinstance(labels, list | tuple) and all(isinstance(it, str) for it in labels)):
        return False
    return 2 <= len(set(labels)) == len(labels)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _biases(name: str, keys: Mapping[str, Any]) -> Iterator[tuple[tuple[int, int], float]]:
    for key, value in keys.items():
        if not ((place := _BIAS_KEY.fullmatch(key)) and _is_number(value)):
            _damaged(name, f"has {value!r} as its score bias {key}")
        yield (int(place["levels"]), int(place["level"])), value


def _checked_frame(name: str, template: object) -> Frame:
    """Returns the text that the template puts around the user's turn, such as the system message.

    Callers' text never passes through Jinja. The template renders sample questions only, and each
    must come out as the same frame around the very text that we write for it.
    """
    if not (isinstance(template, str) and template):
        _damaged(name, "has no template for its prompt")
    kind, frames = DECISION_TYPES[name], set()
    for question in _samples(structured=kind.writes_json):
        labels = [f" {it}" if kind.lists_labels else it for it in "ABC"[: len(question.criteria)]]
        try:
            theirs = render(template, **_variables(question, labels))
        except StartupError as error:
            _damaged(name, f"has a template that fails: {error.cause}")
        frames.add(tuple(theirs.split(kind.write(question, labels).text)))
    [frame, *others] = frames
    if others or len(frame) != 2:
        raise StartupError(
            f"this file's prompt is not the one that logitgate knows for the type {name}",
            "use a newer logitgate, or an earlier revision of the model",
        )
    return Frame(*frame)


def _samples(*, structured: bool) -> Iterator[TypedQuestion]:
    """Yields questions that between them take every branch of the prompts."""
    state, asked = 'Zoë wrote "a < b".\n', "Is it so?"
    criteria: list[tuple[str, dict[str, object]]] = [
        ("choice", {"first": "One & only", "second": None, "third": ""}),
        ("score", {"0": "Low", "1": "High"}),
        ("noul", {"true": None, "false": None}),
        ("noul", {"true": "It is", "false": "It is not"}),
    ]
    for kind, options in criteria:
        for instructions in (asked, ""):
            yield TypedQuestion(kind=kind, state=state, instructions=instructions, criteria=options)
    if structured:
        value = {"z": [1, None], "a": state}
        levels = {"0": value, "1": None}
        yield TypedQuestion(kind="score", state=value, instructions=value, criteria=levels)


def _variables(question: TypedQuestion, labels: Sequence[str]) -> dict[str, Any]:
    """Returns what llama.cpp's server would give the template."""
    options = [
        {"label": label, "key": key, "description": description}
        for label, (key, description) in zip(labels, question.criteria.items(), strict=True)
    ]
    asked = {"type": question.kind, "state": question.state, "instructions": question.instructions}
    return {**asked, "id": "sample", "options": options, "images": []}


def _damaged(name: str, fault: str) -> NoReturn:
    raise StartupError(
        f"this {name} model {fault}", "get the publisher's file, or convert it with llama.cpp"
    ) from None
