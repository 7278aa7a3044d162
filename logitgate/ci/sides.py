"""Reads the two sides of a change, and pairs how each decision is served before and after it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from logitgate.aws.cdk import stack_templates
from logitgate.errors import LogitgateError
from logitgate.releases.snapshot import SNAPSHOT_FILE, SNAPSHOT_FOLDER, ManifestSnapshot
from logitgate_adapter.contract.decisions import short_hash


class NoSnapshotError(LogitgateError):
    """A synthesized app has no snapshot that this logitgate can use."""

    code = "no_snapshot"


@dataclass(frozen=True, kw_only=True)
class Serving:
    """How a decision is answered on one kind of hardware."""

    scorer: tuple[str | None, ...] = ()
    """What determines its answers: the model, the wording and any head. Empty if it is unserved."""
    terms: str = ""
    """What else its evidence depends on."""
    advisory: bool = False
    evidence: str | None = None
    """The name of the evidence's copy, which is a hash of its content."""
    folder: Path = field(default=Path(), compare=False)


class Transition(NamedTuple):
    decision: str
    hardware: str | None
    before: Serving
    after: Serving


Transitions = Mapping[Transition, list[str]]
"""Each distinct transition, with the endpoints on which it happens."""
_ByHardware = Mapping[str | None, Serving]
"""The key None stands for any hardware that has no evidence."""
_NOWHERE: _ByHardware = {None: Serving()}


@dataclass(frozen=True)
class DiffSide:
    """The snapshot of one synthesized app, and the folder that holds its evidence."""

    snapshot: ManifestSnapshot
    folder: Path

    @classmethod
    def read(cls, assembly: Path, role: str) -> Self:
        """`role` is what an error calls the app, such as "the base"."""
        folder = assembly / SNAPSHOT_FOLDER
        try:
            text = (folder / SNAPSHOT_FILE).read_text(encoding="utf-8")
            if _was_synthesized_with(assembly, short_hash(text)):
                return cls(ManifestSnapshot.model_validate_json(text), folder)
        except FileNotFoundError:
            pass
        except (OSError, ValueError):
            raise NoSnapshotError(f"this logitgate cannot read the snapshot in {role}") from None
        raise NoSnapshotError(
            f"{role} was synthesized by an older logitgate, or without add_environments"
        )

    def servings(self, environment: str) -> dict[str, dict[str, _ByHardware]]:
        """Returns how an environment serves each decision, by decision and then by endpoint."""
        found: dict[str, dict[str, _ByHardware]] = defaultdict(dict)
        if not (place := self.snapshot.environments.get(environment)):
            return found
        decisions = self.snapshot.decisions
        terms = {name: it.terms.model_dump_json() for name, it in decisions.items()}
        for key, endpoint in place.endpoints.items():
            for name, served in endpoint.decisions.items():
                bare = Serving(
                    scorer=(
                        endpoint.fingerprint,
                        decisions[name].terms.decision_version,
                        served.head,
                    ),
                    terms=terms[name],
                    advisory=decisions[name].settings.advisory,
                    folder=self.folder,
                )
                certified = {on: replace(bare, evidence=it) for on, it in served.evidence.items()}
                found[name][f"{environment}/{key}"] = {None: bare} | certified
        return found


def transitions(base: DiffSide, head: DiffSide) -> Transitions:
    """Finds where a decision gets another scorer or other evidence.

    An endpoint that is new to a decision is compared with one that served it in that environment.
    """
    found = defaultdict(list)
    for environment in sorted(base.snapshot.environments | head.snapshot.environments):
        old, new = base.servings(environment), head.servings(environment)
        for name in sorted(old | new):
            for endpoint in sorted(new[name] or old[name]):
                now = new[name].get(endpoint, _NOWHERE)
                earlier = old[name].get(endpoint) or _likest(old[name].values(), now)
                for hardware, before, after in _by_hardware(earlier, now):
                    if (before.scorer, before.evidence) != (after.scorer, after.evidence):
                        found[Transition(name, hardware, before, after)].append(endpoint)
    return found


def _likest(earlier: Iterable[_ByHardware], now: _ByHardware) -> _ByHardware:
    return min(earlier, key=lambda it: it[None].scorer != now[None].scorer, default=_NOWHERE)


def _by_hardware(
    old: _ByHardware, new: _ByHardware
) -> Iterator[tuple[str | None, Serving, Serving]]:
    had, has = sorted(filter(None, old)), sorted(filter(None, new))
    if had and has and set(had).isdisjoint(has):  # It moves to other hardware.
        yield from ((hardware, old[had[0]], new[hardware]) for hardware in has)
    elif had or has:
        for hardware in sorted({*had, *has}):
            yield hardware, old.get(hardware, old[None]), new.get(hardware, new[None])
    else:
        yield None, old[None], new[None]


def _was_synthesized_with(assembly: Path, snapshot_id: str) -> bool:
    """The CDK never empties its folder, so a snapshot may be left from an earlier synthesis."""
    files = (
        template.with_name(template.name.replace(".template.", ".metadata."))
        for template in stack_templates(assembly).values()
    )
    return any(snapshot_id.encode() in file.read_bytes() for file in files if file.is_file())
