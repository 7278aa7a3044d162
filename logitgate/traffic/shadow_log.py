"""Joins production's log lines with its shadow's, by decision and id.

The lines wait in a temporary database, which spills to disk, so a long log takes no more memory
than a short one. Nothing of a caller's text is kept, even if the server logs it.
"""

import math
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from enum import StrEnum
from itertools import groupby
from typing import Annotated, Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, Field, PositiveInt, TypeAdapter

from logitgate.errors import InputError, LogitgateError
from logitgate.traffic.log import EXPORT, OWN_ID, json_part
from logitgate_adapter.contract.decisions import Action
from logitgate_adapter.contract.questions import shared_part
from logitgate_adapter.contract.telemetry import Variant

COPY_SECONDS = 5
"""How much later than production the shadow may get a request."""


class LeftOut(StrEnum):
    """Why something in the log is not compared."""

    REPEATED_IDS = "repeated_ids"
    EARLIER = "earlier"
    UNNAMED = "unnamed"
    PROBES = "probes"
    SHADOW_ONLY = "shadow_only"
    OTHER_DECISIONS = "other_decisions"
    OUTCOMES = "outcomes"


class LoggedModel(BaseModel, frozen=True):
    name: str
    release: str
    sha256: str


class _Line(BaseModel):
    time: AwareDatetime
    variant: Variant = Variant.PRODUCTION


class _Failure(_Line):
    event: Literal["failure"]
    code: str


class _Decision(_Line):
    event: Literal["decision"]
    id: str
    model: LoggedModel
    total_seconds: float = Field(ge=0, allow_inf_nan=False)
    name: str | None = None
    choice: str = ""
    action: Action = Action.REVIEW
    policy_version: str | None = None
    request_rows: PositiveInt = 1
    synthetic: bool = False


class VariantAnswer(NamedTuple):
    """What production or the shadow made of one request."""

    choice: str
    action: str
    has_policy: bool
    seconds: float


class JoinedRequest(NamedTuple):
    decision: str
    id: str
    production: VariantAnswer
    shadow: VariantAnswer | None
    """None if the request was not copied, or if the shadow did not answer it."""


class JoinedLog:
    """The part of a log in which the newest release of each variant ran beside the other."""

    def __init__(self, database: sqlite3.Connection, lines: Iterable[str], since: datetime) -> None:
        self._database = database
        self.left_out: Counter[LeftOut] = Counter()
        self.ambiguous: Counter[str] = Counter()
        """For each decision, the shadow's answers to repeated ids that may be disagreements."""
        self._last: dict[tuple[Variant, str], tuple[float, LoggedModel]] = {}
        self._request_sizes: Counter[int] = Counter()
        database.execute(
            "CREATE TABLE answers "
            "(name, shared, id, variant, arrived, choice, action, policy, seconds)"
        )
        database.execute("CREATE TABLE failures (variant, arrived, code)")
        rows = self._rows(it for it in _events(lines) if it.time >= since)
        database.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self.models = {variant: self._newest(variant) for variant in Variant}
        changed = max(
            (time for (by, _), (time, model) in self._last.items() if model != self.models[by]),
            default=-math.inf,
        )
        self.start = self._shadows_first(after=changed)
        """When the shadow got its first request after the last change of a release."""
        self._from = max(changed, self.start - COPY_SECONDS)
        self.left_out[LeftOut.EARLIER] += self._value(
            "SELECT count(*) FROM answers WHERE arrived <= ?", self._from
        )

    @property
    def rows_together(self) -> float:
        """The number of rows in the request of a row that production answered, on average."""
        sizes = self._request_sizes
        return sum(size * rows for size, rows in sizes.items()) / sizes.total() if +sizes else 1

    def failures(self, variant: Variant) -> Counter[str]:
        """Counts by code the requests that failed. Their lines name no id or decision."""
        query = "SELECT code, count(*) FROM failures WHERE variant = ? AND arrived >= ? GROUP BY 1"
        return Counter(dict(self._database.execute(query, (variant, self.start))))

    def answers(self, variant: Variant) -> int:
        query = "SELECT count(*) FROM answers WHERE variant = ? AND arrived >= ?"
        return self._value(query, variant, self.start)

    def requests(self) -> Iterator[JoinedRequest]:
        """Yields each request that production answered, and adds the rest to `left_out`."""
        query = "SELECT * FROM answers WHERE arrived > ? ORDER BY name, shared"
        for (name, _), rows in groupby(self._database.execute(query, (self._from,)), _key):
            found, repeated, latest, choices, copies = {}, False, 0.0, set(), 0
            ids = {}
            for _, _, id, variant, arrived, *answer in rows:
                ids[variant] = id
                repeated |= variant in found
                found[variant], latest = VariantAnswer(*answer), max(latest, arrived)
                choices.add(found[variant].choice)
                copies += variant == Variant.SHADOW
            if repeated:
                self.ambiguous[name] += copies if len(choices) > 1 else 0
                self.left_out[LeftOut.REPEATED_IDS] += 1
            elif latest < self.start:
                self.left_out[LeftOut.EARLIER] += 1
            elif Variant.PRODUCTION not in found:
                self.left_out[LeftOut.SHADOW_ONLY] += 1
            else:
                id, ours = ids[Variant.PRODUCTION], found[Variant.PRODUCTION]
                yield JoinedRequest(name, id, ours, found.get(Variant.SHADOW))

    def _rows(self, events: Iterable[_Decision | _Failure]) -> Iterator[tuple[object, ...]]:
        """Yields the answers to store, and takes note of every other event."""
        for it in events:
            if isinstance(it, _Failure):
                failure = (it.variant, it.time.timestamp(), it.code)
                self._database.execute("INSERT INTO failures VALUES (?, ?, ?)", failure)
                continue
            arrived, key = it.time.timestamp() - it.total_seconds, (it.variant, it.model.release)
            if key not in self._last or self._last[key][0] < arrived:
                self._last[key] = arrived, it.model
            if it.synthetic or OWN_ID.fullmatch(it.id):
                self.left_out[LeftOut.PROBES] += 1
            elif it.name is None:
                self.left_out[LeftOut.UNNAMED] += 1
            else:
                self._request_sizes[it.request_rows] += it.variant is Variant.PRODUCTION
                answer = it.choice, str(it.action), bool(it.policy_version), it.total_seconds
                yield it.name, shared_part(it.id), it.id, str(it.variant), arrived, *answer

    def _newest(self, variant: Variant) -> LoggedModel:
        if found := [last for (by, _), last in self._last.items() if by is variant]:
            return max(found, key=lambda last: last[0])[1]
        cause = f"the log holds no answer of the {variant} variant"
        if failed := self._value("SELECT count(*) FROM failures WHERE variant = ?", variant):
            raise LogitgateError(f"{cause}, and {failed:,} failures", "read their codes in the log")
        if not self._last:
            raise InputError("the log holds no line of a server's answer", EXPORT)
        raise InputError(cause, "check that it is deployed, and the log's time span")

    def _shadows_first(self, after: float) -> float:
        query = (
            "SELECT min(arrived) FROM (SELECT variant, arrived FROM answers UNION ALL "
            "SELECT variant, arrived FROM failures) WHERE variant = ? AND arrived > ?"
        )
        first = self._database.execute(query, (Variant.SHADOW, after)).fetchone()[0]
        return math.inf if first is None else float(first)

    def _value(self, query: str, *parameters: object) -> int:
        return int(self._database.execute(query, parameters).fetchone()[0])


@contextmanager
def joined(lines: Iterable[str], since: datetime) -> Iterator[JoinedLog]:
    try:
        with closing(sqlite3.connect("")) as database:  # Without a name, it is a temporary file.
            yield JoinedLog(database, lines, since)
    except sqlite3.OperationalError as error:
        fix = "set TMPDIR to a folder with more room, or shorten the span with --since"
        raise LogitgateError(f"cannot sort the log: {error}", fix) from None


def _events(lines: Iterable[str]) -> Iterator[_Decision | _Failure]:
    adapter = TypeAdapter[_Decision | _Failure](
        Annotated[_Decision | _Failure, Field(discriminator="event")]
    )
    for line in lines:
        try:
            yield adapter.validate_json(json_part(line))
        except ValueError:  # It is llama.cpp's own, another event, or one that was cut short.
            continue


def _key(row: tuple[str, ...]) -> tuple[str, ...]:
    return row[:2]
