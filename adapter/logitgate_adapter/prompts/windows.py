"""Turns a state into the windows that an embedding model reads, so that nothing is ever cut off."""

import hashlib
from itertools import accumulate, pairwise

from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.prompts import state_text
from logitgate_adapter.contract.wire import Row
from logitgate_adapter.llama.model import LoadedModel
from logitgate_adapter.prompts.tokens import Prompt, check_length, check_text, unknown_share

MAX_WINDOW_TOKENS = 512
"""The longest window, even if the model takes more. A change to it moves every long state."""


class WindowBuilder:
    """Builds the input of `embedding-v1`, which is the state alone. Each cut ends a window."""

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
                "send a learned decision's name, or ask a model that takes prompts",
            )
        text, vocabulary = self.render(row), self._vocabulary
        check_text(row, text, self._max_tokens)
        body = vocabulary.tokenize(text, reserved=False)
        # The windows are of equal length, so that none is a fragment without context.
        count = max(1, -(-len(body) // self._room))
        edges = [len(body) * index // count for index in range(count + 1)]
        windows = [[*self._opening, *body[a:b], *self._closing] for a, b in pairwise(edges)]
        tokens = tuple(token for window in windows for token in window)
        check_length(row, len(tokens), self._max_tokens)
        unknown = sum(token in vocabulary.unknown for token in body)
        return Prompt(
            row=row,
            sha256=hashlib.sha256(text.encode()).hexdigest(),
            tokens=tokens,
            boundaries=(),
            cuts=tuple(accumulate(map(len, windows))),
            letters=(),
            unknown_tokens=unknown,
            unknown_share=unknown_share(vocabulary, row.state) if unknown else 0.0,
            features=True,
        )
