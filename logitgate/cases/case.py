"""A labelled case, a set of them, and the split between those that teach and those that test.

Only the hash of a case's group decides its part, so reordering rows or changing the model moves no
case, and a new row can move only those that it is related to.
"""

import json
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from logitgate.cases.keys import HashKey
from logitgate_adapter.contract.decisions import NamedDecision, short_hash
from logitgate_adapter.contract.fields import readable_text
from logitgate_adapter.contract.wire import Row, State

_MARKS = ("label", "must_pass", "own_sample", "frequent", "burst", "recency")

SKIPPED = "(skipped)"
"""The label of a drawn row that nobody labelled. It teaches nothing, and no answer is right."""
WINDOWS = (0.2, 0.1, 0.05, 0.025)
"""The shares of newest rows that are each checked for a late change."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Case:
    """One labelled case: the row to send, the hash of its state, and the right option's id."""

    row: Row
    hash: str
    label: str
    must_pass: bool = False
    own_sample: bool = False
    example: bool = False
    place: str = ""
    """Its file's name and its line there."""
    key: HashKey | None = None
    """The key of a private case. `hash` and `group` are unkeyed, and are then never stored."""
    cache: bool = True
    """Whether its features may be kept on this disk. Those of a file in S3 are not, by default."""
    tickets: tuple[str, ...] = ()
    """The ids of its ticket, thread or conversation, or of the group that the user named."""
    time: float | None = None
    """When it came, in seconds since 1970."""
    group: str = ""
    """The hash that names its group, unless that is its own."""
    frequent: bool = False
    """Whether its state is a frequent one, which may lie on both sides of the split."""
    burst: bool = False
    """Whether its frequent state came only within a short time, as in an outage."""
    recency: int = 0
    """How many of the windows of newest rows it is in."""

    @property
    def drawn(self) -> bool:
        """Whether it is from the random sample of all traffic."""
        return not (self.must_pass or self.own_sample or self.example)

    @property
    def group_id(self) -> str:
        return self.group or self.hash

    @property
    def stored_hash(self) -> str:
        return self.key.apply(self.hash) if self.key else self.hash

    @property
    def stored_group(self) -> str:
        return self.key.apply(self.group) if self.key and self.group else self.group

    @property
    def name(self) -> str:
        """What reports call it. An id can be as private as the text, as an e-mail address is."""
        return self.place if self.key else self.row.id

    @property
    def marks(self) -> dict[str, Any]:
        """The fields that its scores carry into a run."""
        hashes = {"hash": self.stored_hash, "group": self.stored_group}
        return hashes | {name: getattr(self, name) for name in _MARKS}

    @property
    def ticket_ids(self) -> set[str]:
        """Its `tickets` without the places of their columns, which differ from file to file."""
        return {ticket.partition(" ")[2] for ticket in self.tickets}

    @property
    def text(self) -> str:
        return readable_text(self.row.state)


@dataclass(frozen=True)
class CaseSet:
    cases: Sequence[Case]
    blanks: int = 0
    """How many rows were left out, as they have no state or no label."""
    ticket_columns: Sequence[str] = ()
    time_column: str | None = None
    has_ids: bool = False
    examples: Sequence[Case] = ()
    announced: frozenset[str] = frozenset()
    """The labels of the examples that may be newer than the cases, and so show today's traffic."""
    dropped: int = 0
    """How many examples and rows of options' own samples were left out, as they match cases."""
    warnings: Sequence[str] = ()
    checksums: Sequence[str] = ()
    """Those of the bytes that were read, one for each file, in the order of `Decision.files`."""
    content_key: HashKey | None = None
    """The key that follows from the file's bytes, for private cases that have no other."""

    @property
    def key(self) -> HashKey | None:
        return self.cases[0].key

    def keyed(self, key: HashKey | None) -> "CaseSet":
        """Returns the cases under this key. Must-pass cases are in git anyway, and take none."""
        cases = [case if case.must_pass else replace(case, key=key) for case in self.cases]
        return replace(self, cases=cases, examples=[replace(it, key=key) for it in self.examples])

    @property
    def drawn(self) -> list[Case]:
        return [case for case in self.cases if case.drawn]

    @property
    def labels(self) -> Counter[str]:
        """How many drawn rows each option has."""
        return Counter(case.label for case in self.drawn if case.label != SKIPPED)

    @property
    def repeats(self) -> int:
        """How many rows have the state of an earlier one."""
        return len(drawn := self.drawn) - len({case.hash for case in drawn})

    @property
    def conflicts(self) -> int:
        """How many states have more than one label."""
        labelled = {(case.hash, case.row.question, case.label) for case in self.drawn}
        return sum(count > 1 for count in Counter(it[:2] for it in labelled).values())


def asking(cases: Iterable[Case], decision: NamedDecision) -> list[Case]:
    """Returns the cases with rows that have this wording."""
    wording = {key: getattr(decision, key) for key in ("question", "options", "layout")}
    return [replace(case, row=replace(case.row, **wording)) for case in cases]


def state_hash(state: State) -> str:
    """Hashes a state, ignoring its spacing, the order of its keys and its Unicode normal form."""
    text = state if isinstance(state, str) else json.dumps(state, sort_keys=True)
    return short_hash(" ".join(unicodedata.normalize("NFC", text).split()))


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
