"""A baseline that needs no model: TF-IDF of words, word pairs and runs of characters."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

MAX_WEIGHTS = 1_200_000
"""The limit on terms times options, which keeps the fit within a few hundred megabytes."""
MAX_TERMS = 20_000


def tfidf(teaching: Sequence[str], held_out: Sequence[str], options: int) -> tuple[Any, Any]:
    """Returns a sparse matrix for each part. The terms and their rarity come from `teaching`."""
    texts_with = Counter(term for text in teaching for term in dict.fromkeys(_terms(text)))
    common = texts_with.most_common(min(MAX_TERMS, MAX_WEIGHTS // options))
    columns = {term: column for column, (term, _) in enumerate(common)}
    rarity = np.array([1 + math.log((1 + len(teaching)) / (1 + count)) for _, count in common])

    def matrix(texts: Sequence[str]) -> Any:
        if not texts:
            return csr_array((0, len(columns) or 1), dtype=np.float32)
        places, values = [], []
        for text in texts:
            counts = Counter(columns[term] for term in _terms(text) if term in columns)
            places.append(np.fromiter(counts, np.int32))
            weights = (1 + np.log(np.fromiter(counts.values(), float))) * rarity[places[-1]]
            values.append((weights / (np.linalg.norm(weights) or 1)).astype(np.float32))
        ends = np.cumsum([0, *map(len, places)])
        parts = (np.concatenate(values), np.concatenate(places), ends)
        return csr_array(parts, shape=(len(texts), len(columns) or 1))

    return matrix(teaching), matrix(held_out)


def _terms(text: str) -> Iterator[str]:
    words = re.findall(r"\w+", text.casefold())
    yield from map("_".join, pairwise(words))
    for word in map(" {} ".format, words):
        yield word
        for length in range(3, min(6, len(word))):
            yield from (word[start : start + length] for start in range(len(word) - length + 1))
