"""Finds texts that are nearly the same, such as a message and its follow-up, in linear time.

Two texts are alike if their runs of four characters have a Jaccard index of 0.6, or if one quotes
the other. At 0.5, ordinary paraphrases would chain up: Banking77's largest cluster would have over
800 rows. Each text is compared only with the few that share most of its rarer pairs of words.
"""

import unicodedata
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from logitgate_adapter.contract.plain_text import ADDRESS
from logitgate_adapter.contract.text_profile import tokens

MIN_JACCARD = 0.6
MAX_CLUSTER = 50
"""No chain of likenesses joins more texts than this, and a passage in more is boilerplate."""
FREQUENT = 10
"""What occurs in this many separate tickets is part of the traffic, and relates none of them."""
_GRAM = 4
_MIN_QUOTED_GRAMS, _MIN_QUOTED_SHARE = 30, 0.9
_END_WORDS = 200
"""Of a long text, only this many words at each end count."""
_PASSAGE_WORDS = 6
_MAX_PASSAGES = 2_000_000
_ONE_TOPIC = 0.7
"""A thread's messages share a label. A passage whose texts agree less than this is a signature."""
_SLOT_WORDS = 3
_KEYS, _CANDIDATES, _COMPARISONS = 48, 120, 6

Shape = tuple[str, ...]
"""A text's words. Each number, code and address is "0", so that a template has one shape."""


def shape_of(text: str) -> Shape:
    plain = ADDRESS.sub("0", unicodedata.normalize("NFKC", text))
    found = [word if word.isalpha() else "0" for word in tokens(plain)]
    found = [word for before, word in pairwise(["", *found]) if not before == word == "0"]
    del found[_END_WORDS:-_END_WORDS]
    return tuple(found) or (text.strip(),)


class Clusters:
    """Disjoint sets of numbers (union-find). Each number starts alone, with its own size."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._parents = list(range(len(sizes)))
        self._sizes = list(sizes)

    def of(self, member: int) -> int:
        while (parent := self._parents[member]) != member:
            self._parents[member] = self._parents[parent]
            member = parent
        return member

    def join(self, members: Iterable[int], most: int) -> bool:
        """Joins the members' sets, unless that would make one of over `most`. Says if it did."""
        first, *others = roots = sorted(set(map(self.of, members)))
        if (size := sum(self._sizes[root] for root in roots)) > most:
            return False
        self._sizes[first] = size
        for root in others:
            self._parents[root] = first
        return True


def without_boilerplate(shapes: Sequence[Shape], labels: Sequence[str]) -> list[Shape]:
    """Removes footers, signatures and the fixed parts of forms, which unrelated texts share."""
    counts = Counter[int]()
    room = _MAX_PASSAGES
    for shape in shapes:
        counts.update(set(_passages(shape)))
        if len(counts) > room:
            counts = Counter({passage: count for passage, count in counts.items() if count > 1})
            room = len(counts) + _MAX_PASSAGES
    topics = {passage: Counter[str]() for passage, count in counts.items() if count >= FREQUENT}
    for shape, label in zip(shapes, labels, strict=True):
        for passage in topics.keys() & _passages(shape):
            topics[passage][label] += 1
    stock = {
        passage
        for passage, seen in topics.items()
        if seen.total() > MAX_CLUSTER or max(seen.values()) < _ONE_TOPIC * seen.total()
    }

    def stripped(shape: Shape) -> Shape:
        if not stock or stock.isdisjoint(_passages(shape)):
            return shape
        starts = [start for start, passage in enumerate(_passages(shape)) if passage in stock]
        covered = {start + step for start in starts for step in range(_PASSAGE_WORDS)}
        return tuple(word for place, word in enumerate(shape) if place not in covered)

    return list(map(stripped, shapes))


def is_form(shape: Shape, stripped: Shape) -> bool:
    """Says whether a text is boilerplate with a slot or two, such as a name, filled in."""
    return len(stripped) <= _SLOT_WORDS and stripped != shape


def cluster(shapes: Sequence[Shape]) -> list[int]:
    """Returns a number for each shape, which those that are alike share. The closest join first."""
    clusters = Clusters([1] * len(shapes))
    for _, *pair in sorted(_alike_pairs(shapes), reverse=True):
        clusters.join(pair, MAX_CLUSTER)
    return list(map(clusters.of, range(len(shapes))))


def _passages(shape: Shape) -> Iterator[int]:
    return map(hash, zip(*(shape[start:] for start in range(_PASSAGE_WORDS)), strict=False))


def _alike_pairs(shapes: Sequence[Shape]) -> Iterator[tuple[float, int, int]]:
    @lru_cache(1024)
    def grams(number: int) -> set[str]:
        text = f" {' '.join(shapes[number])} "
        return {text[start : start + _GRAM] for start in range(len(text) - _GRAM + 1)}

    # Arrays keep their numbers side by side, where in a large file lists would miss the cache.
    keys = [array("I", _keys(shape)) for shape in shapes]
    holders: dict[int, array[int]] = defaultdict(lambda: array("I"))
    for number, own in enumerate(keys):
        for key in own:
            holders[key].append(number)
    for number, own in enumerate(keys):
        candidates = array("I")
        for others in sorted(map(holders.__getitem__, own), key=len):
            if len(candidates) + len(others) > _CANDIDATES + len(own):
                break
            candidates += others
        shared = Counter(candidates)
        del shared[number]
        mine = set(own)
        for other, _ in shared.most_common(_COMPARISONS):
            # Most candidates share a chance phrase, which the keys show at a tenth of the cost.
            if 3 * len(mine.intersection(keys[other])) < min(len(own), len(keys[other])):
                continue
            if likeness := _likeness(grams(number), grams(other)):
                yield likeness, number, other


def _keys(shape: Shape) -> list[int]:
    """Returns hashes of a text's runs of two and three words: the lowest, if there are many."""
    pairs = list(map(" ".join, pairwise(shape)))
    runs = [*pairs, *map(" ".join, zip(pairs, shape[2:], strict=False))]
    if len(shape) <= _SLOT_WORDS:
        runs += shape
    return sorted({zlib.crc32(run.encode(errors="replace")) for run in runs})[:_KEYS]


def _likeness(first: set[str], second: set[str]) -> float:
    """Returns the Jaccard index of two texts that are alike, and otherwise 0."""
    shared, shorter = len(first & second), min(len(first), len(second))
    jaccard = shared / (len(first) + len(second) - shared or 1)
    quoted = shorter >= _MIN_QUOTED_GRAMS and shared >= _MIN_QUOTED_SHARE * shorter
    return jaccard if quoted or jaccard >= MIN_JACCARD else 0
