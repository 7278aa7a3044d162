"""Finds the boilerplate and the terms of the teaching cases, and makes a matrix of their words."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from logitgate.cases.case import Case
from logitgate.cases.likeness import FREQUENT
from logitgate.cases.profile import MIN_GROUPS
from logitgate_adapter.contract.plain_text import Passages, passages_of, sentence_key, sentences_of
from logitgate_adapter.engine.words import Lexicon, Terms, is_whole_word, terms_of
from logitgate_adapter.prompts.readout import UNIT

MAX_TERMS = 50_000
MAX_WEIGHTS = 1_500_000
"""The limit on terms times options. Each weight takes a byte of the head's file."""
_SURPRISE = 6
"""A log likelihood ratio that chance exceeds about once in 4,000 times."""
_RARITY_UNIT = 8
_WORD_BOOST = 2
"""A word would otherwise be outweighed by its own runs of characters."""


class TeachingWords(NamedTuple):
    boilerplate: frozenset[int]
    lexicon: Lexicon
    matrix: Any
    """A sparse matrix, in which a case's row is the server's vector over `UNIT`."""
    known: NDArray[np.float64]
    """The share of each case's terms that are in the lexicon."""


def teaching_passages(cases: Sequence[Case]) -> tuple[list[Passages], frozenset[int]]:
    """Returns each case's passages, and the boilerplate that was set aside in them."""
    passages = [passages_of(case.row.state) for case in cases]
    if boilerplate := _boilerplate(cases, passages):
        passages = [passages_of(case.row.state, boilerplate) for case in cases]
    return passages, boilerplate


def teaching_words(
    passages: Sequence[Passages],
    boilerplate: frozenset[int],
    groups: NDArray[np.intp],
    options: int,
) -> TeachingWords:
    terms = list(map(terms_of, passages))
    lexicon = _lexicon(terms, groups, options)
    return TeachingWords(boilerplate, lexicon, *_vectors(lexicon, terms))


def _boilerplate(cases: Sequence[Case], passages: Sequence[Passages]) -> frozenset[int]:
    """Returns the keys of the sentences that many tickets have, and that point to no option."""
    labels: dict[int, dict[str, str]] = defaultdict(dict)
    for case, found in zip(cases, passages, strict=True):
        for text in filter(None, found.own.values()):
            for sentence in sentences_of(text):
                labels[sentence_key(sentence)][case.group_id] = case.label
    usual = Counter(case.label for case in cases)

    def is_stock(by_group: dict[str, str]) -> bool:
        counts = Counter(by_group.values()).items()
        return not any(_tells(n, len(by_group), usual[it] / len(cases)) for it, n in counts)

    return frozenset(key for key, it in labels.items() if len(it) >= FREQUENT and is_stock(it))


def _tells(count: int, total: int, usual: float) -> bool:
    """Says whether an option's share goes halfway to 1, or grows by half and beyond chance."""
    expected = total * usual
    surprise = count * math.log(count / expected) - count + expected
    return 2 * count / total >= 1 + usual or (count > 1.5 * expected and surprise > _SURPRISE)


def _lexicon(terms: Sequence[list[Terms]], groups: NDArray[np.intp], options: int) -> Lexicon:
    """Takes the commonest terms. The head is committed, so a term must be in several groups."""
    pairs = [
        it.hashes.astype(np.uint64) << 32 | np.uint64(group)
        for own, group in zip(terms, groups, strict=True)
        for it in own
    ]
    ordered = np.sort(np.concatenate([np.zeros(0, np.uint64), *pairs]))
    distinct = np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))
    hashes, counts = np.unique((distinct >> 32).astype("<u4"), return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: min(MAX_TERMS, MAX_WEIGHTS // options)]
    kept = np.sort(commonest[counts[commonest] >= MIN_GROUPS])
    rarity = 1 + np.log((groups.max() + 2) / (counts[kept] + 1))
    rarity *= _RARITY_UNIT * np.where(is_whole_word(hashes[kept]), _WORD_BOOST, 1)
    return Lexicon(hashes[kept], np.rint(rarity).clip(1, 255).astype(np.uint8))


def _vectors(lexicon: Lexicon, terms: Sequence[list[Terms]]) -> tuple[Any, NDArray[np.float64]]:
    columns, values, known = [], [], []
    for vector in map(lexicon.vector, terms):
        columns.append(vector.columns.astype(np.int32))
        values.append((vector.values / UNIT).astype(np.float32))
        known.append(vector.known)
    ends = np.cumsum([0, *map(len, columns)], dtype=np.int32)
    parts = (np.concatenate(values), np.concatenate(columns), ends)
    return csr_array(parts, shape=(len(terms), len(lexicon.hashes))), np.array(known)
