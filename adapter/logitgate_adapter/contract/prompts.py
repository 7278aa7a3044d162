"""The prompt versions, which turn a row into a model's input. A released one never changes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from logitgate_adapter.contract.errors import StartupError
from logitgate_adapter.contract.wire import LETTERS, Layout, Row, State


@dataclass(frozen=True)
class Content:
    """A row's prompt text, in three parts. Other rows may share the prefix `opening + shared`."""

    opening: str
    shared: str
    rest: str

    @property
    def text(self) -> str:
        return self.opening + self.shared + self.rest


class _Writer(Protocol):
    def __call__(self, row: Row, letters: Sequence[str] = LETTERS) -> Content: ...


@dataclass(frozen=True, kw_only=True)
class PromptVersion:
    write: _Writer
    system: str | None
    """The system message for the model's chat template, or None where no template applies."""
    letter_prefix: str
    """The text between the end of the prompt and the letter that a causal model writes."""
    repairs: bool = False
    """Whether a chat template that loses the instruction, or ends before an answer, is repaired."""


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def state_text(state: State) -> str:
    return state if isinstance(state, str) else _json(state)


def _direct_options(row: Row, letters: Sequence[str] = LETTERS) -> Content:
    # Each part ends on a key's colon. What follows starts with a space, which opens a new token,
    # so the tokens of the earlier parts do not depend on the later ones.
    options = [
        {"letter": letter, "description": option.description}
        for letter, option in zip(letters, row.options, strict=False)
    ]
    state = _json(row.state)
    question = f'{_json(row.question)}, "options": {_json(options)}'
    if row.layout is Layout.QUESTION_FIRST:
        # A string's opening quote is usually a token of its own. Sharing it leaves one token fewer
        # to decode for each row.
        quote = ' "' if isinstance(row.state, str) else ""
        rest = f" {state}}}".removeprefix(quote)
        return Content('{"criterion":', f' {question}, "evidence":{quote}', rest)
    return Content('{"evidence":', f' {state}, "criterion":', f" {question}}}")


def _plain(row: Row, letters: Sequence[str] = LETTERS) -> Content:
    state = state_text(row.state)
    lines = [
        f"{letter}. {option.description}"
        for letter, option in zip(letters, row.options, strict=False)
    ]
    question = "\n".join([row.question, *lines])
    first, second = (question, state) if row.layout is Layout.QUESTION_FIRST else (state, question)
    return Content("", f"{first}\n", f"{second}\nAnswer:")


def _state_alone(row: Row, letters: Sequence[str] = LETTERS) -> Content:
    return Content("", "", state_text(row.state))


DEFAULT_PROMPT = "direct-options-v1"
REPAIRED_PROMPT = "direct-options-v2"
NATIVE_PROMPT = "native-v1"
WINDOWS_PROMPT = "embedding-v1"
EMBEDDING_PROMPT = "embedding-v2"
EMBEDDING_PROMPTS = (WINDOWS_PROMPT, EMBEDDING_PROMPT)
OPENING_TOKENS = 256
"""The most tokens of a state that `embedding-v2` reads."""
PREFIX_KEY = "logitgate.prefix"
"""The key of a GGUF that holds the text which its publisher puts before every input."""
MEAN_POOLING = 1
UNMARKED_ENCODERS = ("t5encoder", "gemma-embedding", "gemma-embedding2")
"""The architectures that only embed, though no `attention.causal` in a file says so."""
_INSTRUCTION = (
    "Apply the supplied criterion to the supplied evidence. Choose exactly one listed "
    "option. Respond with only its uppercase letter, with no explanation or reasoning."
)
PROMPT_VERSIONS = {
    # This is SemIf's prompt, byte for byte.
    DEFAULT_PROMPT: PromptVersion(write=_direct_options, system=_INSTRUCTION, letter_prefix=""),
    REPAIRED_PROMPT: PromptVersion(
        write=_direct_options, system=_INSTRUCTION, letter_prefix="", repairs=True
    ),
    "plain-v1": PromptVersion(write=_plain, system=None, letter_prefix=" "),
    **dict.fromkeys(
        EMBEDDING_PROMPTS, PromptVersion(write=_state_alone, system=None, letter_prefix="")
    ),
}
PROMPT_NAMES = (*PROMPT_VERSIONS, NATIVE_PROMPT)
"""Every version. The text of `native-v1` depends on the model, and is in `decision_models`."""


def pooling_of(stated: object) -> int:
    """Returns llama.cpp's number for a file's pooling: the mean, the first token or the last."""
    if (pooling := str(stated or 0)) not in ("0", "1", "2", "3"):
        cause = "this model ranks pairs of texts, and gives no features of one"
        raise StartupError(cause, "use an embedding model")
    return int(pooling) or MEAN_POOLING
