"""What a manifest meant when it was synthesized, kept beside the templates for `logitgate diff`.

The templates hold only hashes of models and decisions, and the manifest may have been edited since.
Evidence is copied without being parsed, so synthesis pays for no case.
"""

import hashlib
import shutil
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Literal

from logitgate.cases.storage import cases_checksum
from logitgate.evidence.runs import CertificationTerms
from logitgate.evidence.store import shipped_evidence, terms_of
from logitgate.manifest import Decision, Environment, Manifest, Model, Runtime
from logitgate.manifest.decision import DECISIONS_FOLDER
from logitgate.releases import release_of
from logitgate.releases.monitoring import monthly_monitoring
from logitgate.releases.served import StoredRecord
from logitgate_adapter.contract.decisions import short_hash

SNAPSHOT_FOLDER = "logitgate-snapshot"
SNAPSHOT_FILE = "snapshot.json"
METADATA_KEY = "logitgate:snapshot"
"""The entry in a stack's metadata that holds the id of the snapshot that was taken with it."""


class ServedDecision(StoredRecord):
    """One decision on one endpoint."""

    head: str | None = None
    evidence: dict[str, str]
    """The copy of each evidence file whose policy the release ships, by hardware."""


class EndpointSnapshot(StoredRecord):
    fingerprint: str
    image_tag: str | None
    decisions: dict[str, ServedDecision]


class EnvironmentSnapshot(StoredRecord):
    settings: Environment
    endpoints: dict[str, EndpointSnapshot]
    monitoring: float
    """The US dollars a month for the decisions' metrics and alarms."""


class DecisionSnapshot(StoredRecord):
    settings: Decision
    terms: CertificationTerms
    files: dict[str, str]
    """The checksum of each committed file of labelled rows, by its source."""


class ManifestSnapshot(StoredRecord):
    version: Literal[1]
    manifests: Path
    """The manifest's folder, where the text of the cases may still be."""
    models: dict[str, Model]
    runtimes: dict[str, Runtime]
    decisions: dict[str, DecisionSnapshot]
    environments: dict[str, EnvironmentSnapshot]


def write_snapshot(manifest: Manifest, assembly: Path) -> str:
    """Replaces the snapshot in a cloud assembly's folder, and returns the new one's id."""
    assert manifest.folder
    shutil.rmtree(out := assembly / SNAPSHOT_FOLDER, ignore_errors=True)
    out.mkdir(parents=True)
    copies = cache(partial(_copy_evidence, manifest, out))
    text = ManifestSnapshot(
        version=1,
        manifests=manifest.folder.resolve(),
        models=dict(manifest.models),
        runtimes=dict(manifest.runtimes),
        decisions={name: _decision(manifest.folder, it) for name, it in manifest.decisions.items()},
        environments={
            name: EnvironmentSnapshot(
                settings=it,
                endpoints={key: _endpoint(manifest, name, key, copies) for key in it.endpoints},
                monitoring=monthly_monitoring(manifest, name),
            )
            for name, it in manifest.environments.items()
        },
    ).model_dump_json(exclude_defaults=True)
    (out / SNAPSHOT_FILE).write_text(text, encoding="utf-8")
    return short_hash(text)


def _decision(folder: Path, decision: Decision) -> DecisionSnapshot:
    files = {
        it.source: cases_checksum(it, (folder / DECISIONS_FOLDER / it.source).read_bytes())
        for it in decision.files
        if not it.private
    }
    return DecisionSnapshot(settings=decision, terms=terms_of(folder, decision), files=files)


def _endpoint(
    manifest: Manifest, environment: str, key: str, copies: Callable[..., dict[str, str]]
) -> EndpointSnapshot:
    review_only = manifest.environments[environment].endpoints[key].review_only
    release = release_of(manifest, environment, key)
    fingerprint = release.fingerprint("")
    served = {
        it.name: ServedDecision(head=it.head, evidence=copies(it.name, fingerprint, review_only))
        for it in release.decisions
    }
    return EndpointSnapshot(fingerprint=fingerprint, image_tag=release.image_tag, decisions=served)


def _copy_evidence(
    manifest: Manifest, out: Path, name: str, fingerprint: str, review_only: tuple[str, ...]
) -> dict[str, str]:
    """Copies the evidence that ships with a decision, and returns each copy's name by hardware."""
    assert manifest.folder
    decision = manifest.decisions[name]
    shipped = shipped_evidence(manifest.folder, name, decision, fingerprint, review_only)
    return {hardware: _copy(out, evidence.path) for hardware, evidence in shipped.items()}


def _copy(folder: Path, evidence: Path) -> str:
    """Copies a file under a name that is the same in any snapshot that has the same content."""
    data = evidence.read_bytes()
    name = f"{hashlib.sha256(data).hexdigest()[:32]}.jsonl"
    (folder / name).write_bytes(data)
    return name
