"""Measures the length, form and words of the teaching cases: the ground that was tested."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from logitgate.cases.case import Case
from logitgate_adapter.contract.plain_text import ADDRESS
from logitgate_adapter.contract.text_profile import (
    TextProfile,
    novelty,
    symbols,
    word_bitmap,
    words,
)

MIN_GROUPS = 3
"""A word is known only if this many groups have it, so that no one ticket's words are kept."""
MAX_WORDS = 2000
_USUAL = 0.99
"""The share of the cases that set each limit, so that a few odd ones do not widen it."""
_FAR = 1.5
_SPARE_LENGTH, _SPARE_SYMBOLS = 40, 10
"""With short or plain cases, `_FAR` alone would leave no room for a few more words."""


def profile_of(cases: Sequence[Case]) -> TextProfile | None:
    """Sets the limit on unknown words by judging each case without its own group's words."""
    if not cases:
        return None
    own = [words(case.text) for case in cases]
    by_group: dict[str, set[str]] = defaultdict(set)
    for case in cases:  # The profile is committed, and an address names a person.
        by_group[case.group_id] |= words(ADDRESS.sub(" ", case.text))
    groups_with = Counter(word for found in by_group.values() for word in found)
    too_rare = sorted(groups_with.values(), reverse=True)[MAX_WORDS:]
    least = max(MIN_GROUPS, too_rare[0] + 1 if too_rare else 0)
    counts = [(sum(groups_with[word] <= least for word in it), len(it)) for it in own]
    usual = sum(unknown for unknown, _ in counts) / (sum(map(len, own)) or 1)
    return TextProfile(
        max_length=_far_above([len(case.text) for case in cases], _SPARE_LENGTH),
        max_symbols=_far_above([symbols(case.text) for case in cases], _SPARE_SYMBOLS),
        usual_unknown=usual,
        max_novelty=_usual_most([novelty(*it, usual) for it in counts]),
        known_words=word_bitmap([word for word, count in groups_with.items() if count >= least]),
    )


def _far_above(values: Sequence[int], spare: int) -> int:
    return int(max(_FAR * (most := _usual_most(values)), most + spare))


def _usual_most(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(_USUAL * len(values)) - 1]
