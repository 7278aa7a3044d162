"""An environment's history: who released what, on which evidence, and the templates to restore."""

import json
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Self, TypeVar

from pydantic import Field, ValidationError

from logitgate.aws.cloudformation import Snapshot
from logitgate.aws.s3 import Bucket
from logitgate.releases.served import DeployedRelease, Endpoints, StoredRecord, deployment_id
from logitgate_adapter.contract.release import RELEASE_FILE
from logitgate_build.layout import HISTORY, SERVED, release_prefix

_ENTRIES = f"{HISTORY}entries/"
_PENDING = f"{HISTORY}pending.json"

R = TypeVar("R", bound=StoredRecord)


class Hold(StoredRecord):
    """Keeps the next promotion from bringing back what a rollback took out of service."""

    endpoint: str
    marks: dict[str, str]
    """Values of `DeployedRelease` fields. A release that matches all of them is held."""

    @classmethod
    def against(cls, endpoint: str, bad: DeployedRelease, good: DeployedRelease | None) -> Self:
        """Returns a hold on the model, prompt or image that `bad` changed, or else on its id.

        A hold on the id alone is easily escaped, since any edit to a decision makes a new release.
        """
        keys = [
            key
            for key in ("sha256", "prompt", "image_tag")
            if not good or getattr(bad, key) != getattr(good, key)
        ]
        return cls(endpoint=endpoint, marks={key: getattr(bad, key) for key in keys or ["release"]})

    def covers(self, endpoints: Endpoints) -> bool:
        """Says whether these endpoints include a release that is held."""
        served = endpoints.get(self.endpoint)
        return bool(served) and all(getattr(served, key) == it for key, it in self.marks.items())


def holds_for(bad: Endpoints, good: Endpoints) -> tuple[Hold, ...]:
    """Returns a hold for each endpoint whose release a rollback from `bad` to `good` removes."""
    return tuple(
        Hold.against(name, served, good.get(name))
        for name, served in bad.items()
        if name not in good or good[name].release != served.release
    )


class StackRecord(StoredRecord):
    """The releases and gate override that the endpoints stack recorded at its last deploy."""

    endpoints: dict[str, DeployedRelease] = Field(default_factory=dict)
    override: str | None = None


class HistoryEntry(StoredRecord):
    """One deployed state of an environment, with the template and parameters that restore it."""

    number: int
    time: str
    action: str
    """"promote" or "rollback"; "found" for a state that a plain `cdk deploy` made; or "hold",
    which repeats the entry before it, with the holds of a rollback that failed.
    """
    by: str | None = None
    endpoints: dict[str, DeployedRelease]
    template_id: str
    parameters: dict[str, str]
    evidence: dict[str, str] = Field(default_factory=dict)
    """The sha256 of each evidence file, by its path in the manifest folder."""
    commit: str | None = None
    override: str | None = None
    reason: str | None = None
    holds: tuple[Hold, ...] = ()

    @property
    def releases(self) -> str:
        return deployment_id(self.endpoints)

    def repeats(self, other: "HistoryEntry") -> bool:
        """Says whether both entries record the same change, whoever made it and when."""
        same = ("action", "template_id", "parameters", "holds")
        return all(getattr(self, key) == getattr(other, key) for key in same)

    def is_of(self, snapshot: Snapshot) -> bool:
        """Says whether this entry has the snapshot's template and parameters."""
        return (self.template_id, self.parameters) == (snapshot.template_id, snapshot.parameters)


class Pending(StoredRecord):
    """A promotion or rollback that has begun, recorded so that the next command can finish it."""

    action: str
    by: str
    endpoints: dict[str, DeployedRelease] = Field(default_factory=dict)
    """For a promotion, the releases that it deploys."""
    target: int | None = None
    """For a rollback, the number of the history entry that it restores."""
    reason: str | None = None
    holds: tuple[Hold, ...] = ()


class History:
    """The history in an environment's bucket. Hold the environment's lock to write to it."""

    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket

    @cached_property
    def entries(self) -> list[HistoryEntry]:
        """Returns every entry, oldest first."""
        found = [self._read(key, HistoryEntry) for key in sorted(self.bucket.keys(_ENTRIES))]
        return [entry for entry in found if entry]

    @property
    def last(self) -> HistoryEntry | None:
        return self.entries[-1] if self.entries else None

    def ends_with(self, snapshot: Snapshot | None) -> bool:
        return bool(snapshot and self.last and self.last.is_of(snapshot))

    def live(self) -> StackRecord:
        return self._read(SERVED, StackRecord) or StackRecord()

    def live_decisions(self) -> set[str]:
        """Returns the names of the decisions in the releases that are in service."""
        keys = {release_prefix(it.release) + RELEASE_FILE for it in self.live().endpoints.values()}
        releases = [self.bucket.read(key) or {} for key in keys]
        return {it["name"] for release in releases for it in release.get("decisions", ())}

    def pending(self) -> Pending | None:
        return self._read(_PENDING, Pending)

    def holds(self) -> list[tuple[HistoryEntry, Hold]]:
        """Returns the holds in force, each with the rollback that placed it.

        A hold is lifted once a release that it covers is served again.
        """
        active: list[tuple[HistoryEntry, Hold]] = []
        for entry in self.entries:
            active = [(made, hold) for made, hold in active if not hold.covers(entry.endpoints)]
            active += [(entry, hold) for hold in entry.holds]
        return active

    def template_url(self, entry: HistoryEntry) -> str:
        return self.bucket.url(_template_key(entry.template_id))

    def begin(self, pending: Pending) -> None:
        self.bucket.write(_PENDING, pending.model_dump(mode="json"))

    def end(self) -> None:
        self.bucket.delete(_PENDING)

    def archive(self, snapshot: Snapshot) -> dict[str, Any]:
        """Stores a snapshot's template, and returns the fields by which an entry refers to it."""
        self.bucket.write_text(_template_key(snapshot.template_id), json.dumps(snapshot.template))
        return {"template_id": snapshot.template_id, "parameters": snapshot.parameters}

    def append(self, **fields: Any) -> HistoryEntry:
        number = self.last.number + 1 if self.last else 1
        now = datetime.now(UTC).isoformat(timespec="seconds")
        entry = HistoryEntry(**{**fields, "number": number, "time": now})
        self.bucket.write(f"{_ENTRIES}{number:06}.json", entry.model_dump(mode="json"))
        self.entries.append(entry)
        return entry

    def adopt(self, snapshot: Snapshot | None) -> None:
        """Records a state that a plain `cdk deploy` made, so that a rollback can return to it."""
        if snapshot and not self.ends_with(snapshot):
            self.append(action="found", **dict(self.live()), **self.archive(snapshot))

    def _read(self, key: str, kind: type[R]) -> R | None:
        document = self.bucket.read(key)
        try:
            return None if document is None else kind.model_validate(document)
        except ValidationError:
            raise self.bucket.damaged(key) from None


def _template_key(template_id: str) -> str:
    return f"{HISTORY}templates/{template_id}.json"
