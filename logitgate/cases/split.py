"""Says which cases fit or teach, which are held out to test the result, and which are the newest.

Only the hash of a case's group decides its part, so reordering rows or changing the model moves no
case, and a new row can move only those that it is related to.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from logitgate.cases.case import Case

WINDOWS = (0.2, 0.1, 0.05, 0.025)
"""The shares of newest rows that are each checked for a late change."""


def holds_out(group_id: str, *, learned: bool) -> bool:
    """A prompted decision holds out two thirds. A learned one holds out half of those."""
    third = int(group_id, 16) % 3
    return third == 1 if learned else third != 0


def with_recency(cases: Sequence[Case]) -> list[Case]:
    if not (starts := _window_starts(cases)):
        return list(cases)
    return [
        case if case.time is None else replace(case, recency=sum(case.time >= it for it in starts))
        for case in cases
    ]


def window_dates(cases: Sequence[Case]) -> tuple[str, ...]:
    """Returns the day on which each window starts, or nothing if the cases have no dates."""
    return tuple(datetime.fromtimestamp(it, UTC).date().isoformat() for it in _window_starts(cases))


def _window_starts(cases: Sequence[Case]) -> list[float]:
    """Returns the windows of rows, and those of groups, which no burst of repeats can fill."""
    dated = sorted(
        (case.time, case.frequent, case.group_id) for case in cases if case.time is not None
    )
    latest = {group: time for time, frequent, group in dated if not frequent}
    both = [time for time, *_ in dated], sorted(latest.values())
    return sorted({times[-math.ceil(it * len(times))] for times in both if times for it in WINDOWS})
