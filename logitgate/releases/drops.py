"""Finds the decisions that an environment does not serve, and does not name under `not_served`."""

from collections.abc import Iterator
from dataclasses import dataclass

from logitgate.evidence.store import EVIDENCE_FOLDER, read_evidence
from logitgate.manifest import Manifest
from logitgate.releases.placement import unserved


@dataclass(frozen=True)
class Drop:
    """A difference between what an environment serves and what its file declares."""

    message: str
    shuts_gate: bool


def drops(manifest: Manifest, environment: str) -> Iterator[Drop]:
    """Yields each decision that nothing serves, unless `not_served` names it.

    It also yields a name under `not_served` that is served, as that would hide a later drop.
    """
    entry, absent = manifest.environments[environment], unserved(manifest, environment)
    declare = f"or else add it to not_served in {environment}'s file"
    for name in (it for it in absent if it not in entry.not_served):
        fix = "list it under an endpoint's decisions"
        if manifest.decisions[name].learn:
            fix += " and certify it on that endpoint's model"
        shuts = entry.gate and _may_have_been_served(manifest, environment, name)
        yield Drop(f"nothing in {environment} serves {name}; {fix}, {declare}", shuts)
    for name in _deleted(manifest) if entry.gate else ():
        if name not in entry.not_served:
            yield Drop(f"the file of the decision {name} is gone; restore it, {declare}", True)
    for name in entry.not_served:
        if name in manifest.decisions and name not in absent:
            fix = "remove it there, or give each endpoint a list of decisions without it"
            cause = f"{environment} serves {name}, which is under not_served"
            yield Drop(f"{cause}; {fix}", entry.gate)


def _may_have_been_served(manifest: Manifest, environment: str, name: str) -> bool:
    """Says whether to assume that a decision was served, since a manifest holds no past.

    An advisory decision holds nobody up. Nor does one that no roll can have dropped, as every
    endpoint has a list, and that lacks the evidence to have ever passed a gate.
    """
    endpoints = manifest.environments[environment].endpoints.values()
    unlisted = any(it.kind != "chat" and it.decisions is None for it in endpoints)
    return not manifest.decisions[name].advisory and (unlisted or _tested_on_a_pool(manifest, name))


def _deleted(manifest: Manifest) -> list[str]:
    """Returns the names that have evidence from a pool, and are no longer decisions."""
    folders = (manifest.folder / EVIDENCE_FOLDER).glob("[!.]*/") if manifest.folder else ()
    names = sorted({path.name for path in folders} - manifest.decisions.keys())
    return [name for name in names if _tested_on_a_pool(manifest, name)]


def _tested_on_a_pool(manifest: Manifest, name: str) -> bool:
    found = read_evidence(manifest.folder, name)[0] if manifest.folder else []
    return any(evidence.origin.instance_type for evidence in found)
