"""From `ENV/NAME`, or a SageMaker name, to the endpoint that it means."""

from dataclasses import dataclass
from pathlib import Path

from logitgate.aws.names import endpoint_name
from logitgate.errors import InputError, suggest


@dataclass(frozen=True)
class Address:
    name: str
    region: str | None
    """None for the caller's."""
    fallback: str | None = None


def locate(
    reference: str, manifests: Path | str, *, region: str | None = None, kind: str = "decision"
) -> Address:
    """Only `ENV/NAME` needs the manifest, which a deployed application seldom has."""
    if "/" not in reference:
        return Address(reference, region)
    from logitgate.manifest import load_manifest

    environments = load_manifest(manifests).environments
    known = [f"{env}/{name}" for env in environments for name in environments[env].endpoints]
    if reference not in known:
        raise InputError(f'"{reference}" is not in the manifest; {suggest(reference, known)}')
    environment, name = reference.split("/")
    entry = environments[environment].endpoints[name]
    if entry.kind != kind:
        raise InputError(f"{reference} is a {entry.kind} endpoint; name one of kind {kind}")
    return Address(
        endpoint_name(environment, name),
        region or environments[environment].region,
        entry.fallback and endpoint_name(environment, entry.fallback),
    )
