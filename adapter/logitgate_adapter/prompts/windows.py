"""Turns a state into the windows of tokens that an embedding model reads."""

import hashlib
import re
from itertools import accumulate, pairwise

from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.prompts import PREFIX_KEY, state_text
from logitgate_adapter.contract.wire import Row
from logitgate_adapter.llama.model import LoadedModel
from logitgate_adapter.prompts.tokens import Prompt, check_length, check_text, unknown_share
from logitgate_adapter.prompts.word_pieces import WordPieces

MAX_WINDOW_TOKENS = 512
"""The longest window, even if the model takes more. A change to it moves every long state."""
_CHARS_PER_TOKEN = 16
_COMPOSED = re.compile(
    "[\u1160-\u11ff\u3099\u309a\uff9e\uff9f]|(?<=[\u0300-\u036f])[\u0300-\u036f]"
)
"""llama.cpp joins these marks to their letter, and a tokenizer.json does not. They are unknown."""


class WindowBuilder:
    """Builds the input of `embedding-v1`, which is the whole state. Each cut ends a window."""

    def __init__(self, model: LoadedModel, *, max_tokens: int, window_tokens: int) -> None:
        self._vocabulary = vocabulary = model.vocabulary
        self._max_tokens = max_tokens
        marks = vocabulary.tokenize("", marked=True)  # BERT's are [CLS] and [SEP].
        self._opening, self._closing = marks[:1], marks[1:]
        self._room = window_tokens - len(marks)

    def render(self, row: Row) -> str:
        return state_text(row.state)

    def build(self, row: Row, *, features: bool = False) -> Prompt:
        if not features:
            raise RequestError(
                Code.NOT_LEARNED,
                "this is an embedding model, which answers learned decisions only",
                "give the row or the question a learned decision's name, "
                "or ask a model that takes prompts",
            )
        text = self.render(row)
        bodies, share = self._bodies(row, text)
        windows = [[*self._opening, *body, *self._closing] for body in bodies]
        tokens = tuple(token for window in windows for token in window)
        check_length(row, len(tokens), self._max_tokens)
        return Prompt(
            row=row,
            sha256=hashlib.sha256(text.encode()).hexdigest(),
            tokens=tokens,
            cuts=tuple(accumulate(map(len, windows))),
            unknown_tokens=sum(token in self._vocabulary.unknown for token in tokens),
            unknown_share=share,
            features=True,
        )

    def _bodies(self, row: Row, text: str) -> tuple[list[list[int]], float]:
        """Returns each window's tokens without its marks, and the share that is unreadable."""
        check_text(row, text, self._max_tokens)
        body, share = self._tokenize(text)
        # The windows are of equal length, so that none is a fragment without context.
        count = max(1, -(-len(body) // self._room))
        edges = [len(body) * index // count for index in range(count + 1)]
        return [body[start:end] for start, end in pairwise(edges)], share

    def _tokenize(self, text: str) -> tuple[list[int], float]:
        tokens = self._vocabulary.tokenize(text, reserved=False)
        is_known = self._vocabulary.unknown.isdisjoint(tokens)
        return tokens, 0.0 if is_known else unknown_share(self._vocabulary, text)


class OpeningBuilder(WindowBuilder):
    """Builds the input of `embedding-v2`: the model's prefix, and one window of the state."""

    def __init__(self, model: LoadedModel, *, max_tokens: int, window_tokens: int) -> None:
        super().__init__(model, max_tokens=max_tokens, window_tokens=window_tokens)
        self._prefix = model.setting(PREFIX_KEY)
        is_bert = model.setting("tokenizer.ggml.model") == "bert"
        self._split = WordPieces(model).tokenize if is_bert else self._unigrams

    def render(self, row: Row) -> str:
        """Every word takes a token, so the later ones need not be tokenized."""
        words = state_text(row.state).split(maxsplit=self._room)[: self._room]
        return self._prefix + " ".join(words)[: self._room * _CHARS_PER_TOKEN]

    def _bodies(self, row: Row, text: str) -> tuple[list[list[int]], float]:
        tokens, share = self._split(text)
        return [tokens[: self._room]], share

    def _unigrams(self, text: str) -> tuple[list[int], float]:
        tokens, share = self._tokenize(text)
        return tokens, min(1, share + len(_COMPOSED.findall(text)) / max(len(text), 1))
