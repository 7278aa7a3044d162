"""Lists what a deploy would change, sorted into infrastructure, image, model and policy."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from logitgate.aws.account import Json
from logitgate.releases.served import SHORT, DeployedRelease, Endpoints

_FOLLOW_THE_RELEASE = ("Custom::LogitgateBuild", "Custom::LogitgateRecord", "AWS::CDK::Metadata")
_OF_THE_RELEASE = re.compile("ReadSource|^BuildsStagingRole.+Policy|^MonitoringDecisions|^Routes")
"""The grants to fetch each model, and the decisions' alarms and routes."""
_LISTED = 6


@dataclass(frozen=True)
class Change:
    kind: str
    where: str
    """The name of the endpoint or stack that changes."""
    what: str


def release_changes(live: Endpoints, wanted: Endpoints) -> Iterator[Change]:
    """Yields the endpoints that are removed, and each change of model, image or policy."""
    for name in sorted(live.keys() - wanted.keys()):
        yield Change("infrastructure", name, "the endpoint is removed")
    for name, new in wanted.items():
        old = live.get(name)
        for kind, show in (("model", _model), ("image", _image)):
            if (before := show(old) if old else "none") != show(new):
                yield Change(kind, name, f"{before} -> {show(new)}")
        if old and old.decisions != new.decisions:
            yield Change("policy", name, "its decisions, their heads or their thresholds")


def stack_changes(
    stack: str, deployed: Json | None, template: Json, live: Endpoints, wanted: Endpoints
) -> Iterator[Change]:
    """Yields the changes to a stack's resources, other than those that any new release causes."""
    if deployed is None:
        yield Change("infrastructure", stack, "the stack is created")
        return
    old, new = _resources(deployed, live), _resources(template, wanted)
    if differing := sorted(name for name in old | new if old.get(name) != new.get(name)):
        more = f" and {len(differing) - _LISTED} more" if differing[_LISTED:] else ""
        yield Change("infrastructure", stack, ", ".join(differing[:_LISTED]) + more)


def _resources(template: Json, endpoints: Endpoints) -> dict[str, str]:
    """Returns each resource as text without release ids, so that only other changes show."""
    texts = {}
    for name, resource in template["Resources"].items():
        if resource["Type"] not in _FOLLOW_THE_RELEASE and not _OF_THE_RELEASE.search(name):
            text = json.dumps([resource["Type"], resource.get("Properties")], sort_keys=True)
            for served in endpoints.values():
                text = text.replace(served.release, "")
            texts[name] = text
    return texts


def _model(served: DeployedRelease) -> str:
    return f"{served.model} {served.sha256[:SHORT]} {served.prompt}"


def _image(served: DeployedRelease) -> str:
    return served.image_tag[:SHORT]
