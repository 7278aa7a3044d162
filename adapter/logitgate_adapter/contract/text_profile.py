"""The length, form and words of a decision's cases, by which a state unlike them is known."""

import math
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Japanese and Chinese put no spaces between words, so each character counts as one."""
_TOKEN = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")
_SYMBOL = re.compile(r"[!-/:-@\[-`{-~]")
_BYTES_PER_WORD = 2


def tokens(text: str) -> list[str]:
    """Returns a text's words and numbers, without letter case and punctuation."""
    return _TOKEN.findall(text.casefold())


def words(text: str) -> set[str]:
    return set(filter(str.isalpha, tokens(text)))


def symbols(text: str) -> int:
    """Counts the ASCII punctuation, of which markup, code and stack traces have far more."""
    return len(_SYMBOL.findall(text))


def novelty(unknown: int, count: int, usual_share: float) -> float:
    """Says how clearly a text of `count` words has more unknown ones than usual.

    It grows with the root of the count, as a z-score does, since a few words say little.
    """
    return (unknown - usual_share * count) / math.sqrt(count or 1)


def word_bitmap(known: Collection[str]) -> str:
    """Returns a Bloom filter of the words, in base64. One other word in 16 passes it too."""
    bitmap = bytearray(_BYTES_PER_WORD * len(known) or 1)
    for word in known:
        byte, bit = _place(word, len(bitmap))
        bitmap[byte] |= bit
    return b64encode(bitmap).decode()


@dataclass(frozen=True, kw_only=True)
class TextProfile:
    """Certifying applies this too, so a change to how it judges needs new evidence."""

    max_length: int
    """The most characters of a state that is like the cases."""
    max_symbols: int
    usual_unknown: float
    """The share of a case's words that are unknown, on average."""
    max_novelty: float
    known_words: str
    """The `word_bitmap` of the words that several cases have."""

    def admits(self, text: str) -> bool:
        if len(text) > self.max_length or symbols(text) > self.max_symbols:
            return False
        places = [_place(word, len(self._bitmap)) for word in words(text)]
        unknown = sum(not self._bitmap[byte] & bit for byte, bit in places)
        mostly_known = 2 * unknown <= len(places)
        return mostly_known or novelty(unknown, len(places), self.usual_unknown) <= self.max_novelty

    @cached_property
    def _bitmap(self) -> bytes:
        return b64decode(self.known_words)


def _place(word: str, size: int) -> tuple[int, int]:
    byte, bit = divmod(zlib.crc32(word.encode()) % (8 * size), 8)
    return byte, 1 << bit
