"""Finds the evidence that an environment lacks, and the decisions that it would drop.

Of today's evidence it reads only the headers, so it is quick enough to run during CDK synthesis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from logitgate.evidence.heads import HEADS_FOLDER, UnreadableHeadError, read_head
from logitgate.evidence.runs import CertificationTerms
from logitgate.evidence.store import EVIDENCE_FOLDER, Evidence, read_evidence, terms_of
from logitgate.manifest import Manifest
from logitgate.manifest.discovery import unread_files
from logitgate.releases import release_without_decisions
from logitgate.releases.placement import needing_evidence, placement_warnings, served_by, unserved


class GapKind(StrEnum):
    """The reason why a requirement has no usable evidence."""

    MISSING = "missing"
    STALE = "stale"
    UNTESTED = "untested"
    """This pool has no evidence, although other pools of the endpoint have current evidence."""
    INCONSISTENT = "inconsistent"
    """One of this pool's files cannot be read as evidence."""


@dataclass(frozen=True, kw_only=True)
class PoolRequirement:
    """The need for evidence about one decision on one instance type of one endpoint."""

    decision: str
    endpoint: str
    instance_type: str
    fingerprint: str
    evidence: Sequence[Evidence] = ()
    """The current evidence. There may be several files, since one type can vary in hardware."""
    review_only: bool = False
    advisory: bool = False
    """Whether the decision is advisory. Like a pool that is for review only, it lacks nothing."""
    lack: GapKind | None = None
    """Why the requirement is not met, or None if it is. `cause` says it in words."""
    cause: str = ""

    def __str__(self) -> str:
        return f"{self.decision} on {self.endpoint} ({self.instance_type}): {self.cause}"


def gaps(manifest: Manifest, environment: str) -> list[PoolRequirement]:
    """Returns the requirements that lack current evidence.

    The gate judges whether the rest pass.
    """
    return [required for required in requirements(manifest, environment) if required.lack]


def requirements(manifest: Manifest, environment: str) -> Iterator[PoolRequirement]:
    """Yields a requirement for each decision on each pool of each endpoint that serves it."""
    endpoints = manifest.environments[environment].endpoints
    placed = needing_evidence(manifest, environment)
    fingerprints = {
        key: release_without_decisions(manifest, it).fingerprint("")
        for key, it in endpoints.items()
    }
    for name, decision in manifest.decisions.items():
        folder = manifest.folder
        found, faults = read_evidence(folder, name, decision) if folder else ([], [])
        terms = terms_of(folder, decision) if folder and found else None
        fix = f"run logitgate certify {name} --each-pool --in ENV, and commit the evidence"
        offline = f"run logitgate certify {name}, which needs no endpoint, and commit the evidence"
        if not decision.cases:
            fix = "give the decision cases, and certify it"
        for key in placed[name]:
            endpoint, fingerprint = endpoints[key], fingerprints[key]
            current = [
                evidence
                for evidence in found
                if terms
                and evidence.origin.fingerprint == fingerprint
                and not evidence.stale(terms)
            ]
            others = any(item.origin.instance_type in endpoint.instances for item in current)
            for instance_type in endpoint.instances:
                own = [item for item in current if item.origin.instance_type == instance_type]
                review_only = instance_type in endpoint.review_only
                damaged = [it for it in faults if it.path.name.startswith(f"{instance_type}-")]
                lack, cause = None, ""
                needed = not (review_only or decision.advisory)
                if needed and damaged:
                    lack, cause = GapKind.INCONSISTENT, str(damaged[0])
                elif needed and not own:
                    lack, cause = _lack(found, terms, fingerprint, instance_type, others)
                    rejudge = terms and any(
                        (it.origin.fingerprint, it.origin.instance_type)
                        == (fingerprint, instance_type)
                        and it.is_scored_for(terms)
                        and it.header.facts
                        for it in found
                    )
                    cause += f"; {offline if rejudge else fix}"
                yield PoolRequirement(
                    decision=name,
                    endpoint=key,
                    instance_type=instance_type,
                    fingerprint=fingerprint,
                    evidence=own,
                    review_only=review_only,
                    advisory=decision.advisory,
                    lack=lack,
                    cause=cause,
                )


def warnings(manifest: Manifest) -> list[str]:
    """Returns warnings about files that do not count, and evidence that a gate lacks."""
    if not (folder := manifest.folder):
        return []
    lines = [
        f"{path} is for no decision; rename or remove it"
        for kind in (EVIDENCE_FOLDER, HEADS_FOLDER)
        for path in sorted((folder / kind).glob("[!.]*/"))
        if path.name not in manifest.decisions
    ]
    lines += unread_files(folder)
    pins = {(model.sha256, model.prompt) for model in manifest.models.values()}
    for name, decision in manifest.decisions.items():
        found, faults = read_evidence(folder, name, decision)
        lines += [*map(str, faults), *_head_warnings(manifest, name)]
        terms = terms_of(folder, decision) if found else None
        for evidence in found:
            origin = evidence.origin
            cause = terms and evidence.stale(terms)
            if not cause and origin.sha256 and (origin.sha256, origin.prompt) not in pins:
                cause = f"models.yaml does not pin the {origin.model} that it was made with"
            if cause:
                lines.append(f"{evidence.path} is stale: {cause}; certify again, or remove it")
    for name, environment in manifest.environments.items():
        lines += [drop.message for drop in drops(manifest, name)]
        lines += placement_warnings(manifest, name)
        found_gaps = gaps(manifest, name)
        if stale := [gap for gap in found_gaps if gap.lack is GapKind.STALE]:
            more = f" ({len(stale) - 1} more pools too)" if stale[1:] else ""
            lines.append(f"{name}: {stale[0]}{more}")
        elif found_gaps and environment.gate:
            lines.append(f"{name} is gated and lacks evidence; logitgate gate {name} says which")
    return lines


def _head_warnings(manifest: Manifest, name: str) -> Iterator[str]:
    """Names each model that is to serve a learned decision, but has no usable head for it."""
    decision = manifest.decisions[name]
    serving = {it.model for it in manifest.endpoints.values() if name in served_by(manifest, it)}
    for key in sorted(serving) if decision.learn and manifest.folder else ():
        assert manifest.folder
        model = manifest.models[key]
        try:
            if not read_head(manifest.folder, name, decision, model.sha256, model.prompt):
                fix = f"run logitgate certify {name} --model {key}"
                yield f"{name} has no head for {key} and its present wording; {fix}"
        except UnreadableHeadError as error:
            yield str(error)


def _lack(
    found: Sequence[Evidence],
    terms: CertificationTerms | None,
    fingerprint: str,
    instance_type: str,
    others: bool,
) -> tuple[GapKind, str]:
    """Explains why a pool has no current evidence. `others` is whether another pool has some."""
    earlier = [item for item in found if item.origin.instance_type == instance_type]
    for evidence in earlier:
        if terms and evidence.origin.fingerprint == fingerprint:
            return GapKind.STALE, f"the evidence is stale, since {evidence.stale(terms)}"
    if earlier:
        models = " and ".join(sorted({str(item.origin.model) for item in earlier}))
        cause = f"another model, prompt or runtime ({models}) than the endpoint's"
        return GapKind.STALE, f"the evidence is stale, since it was made with {cause}"
    if others:
        return GapKind.UNTESTED, "this pool is untested, and not marked review_only"
    laptop = any(not item.origin.instance_type for item in found)
    return GapKind.MISSING, "evidence is missing" + (
        " (a laptop's does not count)" if laptop else ""
    )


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
