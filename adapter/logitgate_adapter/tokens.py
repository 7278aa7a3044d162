"""Turns a row into tokens, the points that cut them into batches, and the option letters' ids."""

import hashlib
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from logitgate_adapter.chat_template import Frame, render_frame
from logitgate_adapter.errors import Code, RequestError, StartupError, quoted
from logitgate_adapter.native import LoadedModel
from logitgate_adapter.native import Model as Model  # It was released here too.
from logitgate_adapter.prompts import PromptVersion, state_text
from logitgate_adapter.wire import LETTERS, Option, Row, State

MIN_SHARED_TOKENS = 24
"""A shared part with fewer tokens is not worth a batch and a saved state of its own."""
MAX_CHARS_PER_TOKEN = 32
"""Text longer than this many characters per allowed token is refused without being tokenized."""
MAX_RUN_CHARS = 8192
"""The longest word or run of white space that is accepted.

Some pre-tokenizers recurse once per character of a run, and overflow the stack near 26,000.
"""

# These follow Unicode's definition of white space, which differs from Python's \s.
_SPACE, _NOT_SPACE = r"[^\S\x1c-\x1f]", r"[\S\x1c-\x1f]"
_LONG_RUN = re.compile(
    "|".join(f"(?<!{kind}){kind}{{{MAX_RUN_CHARS + 1}}}" for kind in (_SPACE, _NOT_SPACE))
)
_NOT_CONTENT = re.compile(rf"[\s{re.escape(string.punctuation)}]+")
PROBE = Row(
    id="probe",
    state="The parcel arrived on time.",
    question="Was it late?",
    options=(Option("yes", "Yes"), Option("no", "No")),
)


@dataclass(frozen=True, kw_only=True)
class Prompt:
    """A tokenized row, ready for the engine.

    Logits change with the way a prompt is cut into batches, so every field depends on the row
    alone.
    """

    row: Row
    sha256: str
    tokens: tuple[int, ...]
    boundaries: tuple[int, ...]
    """The lengths of the prefixes that other prompts may share."""
    cuts: tuple[int, ...]
    """Where batches end: at every boundary, at the end, and wherever the batch size requires."""
    letters: tuple[int, ...]
    unknown_tokens: int
    unknown_share: float = 0
    """The share of the state's characters that the model cannot read.

    White space and ASCII punctuation are not counted.
    """


class PromptBuilder:
    """Builds the prompts of one model and prompt version, and refuses rows that it cannot read."""

    def __init__(
        self, model: LoadedModel, version: PromptVersion, *, max_tokens: int, batch_tokens: int
    ) -> None:
        self._vocabulary = vocabulary = model.vocabulary
        self._version = version
        self._has_encoder = model.has_encoder
        self._max_tokens, self._batch_tokens = max_tokens, batch_tokens
        self._frame = _frame(model, version)
        self._reserved_text = set(vocabulary.reserved.values())
        self._reserved_lengths = sorted(set(map(len, self._reserved_text)))
        first_two = sorted({re.escape(text[:2]) for text in self._reserved_text})
        self._reserved_start = re.compile(f"(?={'|'.join(first_two) or '(?!)'})")
        self._frame_controls = self._controls(self._encode(""))
        self._letters = self._find_letters()

    def render(self, row: Row) -> str:
        return self._frame.around(self._version.write(row).text)

    def build(self, row: Row) -> Prompt:
        if len(row.options) > len(self._letters):
            message = f"options must contain 2-{len(self._letters)} entries for this model"
            raise _refusal(row, Code.INVALID_ROW, message)
        content = self._version.write(row)
        text = content.text
        self._check_text(row, text)
        tokens = self._encode(text)
        if len(tokens) > self._max_tokens:
            message = f"{len(tokens)} input tokens exceed limit {self._max_tokens}"
            raise _too_long(row, message)
        if self._controls(tokens) != self._frame_controls:
            message = "the text holds a control token that this model cannot read as plain text"
            raise _refusal(row, Code.INVALID_TEXT, message)
        boundaries = self._boundaries(tokens, [content.opening, content.opening + content.shared])
        unknown_tokens = sum(token in self._vocabulary.unknown for token in tokens)
        return Prompt(
            row=row,
            sha256=hashlib.sha256(self._frame.around(text).encode()).hexdigest(),
            tokens=tuple(tokens),
            boundaries=tuple(boundaries),
            cuts=tuple(self._cuts([0, *boundaries, len(tokens)])),
            letters=self._letters[: len(row.options)],
            unknown_tokens=unknown_tokens,
            unknown_share=self._unknown_share(row.state) if unknown_tokens else 0.0,
        )

    def _unknown_share(self, state: State) -> float:
        """Returns the share of the state's characters that become unknown tokens.

        It counts characters because a whole sentence in another script can be one unknown token.
        """
        vocabulary = self._vocabulary
        counts = Counter(_NOT_CONTENT.sub("", state_text(state)))
        unknown = sum(
            count
            for character, count in counts.items()
            if any(token in vocabulary.unknown for token in vocabulary.tokenize(character))
        )
        return unknown / max(counts.total(), 1)

    def _check_text(self, row: Row, text: str) -> None:
        if len(text) > (limit := self._max_tokens * MAX_CHARS_PER_TOKEN):
            message = f"{len(text)} characters exceed limit {limit}"
            raise _too_long(row, message)
        if _LONG_RUN.search(text):
            message = f"over {MAX_RUN_CHARS} characters in one word or one run of white space"
            raise _refusal(row, Code.INVALID_TEXT, message)

    def _encode(self, text: str, *, closed: bool = True) -> list[int]:
        """Tokenizes the text inside its frame, so that only the frame yields control tokens.

        Harmless text is tokenized in one piece with its frame. Text that spells a reserved token is
        split inside that spelling, so that no piece holds it.
        """
        vocabulary, before = self._vocabulary, self._frame.before
        framed = self._frame.around(text) if closed else before + text
        splits = [
            len(before) + start + 1
            for start in (match.start() for match in self._reserved_start.finditer(text))
            if any(text[start : start + n] in self._reserved_text for n in self._reserved_lengths)
        ]
        tokens = []
        for start, end in pairwise([0, *splits, len(framed)]):
            tokens += vocabulary.tokenize(framed[start:end])
        if vocabulary.adds_bos and tokens[:1] != [vocabulary.bos]:
            tokens.insert(0, vocabulary.bos)
        if closed and self._has_encoder and vocabulary.adds_eos:
            tokens.append(vocabulary.eos)
        return tokens

    def _controls(self, tokens: Sequence[int]) -> list[int]:
        reserved, unknown = self._vocabulary.reserved, self._vocabulary.unknown
        return [token for token in tokens if token in reserved and token not in unknown]

    def _boundaries(self, tokens: Sequence[int], prefixes: Sequence[str]) -> list[int]:
        if self._has_encoder:  # Every token attends to every other, so no prefix stands alone.
            return []
        boundaries = [0]
        for prefix in prefixes:
            # The prefix's last tokens may merge with what follows: keep only those that do not.
            alone = self._encode(prefix, closed=False)[: len(tokens) - 2]
            shared = next((i for i, token in enumerate(alone) if token != tokens[i]), len(alone))
            if shared - boundaries[-1] >= MIN_SHARED_TOKENS:
                boundaries.append(shared)
        return boundaries[1:]

    def _cuts(self, edges: Sequence[int]) -> Iterator[int]:
        # Never make a batch of one token. llama.cpp takes another path for it, on which the results
        # of older builds depend on the number of threads.
        for begin, end in pairwise(edges):
            for cut in range(begin + self._batch_tokens, end, self._batch_tokens):
                yield min(cut, end - 2)
            yield end

    def _find_letters(self) -> tuple[int, ...]:
        """Returns the ids of A, B, C and so on, while each is one distinct token after a prompt."""
        tokenize = self._vocabulary.tokenize
        lead = "" if self._has_encoder else self.render(PROBE)
        gap = "" if self._has_encoder else self._version.letter_prefix
        lead_tokens = tokenize(lead)
        letters: list[int] = []
        for letter in LETTERS:
            *head, last = tokenize(lead + gap + letter)
            if head != lead_tokens or last in letters or last in self._vocabulary.unknown:
                break
            letters.append(last)
        if len(letters) < 2:
            raise StartupError(
                f"the letter {LETTERS[len(letters)]} is not one token of its own after this prompt",
                "use another prompt version or model",
            )
        return tuple(letters)


def _frame(model: LoadedModel, version: PromptVersion) -> Frame:
    if version.system is None:
        return Frame()
    if not model.chat_template:
        raise StartupError("the model has no chat template", "use prompt plain-v1")
    vocabulary = model.vocabulary
    return render_frame(
        model.chat_template,
        system=version.system,
        bos=vocabulary.text(vocabulary.bos),
        eos=vocabulary.text(vocabulary.eos),
    )


def _refusal(row: Row, code: Code, message: str) -> RequestError:
    return RequestError(code, f"Row {quoted(row.id)}: {message}")


def _too_long(row: Row, message: str) -> RequestError:
    cause = f"Row {quoted(row.id)}: {message}"
    return RequestError(Code.TOO_MANY_TOKENS, cause, "no truncation allowed")
