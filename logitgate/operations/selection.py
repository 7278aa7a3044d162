"""Connects to an environment, and sets its live endpoints beside what the manifest expects."""

import re
from dataclasses import dataclass
from pathlib import Path

from logitgate.aws import names
from logitgate.aws.account import AccountError, Aws, AwsError
from logitgate.aws.live import LiveEndpoint, ShadowVariant, live_endpoint
from logitgate.errors import InputError, nearest_name, suggest
from logitgate.manifest import Environment, Manifest, load_manifest
from logitgate.manifest.discovery import yaml_files
from logitgate.manifest.load import known_endpoint, known_environment
from logitgate.manifest.pipeline import Pipeline
from logitgate.releases import release_of, shadow_release_of


@dataclass(frozen=True, kw_only=True)
class Selected:
    """An endpoint as it runs, if it does, beside what the manifest expects of it."""

    label: str
    """ENV/NAME, or the SageMaker name of an endpoint that the manifest lacks."""
    live: LiveEndpoint | None
    release: str | None = None
    """The id of the release that the manifest expects."""
    instances: tuple[str, ...] | None = None
    """The instance types that the manifest expects."""
    shadow: ShadowVariant | None = None
    """The shadow that the manifest expects."""

    @property
    def shadow_fault(self) -> str | None:
        """Says how the live shadow differs from the manifest's, if the endpoint is in both."""
        return (
            shadow_difference(self.live.shadow, self.shadow) if self.live and self.release else None
        )


def select(folder: Path, reference: str) -> tuple[Aws, list[Selected]]:
    if in_manifest(folder, reference):
        return select_environment(load_manifest(folder), *reference.split("/", 1))
    aws, live = select_by_name(folder, reference)
    return aws, [Selected(label=reference, live=live)]


def in_manifest(folder: Path, reference: str) -> bool:
    """Says whether a reference is ENV/NAME or an environment's name, and not a SageMaker name."""
    return "/" in reference or reference in _environments(folder)


def select_by_name(folder: Path, name: str) -> tuple[Aws, LiveEndpoint]:
    """Finds a live endpoint by its SageMaker name. `folder` is used only to suggest a fix."""
    known = _environments(folder)
    fix = suggest(name, known) if known else "check the region, or pass --manifests"
    if not re.fullmatch("[a-zA-Z0-9][a-zA-Z0-9-]{0,62}", name):
        raise InputError(f'"{name}" names no environment or endpoint', fix)
    try:
        live = live_endpoint(aws := Aws(), name)
    except AwsError as error:
        if nearest_name(name, known):  # A typing mistake is likelier than such an endpoint.
            raise InputError(f'"{name}" is no environment, and {error.cause}', fix) from None
        raise
    if not live:
        raise InputError(f'"{name}" is no environment, nor an endpoint in {aws.region}', fix)
    return aws, live


def select_environment(
    manifest: Manifest, name: str, only: str | None = None
) -> tuple[Aws, list[Selected]]:
    endpoints = manifest.environments[known_environment(manifest, name)].endpoints
    if only is not None:
        known_endpoint(manifest, f"{name}/{only}")
    aws = connect(name, manifest.environments[name])
    return aws, [
        Selected(
            label=f"{name}/{key}",
            live=live_endpoint(aws, names.endpoint_name(name, key)),
            release=release_of(manifest, name, key).id,
            instances=entry.instances,
            shadow=planned_shadow(manifest, name, key),
        )
        for key, entry in endpoints.items()
        if only in (None, key)
    ]


def _environments(folder: Path) -> list[str]:
    """Lists environments by file name, so that a faulty manifest blocks no endpoint outside it."""
    return [path.stem for path in yaml_files(folder / "environments")]


def connect(name: str, environment: Environment) -> Aws:
    """Connects to the environment's region, refusing credentials for any account but its own."""
    aws = Aws(environment.region)
    if environment.account not in (None, aws.account):
        raise AccountError(
            f"{name} is in account {environment.account}, but you are {aws.caller}",
            "set AWS_PROFILE to a profile of that account",
        )
    return aws


def planned_shadow(manifest: Manifest, environment: str, endpoint: str) -> ShadowVariant | None:
    entry = manifest.environments[environment].endpoints[endpoint]
    release = shadow_release_of(manifest, environment, endpoint)
    if not (release and entry.shadow and entry.shadow_fleet):
        return None
    instances = entry.shadow_fleet.instances
    return ShadowVariant(release=release.id, instances=instances, percent=entry.shadow.percent)


def shadow_difference(live: ShadowVariant | None, planned: ShadowVariant | None) -> str | None:
    if live == planned:
        return None
    return f"it runs {live or 'no shadow'}, and the manifest has {planned or 'none'}"


def connect_to_certifying(manifest: Manifest, pipeline: Pipeline | None) -> tuple[Aws, str | None]:
    """Connects to the account in which CI certifies, and returns that environment's KMS key too."""
    if not (host := (pipeline or Pipeline(version=1)).certifying(manifest)):
        return Aws(), None
    environment = manifest.environments[host]
    region = environment.region or (pipeline and pipeline.region)
    return connect(host, environment.model_copy(update={"region": region})), environment.kms_key
