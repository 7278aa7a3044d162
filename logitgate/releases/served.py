"""What an environment's endpoints serve, in the form that its stack and its history record."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from logitgate.manifest import Manifest
from logitgate.releases import release_of
from logitgate_adapter.contract.decisions import short_hash
from logitgate_adapter.contract.release import Release

SHORT = 12
"""The number of characters of an id that are shown."""


class StoredRecord(BaseModel):
    """The base of stored records.

    It ignores unknown keys, so that an older logitgate can read a newer one's records and still
    roll back.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)


class DeployedRelease(StoredRecord):
    """A summary of one endpoint's release, with the instance types that it may run on."""

    kind: str
    release: str
    model: str
    sha256: str
    prompt: str
    image_tag: str
    decisions: str
    """A hash of the decisions and their policies."""
    instances: tuple[str, ...]
    digest: str | None = None
    """The image's digest, which is None until the image exists."""
    scales_to_zero: bool = False

    @model_serializer(mode="wrap")
    def _as_released(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leaves the newest field out while it has its default, so that old records stay equal."""
        fields: dict[str, Any] = dump(self)
        if not self.scales_to_zero:
            fields.pop("scales_to_zero", None)
        return fields

    @classmethod
    def of(
        cls, release: Release, kind: str, instances: Sequence[str], *, scales_to_zero: bool = False
    ) -> Self:
        decisions = json.loads(release.to_json()).get("decisions", [])
        return cls(
            kind=kind,
            release=release.id,
            model=release.model,
            sha256=release.sha256,
            prompt=release.prompt,
            image_tag=release.image_tag or "",
            decisions=short_hash(json.dumps(decisions)),
            instances=tuple(instances),
            scales_to_zero=scales_to_zero,
        )

    def __str__(self) -> str:
        return f"{self.release[:SHORT]} ({self.model})"


Endpoints = Mapping[str, DeployedRelease]


def planned(manifest: Manifest, environment: str) -> dict[str, DeployedRelease]:
    """Returns what each endpoint of the environment would serve if the manifest were deployed."""
    return {
        name: DeployedRelease.of(
            release_of(manifest, environment, name),
            entry.kind,
            entry.instances,
            scales_to_zero=entry.scaling.to_zero,
        )
        for name, entry in sorted(manifest.environments[environment].endpoints.items())
    }


def deployment_id(endpoints: Endpoints) -> str:
    """Returns a hash of all that the gate judges: each endpoint's release and instance types."""
    judged = {name: [it.release, sorted(it.instances)] for name, it in endpoints.items()}
    return short_hash(json.dumps(judged, sort_keys=True))[:SHORT]
