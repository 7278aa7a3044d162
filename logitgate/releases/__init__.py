"""Turns manifest entries into releases, each of which is identified by a hash of its content."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import logitgate_adapter
from logitgate.aws.instances import Hardware
from logitgate.evidence.guard import guard_of
from logitgate.evidence.heads import head_path, read_head
from logitgate.evidence.store import shipped_evidence
from logitgate.manifest import Decision, Endpoint, Manifest, Model, Runtime
from logitgate.releases.placement import served_by
from logitgate_adapter.contract.release import Device, Release
from logitgate_build.artifacts import HubSource, parse_source
from logitgate_build.context import Files, image_context, image_tag

ADAPTER_FOLDER = Path(logitgate_adapter.__file__).parent


def model_release(name: str, model: Model) -> Release:
    """Returns a model's release for a laptop, which uses its own llama.cpp and any GPU it has."""
    source = parse_source(model.source)
    return Release(
        model=name,
        source=str(source),
        revision=source.revision if isinstance(source, HubSource) else None,
        sha256=model.sha256,
        bytes=model.bytes,
        prompt=model.prompt,
    )


def assemble_release(
    name: str,
    model: Model,
    runtime: Runtime,
    hardware: Hardware,
    *,
    adapter: bool = True,
    decisions: Mapping[str, Decision] | None = None,
    folder: Path | None = None,
    review_only: Collection[str] = (),
) -> Release:
    """Returns what an endpoint serves: a model on a runtime, with decisions and their evidence.

    The stacks and the commands both get their releases here, so their ids always agree.
    """
    release = replace(
        model_release(name, model),
        device=Device.CUDA if hardware is Hardware.CUDA else Device.CPU,
        runtime=runtime.digest,
        image_tag=runtime_image_tag(runtime) if adapter else stock_image_tag(runtime),
    )
    return with_decisions(release, decisions or {}, folder, review_only=review_only)


def release_without_decisions(manifest: Manifest, endpoint: Endpoint) -> Release:
    """Returns an endpoint's release without decisions, which is enough to find its fingerprint."""
    return _release(manifest, endpoint, {})


def release_of(manifest: Manifest, environment: str, endpoint: str) -> Release:
    """Returns an endpoint's release, with its decisions and the policies from its evidence."""
    entry = manifest.environments[environment].endpoints[endpoint]
    return _release(manifest, entry, served_by(manifest, entry), entry.review_only)


def shadow_release_of(manifest: Manifest, environment: str, endpoint: str) -> Release | None:
    """Returns the release of an endpoint's shadow, or None if no shadow runs.

    It has the endpoint's own decisions, since it gets the same requests.
    """
    entry = manifest.environments[environment].endpoints[endpoint]
    if not (shadow := entry.shadow_fleet):
        return None
    return _release(manifest, shadow, served_by(manifest, entry), entry.review_only)


def with_decisions(
    release: Release,
    decisions: Mapping[str, Decision],
    folder: Path | None = None,
    *,
    review_only: Collection[str] = (),
    llama_cpp_build: str = "",
) -> Release:
    """Adds decisions to a release, each with its head and its current policies from `folder`.

    Only a laptop's release needs `llama_cpp_build`, since it has no runtime to identify the build.
    """
    fingerprint = release.fingerprint(llama_cpp_build)
    shipped = []
    for name, decision in sorted(decisions.items()):
        found = shipped_evidence(folder, name, decision, fingerprint, review_only) if folder else {}
        policies = tuple(evidence.policy for _, evidence in sorted(found.items()))
        head = read_head(folder, name, decision, release.sha256, release.prompt) if folder else None
        named = decision.named(name)
        if decision.traffic_guard:
            guards = (guard_of(evidence) for _, evidence in sorted(found.items()))
            named = replace(named, guards=tuple(filter(None, guards)))
        shipped.append(replace(named, policies=policies, head=head.sha256 if head else None))
    return replace(release, decisions=tuple(shipped))


def head_files(release: Release, folder: Path) -> dict[str, Path]:
    """Returns the file of each of a release's heads in a manifest's folder, by its checksum."""
    return {
        decision.head: head_path(folder, decision.name, release.sha256, release.prompt)
        for decision in release.decisions
        if decision.head
    }


def stock_image_tag(runtime: Runtime) -> str:
    """Returns the image tag for AWS's unmodified container, which a chat endpoint runs."""
    return "stock-" + runtime.digest.removeprefix("sha256:")[:32]


def runtime_image_tag(runtime: Runtime) -> str:
    """Returns the tag of the image that is built by adding the adapter to this runtime.

    A prebuilt image's tag starts with its digest, so that no other build of the sources stands in.
    """
    pinned = f"{runtime.prebuilt.digest.removeprefix('sha256:')[:32]}-" if runtime.prebuilt else ""
    return pinned + _image_tag(runtime.digest)


def _release(
    manifest: Manifest,
    fleet: Endpoint,
    decisions: Mapping[str, Decision],
    review_only: Collection[str] = (),
) -> Release:
    return assemble_release(
        fleet.model,
        manifest.models[fleet.model],
        manifest.runtimes[fleet.runtime],
        manifest.hardware(fleet.runtime),
        adapter=fleet.kind != "chat",
        decisions=decisions,
        folder=manifest.folder,
        review_only=review_only,
    )


@cache
def _image_tag(digest: str) -> str:
    return image_tag(_context(), digest)


@cache
def _context() -> Files:
    return image_context(ADAPTER_FOLDER)
