"""How much one environment holds, worked out without the CDK so that `validate` can say it.

The counts of resources follow the stacks, and a test fails if a stack comes to need more.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from logitgate.aws.instances import Hardware
from logitgate.errors import FileError, Problem
from logitgate.manifest import Endpoint, Manifest
from logitgate.manifest.discovery import yaml_files
from logitgate.manifest.lineage import image_upstream_of, upstream_of
from logitgate.releases.build_inputs import model_input
from logitgate.releases.placement import decision_routes, route_pages, served_by

MAX_ENDPOINTS = 30
MAX_DECISIONS = 200
"""Each has up to four metrics, and CloudWatch may turn off a filter that makes 1,000."""
MAX_RESOURCES, MAX_TEMPLATE_BYTES = 500, 1_000_000
"""CloudFormation's limits on one stack."""

_SHARED = 27
"""The providers of builds and of the history, the dashboard, two nested stacks and CDK metadata."""
_PROJECT, _DELAY_PROVIDER = 3, 6
_COMPONENT = 5
"""A component, the count of its copies, its scalable target, and its wake alarm and policy."""
_COMPONENTS_SHARE = 7
"""The provider that counts copies, and the nested stack with the rest of their scaling."""
_SOURCE_BYTES_PER_POLICY = 4000
"""The CDK moves a role's grants to further policies once they outgrow the first."""
_CORE_BYTES, _WATCHING_BYTES, _TAGGED_SHARE = 1700, 1200, 0.65
"""Averages over a template's resources, with the longest names and with five pools each."""
_SPLIT = "move some teams to a second environment"


@dataclass(frozen=True)
class StackSize:
    """An upper estimate of the size of an environment's Endpoints stack."""

    resources: int
    bytes: int

    @property
    def fits(self) -> bool:
        return self.resources <= MAX_RESOURCES and self.bytes <= MAX_TEMPLATE_BYTES


def stack_size(manifest: Manifest, environment: str, *, nested: bool) -> StackSize:
    """Estimates the stack's size, with the endpoints' monitoring `nested` or in the stack."""
    hosting = manifest.environments[environment]
    entries = hosting.endpoints.values()
    locked = bool(hosting.vpc or hosting.kms_key)
    core = _SHARED + _builds(manifest, environment) + len(route_pages(manifest, environment))
    core += _DELAY_PROVIDER * locked + sum(_hosting(it, locked=locked) for it in entries)
    core += _COMPONENTS_SHARE * any(it.scaling.to_zero for it in entries)
    watching = 0 if nested else sum(_watching(manifest, it) for it in entries)
    tags = len(json.dumps([{"Key": key, "Value": value} for key, value in hosting.tags.items()]))
    size = core * _CORE_BYTES + watching * _WATCHING_BYTES
    return StackSize(core + watching, size + round((core + watching) * _TAGGED_SHARE * tags))


def nests_monitoring(manifest: Manifest, environment: str) -> bool:
    """Says whether the endpoints' filters and alarms need nested stacks, for lack of room."""
    return not stack_size(manifest, environment, nested=False).fits


def check_limits(manifest: Manifest, *environments: str) -> None:
    """Raises a `FileError` if any of these environments holds too much."""
    paths = yaml_files(manifest.folder / "environments") if manifest.folder else []
    files = {path.stem: str(path) for path in paths}
    if problems := [
        Problem(files.get(name, name), 1, excess)
        for name in environments
        for excess in _excesses(manifest, name)
    ]:
        raise FileError(problems)


def _excesses(manifest: Manifest, name: str) -> Iterator[str]:
    if (count := len(decision_routes(manifest, name))) > MAX_DECISIONS:
        fix = f"{_SPLIT}, and list under each endpoint the decisions that stay"
        yield f"this serves {count} decisions, and an environment holds {MAX_DECISIONS}; {fix}"
    size = stack_size(manifest, name, nested=True)
    if (count := len(manifest.environments[name].endpoints)) > MAX_ENDPOINTS:
        fix = f"let decisions share an endpoint, or {_SPLIT}"
        yield f"this has {count} endpoints, and an environment holds {MAX_ENDPOINTS}; {fix}"
    elif size.resources > MAX_RESOURCES:
        yield (
            f"this needs {size.resources} resources, and a stack holds {MAX_RESOURCES}; remove a "
            f"shadow or a scaling.max, which take 2 each, or {_SPLIT}"
        )
    elif not size.fits:
        yield (
            "with these tags on every resource, the template may exceed CloudFormation's 1 MB; "
            f"use fewer or shorter tags, or {_SPLIT}"
        )


def _hosting(entry: Endpoint, *, locked: bool) -> int:
    """Counts an endpoint's own resources. Scaling, a shadow, and a VPC or key take two each."""
    rollback_alarms = 2 if entry.kind != "chat" or entry.alarms.latency_ms else 1
    fleet = _COMPONENT if entry.scaling.to_zero else rollback_alarms + 2 * entry.scaling.automatic
    return 9 + fleet + 2 * (bool(entry.shadow_fleet) + locked)


def _watching(manifest: Manifest, entry: Endpoint) -> int:
    """Counts the most filters and alarms that an endpoint of this kind has."""
    return 5 if entry.kind == "chat" else 18 if served_by(manifest, entry) else 8


def _builds(manifest: Manifest, environment: str) -> int:
    """Counts the resources of the images, and of the projects that the environment needs."""
    projects, images, sources = set(), set(), set()
    for name, entry in manifest.environments[environment].endpoints.items():
        arm = manifest.hardware(entry.runtime) is Hardware.GRAVITON
        copied = image_upstream_of(manifest, environment, name)
        projects.add("copy" if copied else "arm" if arm else "x86")
        projects.add("copy" if upstream_of(manifest, environment, name) else "staging")
        projects |= {"staging"} if entry.shadow_fleet else set()
        images.add((entry.kind, entry.runtime))
        settings = manifest.environments[environment].builds
        pins = (model_input(settings, manifest.models[it.model]) for it in entry.fleets)
        sources |= {(it.source, it.kms_key) for it in pins if it.source.startswith("s3://")}
    policies = len(json.dumps(list(sources))) // _SOURCE_BYTES_PER_POLICY
    return _PROJECT * len(projects) + len(images) + policies
