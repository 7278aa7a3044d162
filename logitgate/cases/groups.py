"""Puts related rows in groups, each of which lies on one side of the split and in one fold.

Rows are related if they share a ticket, or if their texts are the same or nearly so. A *frequent*
state, which is a text or a template that many separate tickets have, relates none of them. Its rows
are dealt out one by one, so that it is both learned and counted.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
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
from logitgate_adapter.contract.decisions import short_hash

_NUMBER = re.compile(r"\d{4,}")
_TAG = re.compile(r"(?:#|\b[A-Z]{2,}-?|\b(?i:ticket|case|ref|reference):? )(\d{4,})")
_REPLY = re.compile(r"\s*+(subject:\s*+)?((?:(?:re|fwd?|aw|wg):\s*+)*+)(.++)\n", re.IGNORECASE)
_BURST = 0.25
"""Repeats that all lie within this share of a file's time came in a burst."""
_MOST_ROWS = FREQUENT * MAX_CLUSTER - 1
"""No link makes a larger group. A ticket with an id counts as `MAX_CLUSTER` rows."""
_MANY_THREADS = 15
_AGREED = 0.9

_Keys = Iterable[tuple[int, Hashable]]
"""Rows, each with a key. Those with the same key are related."""


def grouped(cases: Sequence[Case]) -> list[Case]:
    """Returns the cases with their `group`, `frequent` and `burst`. Their order has no effect."""
    shapes = [shape_of(case.text) for case in cases]
    links = _Links(cases)
    alike, forms = _alike(cases, shapes)
    links.repeats(_families(cases, alike))
    others = [row for row in range(len(cases)) if row not in links.frequent]
    links.repeats(((row, cases[row].hash) for row in others), thread_size=_longest_thread(cases))
    links.repeats((row, shapes[row]) for row in others)
    for rows in _sharing(it for it in enumerate(alike) if it[0] not in links.frequent):
        links.frequent.update(() if links.join(rows) else rows)
    links.frequent.update(row for row, shape in enumerate(shapes) if shape in forms)
    for keys in (_references(cases, links.frequent), _subjects(cases)):
        for rows in _sharing(keys):
            if len(rows) <= MAX_CLUSTER:
                links.join(rows)
    names = _names(cases, links.groups)
    return [
        replace(
            case,
            group="" if name == case.hash else name,
            frequent=row in links.frequent,
            burst=row in links.burst,
        )
        for row, (case, name) in enumerate(zip(cases, names, strict=True))
    ]


class _Links:
    """The groups so far, which start as the tickets, and the rows that are found to be frequent."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases, self._short_time = cases, _BURST * _period(cases)
        self._tickets, sizes = _tickets(cases)
        self._clusters = Clusters(sizes)
        self.frequent, self.burst = set[int](), set[int]()

    @property
    def groups(self) -> list[int]:
        return list(map(self._clusters.of, self._tickets))

    def join(self, rows: Sequence[int]) -> bool:
        return self._clusters.join((self._tickets[row] for row in rows), _MOST_ROWS)

    def repeats(self, keys: _Keys, thread_size: int = 0) -> None:
        """Joins the rows of each key, or marks them as frequent if they are over `thread_size`."""
        for rows in _sharing(keys):
            cases = [self._cases[row] for row in rows]
            times = [case.time for case in cases if case.time is not None]
            burst = len(times) == len(rows) and max(times) - min(times) < self._short_time
            separate = {self._clusters.of(self._tickets[row]) for row in rows}
            most = MAX_CLUSTER if burst and not all(case.tickets for case in cases) else 0
            is_thread = len(separate) < FREQUENT or len(rows) <= max(most, thread_size)
            if not (is_thread and self.join(rows)):
                self.frequent.update(rows)
                self.burst.update(rows if burst else ())


def _families(cases: Sequence[Case], alike: Sequence[int]) -> _Keys:
    """Yields the rows of each request that many tickets make, in several wordings or languages.

    No one wording need be frequent, but tickets that have two of them join them up. A chain of very
    many tickets, or of several labels, runs through greetings instead, and is no family.
    """
    tickets, sizes = _tickets(cases)
    chains, linking = Clusters([0] * len(cases)), list[int]()
    for rows in _sharing((row, key) for row, key in enumerate(alike) if sizes[row] > 1):
        if len(separate := {tickets[row] for row in rows}) > 1:
            chains.join(separate, 0)
            linking += rows
    for rows in _sharing((row, chains.of(tickets[row])) for row in linking):
        agreeing = max(Counter(cases[row].label for row in rows).values())
        size = len({tickets[row] for row in rows})
        if agreeing >= _AGREED * len(rows) and FREQUENT <= size <= MAX_CLUSTER:
            yield from ((row, rows[0]) for row in rows)


def _longest_thread(cases: Sequence[Case]) -> int:
    """Returns up to how many repeats are one ticket, in a file that has a row for each event.

    Traffic has a few states far more often than the rest, and many only once. Such a file instead
    has many texts about equally often. For any other file, or one with ticket ids, it returns 0.
    """
    counts = sorted(Counter(case.hash for case in cases if not case.tickets).values())
    often = [count for count in counts if count >= FREQUENT]
    if len(often) < max(_MANY_THREADS, counts.count(1) / 4):
        return 0
    usual, high = often[len(often) // 2], often[len(often) * 9 // 10]
    return 5 * usual if high <= 2.5 * usual else 0


def _references(cases: Sequence[Case], frequent: Collection[int]) -> _Keys:
    """Yields a ticket's tag, such as #4801, and the numbers that a template is filled in with."""
    for row, case in enumerate(cases):
        numbers = _NUMBER.findall(case.text) if row in frequent else _TAG.findall(case.text)[:1]
        if numbers:
            yield row, tuple(numbers)


def _subjects(cases: Sequence[Case]) -> _Keys:
    """Yields the first line of each mail, if some mail replies to that line."""
    lines = {row: match for row, case in enumerate(cases) if (match := _REPLY.match(case.text))}
    subjects = {row: match[3].strip().casefold() for row, match in lines.items()}
    answered = {subjects[row] for row, match in lines.items() if match[2]}
    return ((row, subject) for row, subject in subjects.items() if subject in answered)


def relatives(cases: Sequence[Case], others: Sequence[Case]) -> list[list[Case]]:
    """Returns, for each of `others`, a case from each group of `cases` that it is related to."""
    every = [*cases, *others]
    alike, _ = _alike(every, [shape_of(case.text) for case in every])
    marks = [{key, *case.ticket_ids} for key, case in zip(alike, every, strict=True)]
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
    """Returns the number of each row's ticket, and the size that each number counts as.

    An id that differs in every row may be a message's, so then a row counts as if it had none.
    """
    tickets = Clusters([0] * len(cases))
    threads = _sharing((row, id) for row, case in enumerate(cases) for id in case.tickets)
    for rows in threads:
        tickets.join(rows, 0)
    sizes = [MAX_CLUSTER if threads and case.tickets else 1 for case in cases]
    return list(map(tickets.of, range(len(cases)))), sizes


def _sharing(keys: _Keys) -> list[list[int]]:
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
    groups_of = Counter(
        hash for hash, _ in set(zip((it.hash for it in cases), groups, strict=True))
    )
    seen, lowest = Counter[tuple[str, str]](), dict[int, tuple[bool, str]]()
    rows = zip(cases, groups, strict=True)
    for case, group in sorted(rows, key=lambda it: (it[0].time or -math.inf, it[0].tickets)):
        name = (False, case.hash)
        if groups_of[case.hash] > 1:
            seen[case.hash, case.label] += 1
            name = (True, short_hash(f"{case.hash} {case.label} {seen[case.hash, case.label]}"))
        lowest[group] = min(lowest.get(group, name), name)
    return [lowest[group][1] for group in groups]
