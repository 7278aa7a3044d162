"""Describes what a deploy would change, for `diff`, `doctor`, `promote` and `rollback`.

Each knows the two sides from other sources: templates, SageMaker, a manifest or the history.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from logitgate.aws.account import Json
from logitgate.aws.live import LiveEndpoint
from logitgate.releases.served import SHORT, DeployedRelease, Endpoints

_FOLLOW_THE_RELEASE = ("Custom::LogitgateBuild", "Custom::LogitgateRecord", "AWS::CDK::Metadata")
_OF_THE_RELEASE = re.compile("ReadSource|^BuildsStagingRole.+Policy|^MonitoringDecisions|^Routes")
"""The grants to fetch each model, and the decisions' alarms and routes."""
_LISTED = 6
REMAKE = (
    "give the endpoint a new name, so that a new one replaces it. To keep the name, first run "
    "npx cdk destroy {environment}/Endpoints, which keeps the models and images"
)
"""The fix for a change that SageMaker refuses."""


@dataclass(frozen=True, kw_only=True)
class Fleet:
    """An endpoint's settings, in any form in which those of the other side can be compared."""

    to_zero: bool
    instances: object
    network: object = None
    """Its VPC, isolation and key, or a `fleet_id` that covers them. None stands for unknown."""
    rest: object = None
    """All else whose change replaces the instances."""

    @classmethod
    def running(cls, live: LiveEndpoint, rest: object = None) -> Self:
        return cls(
            to_zero=bool(live.component), instances=live.instances, network=live.fleet, rest=rest
        )


class Effect(StrEnum):
    CREATED = "created"
    KEPT = "kept"
    REPLACED = "replaced"
    REFUSED = "refused"
    """SageMaker cannot make the change in place, so the endpoint must be made again."""
    REMOVED = "removed"


class FleetChange(NamedTuple):
    effect: Effect
    sentence: str


def fleet_change(name: str, before: Fleet | None, after: Fleet | None) -> FleetChange:
    """Says what a deploy does to an endpoint's instances. None stands for no endpoint."""
    if not before:
        return FleetChange(Effect.CREATED, f"{name} will be created")
    if not after:
        return FleetChange(Effect.REMOVED, f"{name} will be removed")
    if before.to_zero != after.to_zero:
        change = (
            f"make {name} scale to zero" if after.to_zero else f"stop {name} from scaling to zero"
        )
        return FleetChange(Effect.REFUSED, f"SageMaker cannot {change} in place")
    fixed = None
    if before.instances != after.instances:
        fixed = "the instance types"
    elif before.network and after.network and before.network != after.network:
        fixed = "the network or the key"
    if fixed and after.to_zero:
        cause = f"SageMaker cannot change {fixed} of {name}, which scales to zero"
        return FleetChange(Effect.REFUSED, cause)
    if before == after:
        return FleetChange(Effect.KEPT, f"{name} keeps its fleet")
    return FleetChange(Effect.REPLACED, f"{name} gets a new fleet")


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


def resource_changes(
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
