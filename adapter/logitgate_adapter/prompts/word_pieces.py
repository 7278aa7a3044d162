"""BERT's tokenizer, as a model's own tokenizer.json defines it.

llama.cpp's differs: it keeps only the first letter of each Korean syllable, drops the vowel signs
of Indian scripts, and spells out a word of any length.
"""

import re
import string
import unicodedata
from functools import lru_cache

from logitgate_adapter.llama.model import LoadedModel

MAX_WORD_CHARS = 100
_BERTS_UNKNOWN = 100
_WORD_START = "\u2581"
_HAN = re.compile(
    "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002b81f"
    "\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f]"
)
_ACCENT = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
"""The marks that a word stays itself without: European accents, and an emoji's choice of style."""


class WordPieces:
    def __init__(self, model: LoadedModel) -> None:
        vocabulary = model.vocabulary
        plain = (it for it in range(vocabulary.size) if it not in vocabulary.reserved)
        self._ids = {vocabulary.text(token): token for token in plain}
        self._longest = max(map(len, self._ids))
        self._unknown = int(model.setting("tokenizer.ggml.unknown_token_id") or _BERTS_UNKNOWN)
        self._lowercases, self._strips = (
            model.setting(f"tokenizer.ggml.normalizer.{key}") != "false"
            for key in ("lowercase", "strip_accents")
        )
        self._read = lru_cache(1 << 14)(self._read_anew)

    def tokenize(self, text: str) -> tuple[list[int], float]:
        """Returns the tokens, and the share of the characters that are unknown or dropped."""
        tokens, lost, count = list[int](), 0, 0
        for run in text.split():
            read = self._read if len(run) <= MAX_WORD_CHARS else self._read_anew
            own, own_lost, own_count = read(run)
            tokens += own
            lost, count = lost + own_lost, count + own_count
        return tokens, lost / max(count, 1)

    def _read_anew(self, run: str) -> tuple[list[int], int, int]:
        """Returns the tokens of a run without white space, its lost characters, and all of them."""
        kept, lost = [], 0
        for character in unicodedata.normalize("NFD", run) if self._strips else run:
            kind = unicodedata.category(character)
            if kind == "Mn" and self._strips:
                lost += not _ACCENT.match(character)
            elif kind == "Co" or character == "\ufffd":
                lost += 1
            elif kind[0] == "P" or character in string.punctuation or _HAN.match(character):
                kept.append(f" {character} ")
            elif kind not in ("Cc", "Cf"):
                kept.append(character.lower() if self._lowercases else character)
        tokens, count = list[int](), lost
        for word in "".join(kept).split():
            pieces = self._pieces(word)
            tokens += pieces or [self._unknown]
            lost += 0 if pieces else len(word)
            count += 0 if word in string.punctuation else len(word)
        return tokens, lost, count

    def _pieces(self, word: str) -> list[int] | None:
        """Takes the longest known piece again and again. Returns None if some part has none."""
        if len(word) > MAX_WORD_CHARS:
            return None
        pieces, rest = [], _WORD_START + word
        while rest:
            ends = range(min(len(rest), self._longest), 0, -1)
            if not (end := next((end for end in ends if rest[:end] in self._ids), 0)):
                return None
            pieces.append(self._ids[rest[:end]])
            rest = rest[end:]
        return pieces
