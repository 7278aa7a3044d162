"""Builds the prompts of `native-v1`, in which a decision model's own file says how it is asked."""

import re
import string
import unicodedata
from dataclasses import astuple, replace
from itertools import chain, product

from logitgate_adapter.contract.errors import StartupError, quoted
from logitgate_adapter.contract.prompts import Content
from logitgate_adapter.contract.wire import MAX_OPTIONS, Layout, Row
from logitgate_adapter.llama.model import LoadedModel
from logitgate_adapter.prompts.decision_models import DecisionCard, typed_question
from logitgate_adapter.prompts.readout import Readout
from logitgate_adapter.prompts.tokens import FramedBuilder, Prompt, check_text

_ESCAPED_BRACKETS = str.maketrans({"<": r"\u003c", ">": r"\u003e"})


class NativeBuilder(FramedBuilder):
    """Builds the same tokens as llama.cpp's server, but never cuts a state."""

    def __init__(
        self, model: LoadedModel, card: DecisionCard, *, max_tokens: int, batch_tokens: int
    ) -> None:
        super().__init__(
            model, card.frame, max_tokens=max_tokens, batch_tokens=batch_tokens, adds_bos=False
        )
        self._card = card
        self._labels = self._listed_labels() if card.labels else self._code_labels()
        longest_first = sorted(self._reserved_text, key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def build(self, row: Row, *, features: bool = False) -> Prompt:
        """These models were trained with the state first, so a row's layout has no effect."""
        prompt = super().build(replace(row, layout=Layout.STATE_FIRST), features=features)
        question, card = typed_question(row), self._card
        readout = Readout(
            temperature=card.temperature(question),
            bias=card.bias(question),
            has_vocabulary=card.type.has_vocabulary,
        )
        return replace(prompt, readout=readout)

    def _write(self, row: Row) -> tuple[Content, list[int]]:
        question, kind = typed_question(row), self._card.type
        labels = self._first(self._labels, row)
        tokens = list(labels.values())
        if kind.false_first and question.kind == "noul":
            question = replace(question, criteria=dict([*question.criteria.items()][::-1]))
            tokens.reverse()  # The row's options stay in their order, which has true first.
        content = kind.write(question, list(labels))
        if kind.cleans_text:
            check_text(row, content.text, self._max_tokens)  # Composing is slow on a long word.
            content = Content(*map(self._cleaned, astuple(content)))
        return content, tokens

    def _cleaned(self, text: str) -> str:
        escaped = self._special.sub(lambda found: found[0].translate(_ESCAPED_BRACKETS), text)
        return unicodedata.normalize("NFC", escaped)

    def _listed_labels(self) -> dict[str, int]:
        labels: dict[str, int] = {}
        for label in self._card.labels[:MAX_OPTIONS]:
            tokens = self._vocabulary.tokenize(label, reserved=False)
            if len(tokens) != 1 or tokens[0] in labels.values():
                raise StartupError(
                    f"the model's label {quoted(label)} is not one token of its own",
                    "get the publisher's file, or convert it with llama.cpp",
                )
            labels[label] = tokens[0]
        return labels

    def _code_labels(self) -> dict[str, int]:
        """Returns the tokens of A to Z and then AA to ZZ, leaving out those that take several."""
        codes = chain(*(product(string.ascii_uppercase, repeat=length) for length in (1, 2)))
        spelt = {it: self._vocabulary.tokenize(it, reserved=False) for it in map("".join, codes)}
        return {code: tokens[0] for code, tokens in spelt.items() if len(tokens) == 1}
