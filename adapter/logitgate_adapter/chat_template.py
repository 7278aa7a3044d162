"""Renders a GGUF's chat template once, so that callers' text never passes through Jinja."""

import functools
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from typing import NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from logitgate_adapter.answer_start import Message, NoAnswerError, ends_in_thought, up_to_answer
from logitgate_adapter.errors import StartupError
from logitgate_adapter.prompts import DEFAULT_PROMPT, REPAIRED_PROMPT, PromptVersion

# The marker looks like a real message, so that a template that escapes or rewrites one is caught.
_MARKER = '{"logitgate": "<user & message>"}'
# Some templates print today's date. Scores must not depend on the day.
_TODAY = date(2026, 1, 1)
_TRAINING_TAGS = re.compile(r"\{%-?\s*(end)?generation\s*-?%\}")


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
