"""Puts related rows in groups, each of which lies on one side of the split and in one fold.

Rows are related if they share a ticket, or if their texts are the same or nearly so. A *frequent*
state, which is a text or a template that many separate tickets have, relates none of them. Its rows
are dealt out one by one, so that it is both learned and counted.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from logitgate.cases.case import Case
from logitgate.cases.likeness import (
    FREQUENT,
    MAX_CLUSTER,
    Clusters,
    Shape,
    cluster,
    is_form,
    shape_of,
    without_boilerplate,
)
from logitgate_adapter.decisions import short_hash

_REFERENCE = re.compile(r"\d{4,}")
_BURST = 0.25
"""A few dozen repeats that all lie within this share of a file's time are one thread."""


def grouped(cases: Sequence[Case]) -> list[Case]:
    """Returns the cases with their `group` and `frequent`. The order of the rows has no effect."""
    shapes = [shape_of(case.text) for case in cases]
    tickets, sizes = _tickets(cases)
    groups, frequent, burst = Clusters(sizes), set[int](), _BURST * _period(cases)

    def link(keys: Iterable[tuple[int, Hashable]], *, may_recur: bool) -> None:
        for rows in _sharing(keys):
            separate = {groups.of(tickets[row]) for row in rows}
            recurs = may_recur and len(separate) >= FREQUENT
            if recurs and len(rows) <= MAX_CLUSTER:
                times = [time for row in rows if (time := cases[row].time) is not None]
                recurs = len(times) < len(rows) or max(times) - min(times) >= burst
            if recurs or not groups.join(separate, FREQUENT - 1):
                frequent.update(rows)

    link(enumerate(case.hash for case in cases), may_recur=True)
    link(enumerate(shapes), may_recur=True)
    alike, forms = _alike(cases, shapes)
    link(((row, key) for row, key in enumerate(alike) if row not in frequent), may_recur=False)
    frequent.update(row for row, shape in enumerate(shapes) if shape in forms)
    # Only their order numbers show which rows from a template belong together.
    references = ((row, tuple(_REFERENCE.findall(cases[row].text))) for row in sorted(frequent))
    link(((row, numbers) for row, numbers in references if numbers), may_recur=True)
    names = _names(cases, [groups.of(ticket) for ticket in tickets])
    return [
        replace(case, group="" if name == case.hash else name, frequent=row in frequent)
        for row, (case, name) in enumerate(zip(cases, names, strict=True))
    ]


def relatives(cases: Sequence[Case], others: Sequence[Case]) -> list[list[Case]]:
    """Returns, for each of `others`, a case from each group of `cases` that it is related to."""
    every = [*cases, *others]
    alike, _ = _alike(every, [shape_of(case.text) for case in every])
    marks = [{key, *case.tickets} for key, case in zip(alike, every, strict=True)]
    bearers: dict[Hashable, dict[str, Case]] = defaultdict(dict)
    for case, own in zip(cases, marks, strict=False):
        for mark in own:
            if len(bearers[mark]) < MAX_CLUSTER:
                bearers[mark][case.group_id] = case
    return [
        [case for mark in own for case in bearers.get(mark, {}).values()]
        for own in marks[len(cases) :]
    ]


def _tickets(cases: Sequence[Case]) -> tuple[list[int], list[int]]:
    """Returns the number of each row's ticket, and for each number whether an id stands for it.

    An id that differs in every row may be a message's, and so does not show that rows are separate.
    """
    tickets = Clusters([0] * len(cases))
    threads = _sharing((row, id) for row, case in enumerate(cases) for id in case.tickets)
    for rows in threads:
        tickets.join(rows, 0)
    numbers, sizes = list(map(tickets.of, range(len(cases)))), [0] * len(cases)
    for number, case in zip(numbers, cases, strict=True):
        sizes[number] |= bool(threads and case.tickets)
    return numbers, sizes


def _sharing(keys: Iterable[tuple[int, Hashable]]) -> list[list[int]]:
    """Returns the rows of each key that several have, with the fewest first."""
    rows = defaultdict(list)
    for row, key in keys:
        rows[key].append(row)
    shared = [(len(found), repr(key), found) for key, found in rows.items() if found[1:]]
    return [found for *_, found in sorted(shared)]


def _alike(cases: Sequence[Case], shapes: Sequence[Shape]) -> tuple[list[int], set[Shape]]:
    """Returns a number for each row, which rows that are alike share, and the shapes of forms."""
    labels = dict(sorted(zip(shapes, (case.label for case in cases), strict=True)))
    stripped = without_boilerplate(list(labels), list(labels.values()))
    numbers = dict(zip(labels, cluster(stripped), strict=True))
    forms = {shape for shape, rest in zip(labels, stripped, strict=True) if is_form(shape, rest)}
    return [numbers[shape] for shape in shapes], forms


def _period(cases: Sequence[Case]) -> float:
    """Returns the seconds that the rows span, leaving out a few stray dates at each end."""
    times = sorted(case.time for case in cases if case.time is not None)
    return times[-1 - len(times) // 20] - times[len(times) // 20] if times else 0


def _names(cases: Sequence[Case], groups: Sequence[int]) -> list[str]:
    """Names each row's group by its lowest hash, so that a row which is alone keeps its own.

    A state that is in several groups gets a further hash each time that it occurs.
    """
    homes = Counter(hash for hash, _ in set(zip((it.hash for it in cases), groups, strict=True)))
    seen, lowest = Counter[tuple[str, str]](), dict[int, tuple[bool, str]]()
    rows = zip(cases, groups, strict=True)
    for case, group in sorted(rows, key=lambda it: (it[0].time or -math.inf, it[0].tickets)):
        name = (False, case.hash)
        if homes[case.hash] > 1:
            seen[case.hash, case.label] += 1
            name = (True, short_hash(f"{case.hash} {case.label} {seen[case.hash, case.label]}"))
        lowest[group] = min(lowest.get(group, name), name)
    return [lowest[group][1] for group in groups]
