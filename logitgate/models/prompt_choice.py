"""Chooses a model's prompt version from its GGUF's header, and refuses one that cannot start.

It applies the server's own rules without llama.cpp or the weights.
"""

import string
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from logitgate.errors import InputError, suggest
from logitgate_adapter.contract.errors import StartupError, quoted
from logitgate_adapter.contract.prompts import (
    DEFAULT_PROMPT,
    EMBEDDING_PROMPT,
    EMBEDDING_PROMPTS,
    MEAN_POOLING,
    NATIVE_PROMPT,
    PREFIX_KEY,
    PROMPT_NAMES,
    PROMPT_VERSIONS,
    REPAIRED_PROMPT,
    UNMARKED_ENCODERS,
    pooling_of,
)
from logitgate_adapter.contract.wire import MAX_OPTIONS
from logitgate_adapter.prompts.chat_template import Frame, frame_for
from logitgate_adapter.prompts.decision_models import DecisionCard, other_prompt_warning, read_card

_PLAIN_PROMPT = "plain-v1"
_RESERVED_TYPES = (2, 3, 4)
"""The GGUF's types for unknown, control and user-defined tokens, which match by their spelling."""
_DEFAULT_IDS = {"llama": {"bos": 1, "eos": 2}, "gpt2": {"bos": 11, "eos": 11}, "t5": {"eos": 1}}
"""The tokens that llama.cpp assumes for a kind of tokenizer if the file names none."""
_SAMPLE_ROW_TOKENS = {_PLAIN_PROMPT: 32, DEFAULT_PROMPT: 64, REPAIRED_PROMPT: 64, NATIVE_PROMPT: 32}
"""About how long the row that the server scores at its start is, without the frame."""
_CHARS_PER_TOKEN = 4
_POOLED = (
    "this model was trained to embed or to rank text, so its letters mean little; "
    "use it only for decisions with learn: true"
)
_NOT_AS_PUBLISHED = (
    "this prompt ignores the pooling or the prefix that the model was published with; "
    f"pin it with --prompt {EMBEDDING_PROMPT}, and certify again"
)


@dataclass(frozen=True)
class PromptChoice:
    prompt: str
    warnings: tuple[str, ...] = ()
    """Each gives a reason to doubt the scores, and then the fix."""


def choose_prompt(
    metadata: Mapping[str, Any], *, asked: str | None = None, kept: str | None = None
) -> PromptChoice:
    """Returns the prompt version for a GGUF with these keys, or raises `InputError`.

    `asked` is the user's choice. `kept` is the version that this very file is pinned with: it stays
    if the model starts with it, because a change would make evidence stale.
    """
    if asked and asked not in PROMPT_NAMES:
        raise InputError(f'"{asked}" is not a prompt version', suggest(asked, PROMPT_NAMES))
    if not metadata:  # The header has a version that only llama.cpp can judge.
        return PromptChoice(asked or kept or DEFAULT_PROMPT)
    try:
        model = _Model(metadata)
        if kept in PROMPT_NAMES and not asked:
            with suppress(StartupError):
                return model.checked(kept)
        return model.checked(asked) if asked else model.best()
    except StartupError as error:
        raise InputError(error.cause, error.fix) from None


class _Vocabulary:
    """What a header's list of tokens says about the way that a letter is tokenized."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self._metadata = metadata
        self._kind, self._tokens = str(self._get("model", "none")), self._get("tokens")
        if self._kind in ("none", "no_vocab") or not (
            isinstance(self._tokens, list) and self._tokens
        ):
            raise StartupError(
                "the model has no vocabulary", "use a language model, converted with its tokenizer"
            )
        self._spellings = set(map(str, self._tokens))
        self.starts_with_space = bool(self._get("add_space_prefix", self._kind == "llama"))

    def text(self, name: str) -> str:
        """Returns the spelling of the token "bos" or "eos"."""
        token = self._get(f"{name}_token_id", _DEFAULT_IDS.get(self._kind, {}).get(name))
        is_token = isinstance(token, int) and 0 <= token < len(self._tokens)
        return str(self._tokens[token]) if is_token else ""

    def has(self, text: str) -> bool:
        spellings = {text.replace(" ", space) for space in " Ġ▁"}
        return bool(self._spellings & {*spellings, f"<0x{text.encode().hex().upper()}>"})

    def adds_space(self, lead: str) -> bool:
        return self.starts_with_space and lead.endswith(self._reserved)

    def stands_alone(self, letter: str, lead: str) -> bool:
        """Says whether a letter, with or without a space before it, is one token after `lead`."""
        if self.adds_space(lead):
            return self.has(f" {letter.strip()}")
        if not self.has(letter):
            return False
        # GPT-2's rule splits an empty line in two before a word. It has no token for ".\n" either.
        if lead.endswith("\n\n") and "ĊĊ" in self._spellings and ".Ċ" not in self._spellings:
            return False
        if letter.startswith(" ") or not lead or lead.endswith(self._reserved):
            return True
        # Tokenizers join a space or a lone punctuation mark to the word that follows it.
        rest, last = lead[:-1], lead[-1]
        is_lone = rest[-1:] not in f"{string.punctuation} " or rest.endswith(self._reserved)
        joins = last == " " or (last in string.punctuation and is_lone)
        return not (joins and self.has(last + letter))

    @cached_property
    def _reserved(self) -> tuple[str, ...]:
        types = self._get("token_type")
        typed = zip(self._tokens, types if isinstance(types, list) else (), strict=False)
        return tuple(str(token) for token, kind in typed if token and kind in _RESERVED_TYPES)

    def _get(self, key: str, default: object = None) -> Any:
        return self._metadata.get(f"tokenizer.ggml.{key}", default)


class _Model:
    """A model as its header describes it. It raises `StartupError` where the server would."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        if not (architecture := metadata.get("general.architecture")):
            raise StartupError(
                "the file does not name its architecture", "convert the model with llama.cpp"
            )
        self._card = read_card(metadata)
        self._decision_type = str(metadata.get(f"{architecture}.decision.type"))
        self._pooling = metadata.get(f"{architecture}.pooling_type")
        self._prefix = metadata.get(PREFIX_KEY)
        self._vocabulary = _Vocabulary(metadata)
        causal = metadata.get(f"{architecture}.attention.causal", True)
        self._embeds = architecture in UNMARKED_ENCODERS or not causal
        self._has_encoder = architecture == "t5"
        self._context_tokens = metadata.get(f"{architecture}.context_length")
        template = metadata.get("tokenizer.chat_template")
        self._template = template if isinstance(template, str) else ""

    def best(self) -> PromptChoice:
        if self._card:
            return self.checked(NATIVE_PROMPT)
        if self._embeds:
            return self.checked(EMBEDDING_PROMPT)
        if self._has_encoder or not self._template:
            return self.checked(_PLAIN_PROMPT)
        with suppress(StartupError):
            if not self._frame(DEFAULT_PROMPT).warning:
                return self.checked(DEFAULT_PROMPT)
        try:
            return self.checked(REPAIRED_PROMPT)
        except StartupError as error:
            warning = (
                f"{error.cause}, so the prompt is {_PLAIN_PROMPT}, which a chat model follows less "
                "well; check it with logitgate eval, or use another model"
            )
        return PromptChoice(self.checked(_PLAIN_PROMPT).prompt, (warning,))

    def checked(self, prompt: str) -> PromptChoice:
        self._check_kind(prompt)
        if prompt == EMBEDDING_PROMPT:
            pooling_of(self._pooling)
            return PromptChoice(prompt)
        if prompt in EMBEDDING_PROMPTS:
            plain = self._pooling in (None, 0, MEAN_POOLING) and not self._prefix
            return PromptChoice(prompt, () if plain else (_NOT_AS_PUBLISHED,))
        if prompt == NATIVE_PROMPT and self._card:
            self._check_labels(self._card)
            self._check_room(prompt, self._card.frame)
            return PromptChoice(prompt)
        frame = self._frame(prompt)
        self._check_letters(prompt, frame)
        self._check_room(prompt, frame)
        warning = other_prompt_warning(self._decision_type) if self._card else frame.warning
        warnings = [warning, _POOLED if self._pooling else None]
        return PromptChoice(prompt, tuple(filter(None, warnings)))

    def _frame(self, prompt: str) -> Frame:
        return frame_for(
            PROMPT_VERSIONS[prompt],
            self._template,
            bos=self._vocabulary.text("bos"),
            eos=self._vocabulary.text("eos"),
            adds_space=self._vocabulary.adds_space,
        )

    def _check_kind(self, prompt: str) -> None:
        if self._embeds and prompt not in EMBEDDING_PROMPTS:
            raise StartupError(
                "this is an encoder-only model, which has no logits",
                f"use prompt {EMBEDDING_PROMPT}, or a language model",
            )
        if prompt in EMBEDDING_PROMPTS and not self._embeds:
            cause = f"{prompt} needs an encoder such as BERT, and this model writes text"
            raise StartupError(cause, f"use prompt {self.best().prompt}")
        if prompt == NATIVE_PROMPT and not self._card:
            cause = f"{NATIVE_PROMPT} needs a decision model, and this file is not marked as one"
            raise StartupError(cause, f"use prompt {self.best().prompt}")

    def _check_letters(self, prompt: str, frame: Frame) -> None:
        vocabulary = self._vocabulary
        if self._has_encoder:  # The decoder starts afresh, with no text before the letter.
            lead, gap = "", " " * vocabulary.starts_with_space
        else:
            lead, gap = frame.after, PROMPT_VERSIONS[prompt].letter_prefix or frame.gap
        for letter in "AB":
            if not vocabulary.stands_alone(gap + letter, lead):
                raise StartupError(
                    f"the letter {letter} is not one token of its own after the prompt {prompt}",
                    f"use prompt {REPAIRED_PROMPT}"
                    if lead.endswith(" ") and prompt == DEFAULT_PROMPT
                    else "use another prompt version or model",
                )

    def _check_labels(self, card: DecisionCard) -> None:
        for label in card.labels[:MAX_OPTIONS]:
            # A vocabulary may spell other characters as bytes, which only the server can judge.
            if label.isascii() and not self._vocabulary.has(label):
                raise StartupError(
                    f"the model's label {quoted(label)} is not one token of its own",
                    "get the publisher's file, or convert it with llama.cpp",
                )

    def _check_room(self, prompt: str, frame: Frame) -> None:
        needed = _SAMPLE_ROW_TOKENS[prompt] + len(frame.around("")) // _CHARS_PER_TOKEN
        if isinstance(tokens := self._context_tokens, int) and 0 < tokens < needed:
            raise StartupError(
                f"the model reads {tokens} tokens, and the prompt {prompt} needs about {needed}",
                "use a model with a longer context",
            )
