"""Renders a GGUF's chat template once, so that callers' text never passes through Jinja."""

import functools
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from typing import NamedTuple, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from logitgate_adapter.contract.errors import StartupError
from logitgate_adapter.contract.prompts import DEFAULT_PROMPT, REPAIRED_PROMPT, PromptVersion

ANSWER, THOUGHT = "LogitgateAnswer", "LogitgateThought"
Message = dict[str, str]
Continuation = Callable[[list[Message]], str | None]
"""Returns what a template writes after the user's message for these turns, or None if it fails."""

_MARKS = {
    r"<(?=\w)([\w|:]*(?:think|thought|reasoning)[\w|:]*)>": r"</\1>",
    r"<\|START_THINKING\|>": "<|END_THINKING|>",
    r"<\|begin_of_thought\|>": "<|end_of_thought|>",
    r"<\|inner_prefix\|>": "<|inner_suffix|>",
    r"<\|channel>thought": "<channel|>",
    r"\[THINK\]": "[/THINK]",
    r"◁think▷": "◁/think▷",
}
"""The marks that open a thought, each with the one that closes it."""
_OTHER_OPENING = re.compile(
    r"(<\|((begin|start)_\w*)?(think|thought|reason)\w*\|>|analysis<\|message\|>)\s*$", re.I
)
_FINAL_RESPONSE = "[BEGIN FINAL RESPONSE]"
"""Apriel's system message tells it to think aloud, and to write this before its answer."""
_TOOL_CALL_ORDER = "Write 'Action:' followed by"
"""Command R's template for tools gives this order after the user's message."""

# The marker looks like a real message, so that a template that escapes or rewrites one is caught.
_MARKER = '{"logitgate": "<user & message>"}'
# Some templates print today's date. Scores must not depend on the day.
_TODAY = date(2026, 1, 1)
_TRAINING_TAGS = re.compile(r"\{%-?\s*(end)?generation\s*-?%\}")


class NoAnswerError(Exception):
    """No answer can start after this template. The message says why."""


class _Thought(NamedTuple):
    start: int
    closing: str
    is_open: bool


def up_to_answer(before: str, after: str, continuation: Continuation) -> str:
    """Extends `after`, the template's text after the user's message, to where the answer starts."""
    if _TOOL_CALL_ORDER in after:
        raise NoAnswerError("it tells the model to answer with a tool call")
    lead = _lead(continuation)
    if lead.startswith(after) and not _only_last_turn_thinks(after, lead, continuation):
        after = lead
    elif closing := _shown_closing(after, continuation):
        after += closing
    if thought := _last_thought(after):
        if thought.is_open:
            after = _closed(after, thought)
        after += _answer_mark(after, thought, lead)
    if _FINAL_RESPONSE in before and _FINAL_RESPONSE not in after:
        after += f"{_FINAL_RESPONSE}\n"
    if _OTHER_OPENING.search(after):
        raise NoAnswerError("it opens a thought, and does not show how one ends")
    return after


def ends_in_thought(after: str) -> bool:
    return bool((thought := _last_thought(after)) and thought.is_open)


def _lead(continuation: Continuation, *later: Message) -> str:
    """Returns the text between the user's message and a given answer, or nothing."""
    for thought in ({}, {"reasoning_content": ""}):  # Some templates insist on a thought.
        text = continuation([{"role": "assistant", "content": ANSWER, **thought}, *later])
        if text and ANSWER in text:
            return text.partition(ANSWER)[0]
    return ""


def _only_last_turn_thinks(after: str, lead: str, continuation: Continuation) -> bool:
    """Recognizes a template made for training, which gives the last turn an empty thought.

    Models that never think, such as Qwen3's Instruct ones, inherit it from their siblings.
    """
    thought = _last_thought(lead)
    if not thought or thought.start < len(after):
        return False
    return _lead(continuation, {"role": "user", "content": "And now?"}) == after


def _shown_closing(after: str, continuation: Continuation) -> str:
    """Returns what the template writes from a thought to the answer, if `after` opens a thought."""
    thought = dict.fromkeys(("reasoning_content", "thinking"), THOUGHT)
    text = continuation([{"role": "assistant", "content": ANSWER, **thought}]) or ""
    opening, _, rest = text.partition(THOUGHT)
    closing, found, _ = rest.partition(ANSWER)
    return closing if found and opening.rstrip() == after.rstrip() else ""


def _last_thought(text: str) -> _Thought | None:
    thoughts = [
        _Thought(found.start(), closing, closing not in text[found.end() :])
        for opening, form in _MARKS.items()
        for found in re.finditer(opening, text)
        if (closing := found.expand(form))
    ]
    return max(thoughts, default=None)


def _closed(after: str, thought: _Thought) -> str:
    if thought.closing == "</think>":  # This is how DeepSeek R1 and its many heirs skip a thought.
        return f"{after.rstrip()}\n\n</think>\n\n"
    return after + thought.closing


def _answer_mark(after: str, thought: _Thought, lead: str) -> str:
    """Returns the mark that opens an answer, if the template has one and `after` lacks it."""
    header = after[: thought.start]
    mark = lead[len(header) :] if lead.startswith(header) else ""
    is_new = mark.strip() and thought.closing not in mark and not _last_thought(mark)
    return mark if is_new and after.rstrip().endswith(thought.closing) else ""


@dataclass(frozen=True)
class Frame:
    """The text around the user's message."""

    before: str = ""
    after: str = ""
    gap: str = ""
    """A space that starts the answer. Tokenizers join it to the letter, so it is not in `after`."""
    warning: str | None = field(default=None, compare=False)
    """Why the scores from this frame are in doubt, and then the fix."""

    def around(self, message: str) -> str:
        return self.before + message + self.after


def frame_for(
    version: PromptVersion,
    template: str,
    *,
    bos: str,
    eos: str,
    adds_space: Callable[[str], bool] = lambda _: False,
) -> Frame:
    """Returns the frame that a prompt version has with a model's chat template.

    `adds_space` says whether the tokenizer itself puts a space before a letter after some text.
    """
    if version.system is None:
        return Frame()
    if not template:
        raise StartupError("the model has no chat template", "use prompt plain-v1")
    chat = _Chat(template, version.system, bos, eos)
    try:
        repaired = chat.repaired()
    except StartupError as error:
        if version.repairs:
            raise
        return replace(chat.frame(), warning=f"the scores will mean little, as {error}")
    if repaired.gap and adds_space(repaired.after):
        repaired = replace(repaired, gap="")
    if version.repairs:
        return repaired
    try:
        frame = chat.frame()
    except StartupError as error:
        raise StartupError(error.cause, f"use prompt {REPAIRED_PROMPT}") from None
    return replace(frame, warning=_fault(frame, repaired, version.system))


def _fault(frame: Frame, repaired: Frame, instruction: str) -> str | None:
    faults = []
    if instruction not in frame.around(""):
        faults.append("loses the instruction")
    if (frame.after, frame.gap) != (repaired.after, repaired.gap):
        where = "inside a thought" if ends_in_thought(frame.after) else "where no answer starts"
        faults.append(f"reads the letter {where}")
    if not faults:
        return None
    return (
        f"with this model's chat template, {DEFAULT_PROMPT} {' and '.join(faults)}; "
        f"use prompt {REPAIRED_PROMPT}, and certify again"
    )


@dataclass(frozen=True)
class _Chat:
    """A template, and a conversation of one instruction and one message to render with it.

    It renders as Hugging Face tokenizers do, with a generation prompt and thinking turned off.
    """

    template: str
    system: str
    bos: str
    eos: str
    has_system_turn: bool = True

    def frame(self) -> Frame:
        return Frame(*self._split([]))

    def repaired(self) -> Frame:
        chat = self if self._keeps_instruction() else replace(self, has_system_turn=False)
        frame = chat.frame()
        if self.system not in frame.around(""):
            _refuse("it drops the instruction even from the user's turn")
        try:
            after = up_to_answer(frame.before, chat._unthinking(frame), chat._continuation)
        except NoAnswerError as error:
            _refuse(str(error))
        return Frame(frame.before, after.removesuffix(" "), " " * after.endswith(" "))

    def _keeps_instruction(self) -> bool:
        try:
            return self.system in self.frame().around("")
        except StartupError:
            return False

    def _unthinking(self, frame: Frame) -> str:
        """Returns the frame's end with thinking off, where the switch is a word in a message."""
        if ends_in_thought(frame.after):
            with suppress(StartupError):
                switched = replace(self, system=f"{self.system}/no_think").frame()
                if switched.before == frame.before:
                    return switched.after
        return frame.after

    def _continuation(self, turns: list[Message]) -> str | None:
        try:
            return self._split(turns)[1]
        except StartupError:
            return None

    def _split(self, turns: list[Message]) -> list[str]:
        asking = (
            [{"role": "system", "content": self.system}, {"role": "user", "content": _MARKER}]
            if self.has_system_turn
            else [{"role": "user", "content": f"{self.system}\n\n{_MARKER}"}]
        )
        text = render(
            self.template,
            messages=asking + turns,
            add_generation_prompt=not turns,
            enable_thinking=False,
            bos_token=self.bos,
            eos_token=self.eos,
        )
        if text.count(_MARKER) != 1:
            _refuse("it does not hold the user's message once and unchanged")
        return text.split(_MARKER)


def render(template: str, **variables: object) -> str:
    """Renders a template from a model's file in a sandbox, or raises `StartupError`."""
    try:
        return _compiled(template).render(variables)
    except Exception as error:  # A template is a program, and can fail as any program does.
        _refuse(str(error) or type(error).__name__)


@functools.lru_cache(maxsize=8)
def _compiled(template: str) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False, **options}
    )
    environment.globals.update(raise_exception=_raise_exception, strftime_now=_TODAY.strftime)
    return environment.from_string(_TRAINING_TAGS.sub("", template))


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _refuse(cause: str) -> NoReturn:
    raise StartupError(f"the model's chat template cannot be used ({cause})", "use prompt plain-v1")
