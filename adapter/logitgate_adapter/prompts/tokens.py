"""Turns a row into tokens, the points that cut them into batches, and the option letters' ids."""

import hashlib
import re
import string
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise, product, takewhile

from logitgate_adapter.contract.errors import Code, RequestError, StartupError, quoted
from logitgate_adapter.contract.prompts import Content, PromptVersion, state_text
from logitgate_adapter.contract.wire import LETTERS, MAX_OPTIONS, Option, Row, State
from logitgate_adapter.llama.model import FEATURE_BATCH_TOKENS, LoadedModel, Vocabulary
from logitgate_adapter.prompts.chat_template import Frame, frame_for
from logitgate_adapter.prompts.readout import PLAIN, Readout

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
    tokens: tuple[int, ...] = ()
    boundaries: tuple[int, ...] = ()
    """The lengths of the prefixes that other prompts may share."""
    cuts: tuple[int, ...] = ()
    """Where batches end: at every boundary, at the end, and wherever the batch size requires."""
    letters: tuple[int, ...] = ()
    unknown_tokens: int = 0
    unknown_share: float = 0
    """The share of the state's characters that the model cannot read.

    White space and ASCII punctuation are not counted.
    """
    features: bool = False
    """Whether the model's features are wanted too."""
    readout: Readout = PLAIN


class FramedBuilder(ABC):
    """Tokenizes rows inside a frame, and refuses those that the model cannot read."""

    def __init__(
        self,
        model: LoadedModel,
        frame: Frame,
        *,
        max_tokens: int,
        batch_tokens: int,
        adds_bos: bool,
    ) -> None:
        self._vocabulary = vocabulary = model.vocabulary
        self._has_encoder, self._adds_bos = model.has_encoder, adds_bos
        self._max_tokens, self._batch_tokens = max_tokens, batch_tokens
        self.frame = frame
        self._reserved_text = set(vocabulary.reserved.values())
        self._reserved_lengths = sorted(set(map(len, self._reserved_text)))
        first_two = sorted({re.escape(text[:2]) for text in self._reserved_text})
        self._reserved_start = re.compile(f"(?={'|'.join(first_two) or '(?!)'})")
        self._frame_controls = self._controls(self._encode(""))

    @abstractmethod
    def _write(self, row: Row) -> tuple[Content, list[int]]:
        """Returns the text that goes inside the frame, and the token of each option's letter."""

    def render(self, row: Row) -> str:
        return self.frame.around(self._write(row)[0].text)

    def build(self, row: Row, *, features: bool = False) -> Prompt:
        content, letters = self._write(row)
        text = content.text
        check_text(row, text, self._max_tokens)
        tokens = self._encode(text)
        check_length(row, len(tokens), self._max_tokens)
        if self._controls(tokens) != self._frame_controls:
            message = "the text holds a control token that this model cannot read as plain text"
            raise _refusal(row, Code.INVALID_TEXT, message)
        boundaries = self._boundaries(tokens, [content.opening, content.opening + content.shared])
        edges = [0, *boundaries, len(tokens)]
        if features and not self._has_encoder:
            last = len(tokens) - FEATURE_BATCH_TOKENS
            boundaries = [end for end in boundaries if end != last - 1]
            edges = sorted({0, *boundaries, last, len(tokens)})
        unknown_tokens = sum(token in self._vocabulary.unknown for token in tokens)
        return Prompt(
            row=row,
            sha256=hashlib.sha256(self.frame.around(text).encode()).hexdigest(),
            tokens=tuple(tokens),
            boundaries=tuple(boundaries),
            cuts=tuple(self._cuts(edges)),
            letters=tuple(letters),
            unknown_tokens=unknown_tokens,
            unknown_share=unknown_share(self._vocabulary, row.state) if unknown_tokens else 0.0,
            features=features,
        )

    def _encode(self, text: str, *, closed: bool = True) -> list[int]:
        """Tokenizes the text inside its frame, so that only the frame yields control tokens.

        Harmless text is tokenized in one piece with its frame. Text that spells a reserved token is
        split inside that spelling, so that no piece holds it.
        """
        vocabulary, before = self._vocabulary, self.frame.before
        framed = self.frame.around(text) if closed else before + text
        splits = [
            len(before) + start + 1
            for start in (match.start() for match in self._reserved_start.finditer(text))
            if any(text[start : start + n] in self._reserved_text for n in self._reserved_lengths)
        ]
        tokens = []
        for start, end in pairwise([0, *splits, len(framed)]):
            tokens += vocabulary.tokenize(framed[start:end])
        if self._adds_bos and tokens[:1] != [vocabulary.bos]:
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

    @staticmethod
    def _first(letters: Mapping[str, int], row: Row) -> dict[str, int]:
        """Returns a letter and its token for each option, or raises if the model has too few."""
        if not 2 <= len(row.options) <= len(letters):
            message = f"options must contain 2-{len(letters)} entries for this model"
            raise _refusal(row, Code.INVALID_ROW, message)
        return dict(islice(letters.items(), len(row.options)))


class PromptBuilder(FramedBuilder):
    """Builds the prompts of one model and one of `PROMPT_VERSIONS`."""

    def __init__(
        self, model: LoadedModel, version: PromptVersion, *, max_tokens: int, batch_tokens: int
    ) -> None:
        super().__init__(
            model,
            _frame(model, version),
            max_tokens=max_tokens,
            batch_tokens=batch_tokens,
            adds_bos=model.vocabulary.adds_bos,
        )
        self._version = version
        self._letters = self._first_letters()

    def _write(self, row: Row) -> tuple[Content, list[int]]:
        many = len(row.options) > len(LETTERS)
        letters = self._first(self._many_letters if many else self._letters, row)
        return self._version.write(row, list(letters)), list(letters.values())

    def _first_letters(self) -> dict[str, int]:
        """Returns the tokens of A, B, C and so on, as far as each of them has one."""
        found = self._tokens_of(LETTERS)
        letters = {letter: found[letter] for letter in takewhile(found.__contains__, LETTERS)}
        if len(letters) < 2:
            raise StartupError(
                f"the letter {LETTERS[len(letters)]} is not one token of its own after this prompt",
                "use another prompt version or model",
            )
        return letters

    @cached_property
    def _many_letters(self) -> dict[str, int]:
        """The tokens of A to Z, AA to ZZ and then AAA to ZZZ, leaving out those that have none."""
        spellings = (product(string.ascii_uppercase, repeat=length) for length in (1, 2, 3))
        return self._tokens_of(map("".join, chain.from_iterable(spellings)))

    def _tokens_of(self, letters: Iterable[str]) -> dict[str, int]:
        """Returns the token of each of the letters that is one distinct token after a prompt."""
        vocabulary = self._vocabulary
        lead = "" if self._has_encoder else self.frame.around(self._version.write(PROBE).text)
        gap = "" if self._has_encoder else self._version.letter_prefix or self.frame.gap
        lead_tokens = vocabulary.tokenize(lead)
        found: dict[int, str] = {}
        for letter in letters:
            if len(letter) > 2 and len(vocabulary.tokenize(gap + letter)) > 1:
                continue  # Most of these fail, and this check is much the quicker.
            *head, last = vocabulary.tokenize(lead + gap + letter)
            if head == lead_tokens and last not in vocabulary.unknown:
                found.setdefault(last, letter)
            if len(found) == MAX_OPTIONS:
                break
        return {letter: token for token, letter in found.items()}


def unknown_share(vocabulary: Vocabulary, state: State) -> float:
    """Returns the share of the state's characters that become unknown tokens.

    It counts characters because a whole sentence in another script can be one unknown token.
    """
    counts = Counter(_NOT_CONTENT.sub("", state_text(state)))
    unknown = sum(
        count
        for character, count in counts.items()
        if any(token in vocabulary.unknown for token in vocabulary.tokenize(character))
    )
    return unknown / max(counts.total(), 1)


def check_text(row: Row, text: str, max_tokens: int) -> None:
    """Refuses text that would be slow or unsafe to tokenize."""
    if len(text) > (limit := max_tokens * MAX_CHARS_PER_TOKEN):
        raise _too_long(row, f"{len(text)} characters exceed limit {limit}")
    if _LONG_RUN.search(text):
        message = f"over {MAX_RUN_CHARS} characters in one word or one run of white space"
        raise _refusal(row, Code.INVALID_TEXT, message)


def check_length(row: Row, tokens: int, max_tokens: int) -> None:
    if tokens > max_tokens:
        raise _too_long(row, f"{tokens} input tokens exceed limit {max_tokens}")


def _frame(model: LoadedModel, version: PromptVersion) -> Frame:
    vocabulary = model.vocabulary
    bos, eos = vocabulary.text(vocabulary.bos), vocabulary.text(vocabulary.eos)

    def adds_space(lead: str) -> bool:
        return vocabulary.text(vocabulary.tokenize(f".{lead}A")[-1]) == "▁A"

    return frame_for(version, model.chat_template, bos=bos, eos=eos, adds_space=adds_space)


def _refusal(row: Row, code: Code, message: str) -> RequestError:
    return RequestError(code, f"Row {quoted(row.id)}: {message}")


def _too_long(row: Row, message: str) -> RequestError:
    cause = f"Row {quoted(row.id)}: {message}"
    fix = "no truncation allowed"
    if len(row.options) > len(LETTERS):
        fix += ", so shorten the options, raise max_tokens or learn them on an embedding model"
    return RequestError(Code.TOO_MANY_TOKENS, cause, fix)
