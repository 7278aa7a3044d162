"""The words of a state as a vector of integers, which a head reads beside the model's features.

A term is a word, two words in a row, or four characters of a word, and is known by its hash. Its
value is its TF-IDF. Heads are bound to all of this, so a change needs a new format of heads.
"""

import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from logitgate_adapter.contract.plain_text import Passages, words_of
from logitgate_adapter.prompts.readout import UNIT

Hashes = NDArray[np.uint32]

_ASIDE, _ASIDE_WEIGHT = zlib.crc32(b"aside"), 0.5
"""Quotes and signatures have terms of their own, so a head learns how much they are worth."""
_MULTIPLIER, _SPACE = np.uint64(0x9E3779B97F4A7C15), ord(" ")


class Terms(NamedTuple):
    """The terms of one passage."""

    hashes: Hashes
    amounts: NDArray[np.int32]
    """1 for a term that occurs once, and 1 more for each doubling."""
    weight: float


class WordVector(NamedTuple):
    columns: NDArray[np.intp]
    """The place of each known term in the lexicon. Two passages may name the same one."""
    values: NDArray[np.int64]
    known: float
    """The share of the author's own terms that are in the lexicon."""


class Lexicon(NamedTuple):
    """The terms that a head knows, in the order of their hashes, and how telling each one is."""

    hashes: Hashes
    rarity: NDArray[np.uint8]

    def vector(self, terms: list[Terms]) -> WordVector:
        """Each passage has length `UNIT` times its weight, so a long body drowns no subject."""
        columns, values = [np.zeros(0, np.intp)], [np.zeros(0, np.int64)]
        found = count = 0
        for hashes, amounts, weight in terms if len(self.hashes) else ():
            places = np.searchsorted(self.hashes, hashes) % len(self.hashes)
            known = self.hashes[places] == hashes
            columns.append(places[known])
            own = amounts[known].astype(np.int64) * self.rarity[columns[-1]]
            length = math.sqrt(int(own @ own)) or 1
            values.append(np.rint(own * (UNIT * weight / length)).astype(np.int64))
            if weight != _ASIDE_WEIGHT:
                found, count = found + len(own), count + len(hashes)
        share = round(found / max(count, 1), 4)
        return WordVector(np.concatenate(columns), np.concatenate(values), share)


def terms_of(passages: Passages) -> list[Terms]:
    return list(_terms(passages))


def is_whole_word(hashes: Hashes) -> NDArray[np.bool_]:
    """Tells the words and pairs of words from the runs of characters."""
    return (hashes % 2).astype(bool)


def _terms(passages: Passages) -> Iterator[Terms]:
    for field, text in passages.own.items():
        if words := words_of(text):
            yield _counted(1, _of_words(words, 0, field), _of_characters(words))
    if words := words_of(passages.aside):
        yield _counted(_ASIDE_WEIGHT, _of_words(words, _ASIDE, ""))


def _of_words(words: list[str], salt: int, field: str) -> Hashes:
    """In a field, a word also has a term for that field, since "from" is not "to"."""
    each = np.array([zlib.crc32(word.encode(), salt) for word in words], np.uint64)
    keys = [each, _joined(each[:-1] + 1, each[1:])]
    if field:
        keys.append(_joined(each + 2, np.uint64(zlib.crc32(field.encode()))))
    return _hashed(np.concatenate(keys), kind=1)


def _of_characters(words: list[str]) -> Hashes:
    codes = np.frombuffer(f" {' '.join(words)} ".encode("utf-32-le"), "<u4").astype(np.uint64)
    pairs, inside = _joined(codes[:-1], codes[1:]), codes[1:-1] != _SPACE
    return _hashed(_joined(pairs[:-2] * _MULTIPLIER, pairs[2:])[inside[:-1] & inside[1:]], kind=0)


def _joined(
    first: NDArray[np.uint64], second: NDArray[np.uint64] | np.uint64
) -> NDArray[np.uint64]:
    return first * _MULTIPLIER + second


def _hashed(keys: NDArray[np.uint64], *, kind: int) -> Hashes:
    """The last bit of a hash is its term's kind."""
    return (keys * _MULTIPLIER >> 33 << 1 | kind).astype(np.uint32)


def _counted(weight: float, *kinds: Hashes) -> Terms:
    hashes, counts = np.unique(np.concatenate(kinds), return_counts=True)
    return Terms(hashes, np.frexp(counts)[1], weight)
