"""Reads the templates of two synthesized CDK apps, and finds the stacks and fleets that differ.

SageMaker replaces a fleet whenever its endpoint gets a new config, and CloudFormation makes a new
config whenever anything but a tag changes in it or in a model that it names. An endpoint that
scales to zero names its model in an inference component instead.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from logitgate.aws.account import Json
from logitgate.aws.names import endpoint_name
from logitgate.errors import InputError
from logitgate.releases.changes import Effect, Fleet, fleet_change


@dataclass(frozen=True)
class Templates:
    """The templates of a synthesized app, by stack name."""

    paths: Mapping[str, Path]

    @cached_property
    def bodies(self) -> dict[str, Json]:
        return {stack: _body(path) for stack, path in self.paths.items()}


def stack_changes(base: Templates, head: Templates) -> dict[str, str]:
    """Returns each stack that differs, with one of the words "removed", "new" and "changed"."""
    old, new = base.bodies, head.bodies
    return {
        stack: "removed" if stack not in new else "new" if stack not in old else "changed"
        for stack in sorted(old | new)
        if old.get(stack) != new.get(stack)
    }


def shut_gates(base: Templates, head: Templates) -> dict[str, str]:
    """Returns each environment whose gate would stop a deploy, with the word "now" or "still"."""

    def shut(app: Templates) -> set[str]:
        stopped = (stack for stack, body in app.bodies.items() if "Gate" in body.get("Rules", {}))
        return {stack.partition("/")[0] for stack in stopped}

    return {name: "still" if name in shut(base) else "now" for name in sorted(shut(head))}


def nested_changes(base: Templates, head: Templates, stack: str) -> Iterator[str]:
    """Yields a line for each resource that differs in a stack's nested stacks.

    Without credentials, `cdk diff` shows only that the address of such a template changes.
    """
    old, new = (dict(_nested(it.bodies[stack], it.paths[stack].parent)) for it in (base, head))
    for path, resource in (old | new).items():
        if old.get(path) != new.get(path):
            mark = "-" if path not in new else "+" if path not in old else "~"
            yield f"[{mark}] {resource['Type']} {path.rpartition('/')[2]}"


def _nested(template: Json, folder: Path) -> Iterator[tuple[str, Json]]:
    for id, resource in template.get("Resources", {}).items():
        file = resource.get("Metadata", {}).get("aws:asset:path")
        if file and resource["Type"] == "AWS::CloudFormation::Stack":
            inner = _body(folder / file)
            for key, it in (*inner.get("Resources", {}).items(), *_nested(inner, folder)):
                yield f"{id}/{key}", it


def _body(template: Path) -> Json:
    try:
        return dict(json.loads(template.read_bytes()))
    except (OSError, ValueError):
        raise InputError(f"{template} is missing or damaged", "run npx cdk synth again") from None


@dataclass(frozen=True, kw_only=True)
class ChangedFleets:
    """The endpoints, as `ENV/NAME` if they are a manifest's, and otherwise by SageMaker's name."""

    replaced: list[str]
    created: list[str]
    removed: list[str]
    abandoned: list[str]
    """Those whose whole stack leaves the app, so that no deploy removes them."""
    refused: list[str] = field(default_factory=list)
    """Those with a change to scaling to zero that SageMaker cannot make in place."""


def fleet_changes(base: Mapping[str, Json], head: Mapping[str, Json]) -> ChangedFleets:
    """Compares two apps' templates, which are keyed by the stack's name, such as dev/Endpoints."""
    old, new = _fleets(base), _fleets(head)
    left = _fleets({stack: base[stack] for stack in base.keys() - head.keys()})
    effects = {it: fleet_change(it, old.get(it), new.get(it)).effect for it in sorted(old | new)}

    def having(effect: Effect) -> list[str]:
        return [name for name, it in effects.items() if it is effect]

    return ChangedFleets(
        replaced=having(Effect.REPLACED),
        refused=having(Effect.REFUSED),
        created=having(Effect.CREATED),
        removed=[name for name in having(Effect.REMOVED) if name not in left],
        abandoned=[name for name in having(Effect.REMOVED) if name in left],
    )


def _fleets(templates: Mapping[str, Json]) -> dict[str, Fleet]:
    found = {}
    for stack, template in templates.items():
        resources = template.get("Resources", {})
        components = {
            str(it["Properties"].get("InferenceComponentName")): it["Properties"]
            for it in resources.values()
            if it["Type"] == "AWS::SageMaker::InferenceComponent"
        }
        for id, resource in resources.items():
            if resource["Type"] == "AWS::SageMaker::Endpoint":
                properties = resource["Properties"]
                physical, config = properties.get("EndpointName"), properties["EndpointConfigName"]
                fleet = _fleet(config, components.get(str(physical)), resources)
                found[_name(stack, id, physical)] = fleet
    return found


def _fleet(config: Any, component: Json | None, resources: Json) -> Fleet:
    if not component:
        return Fleet(to_zero=False, instances=None, rest=_inlined(config, resources))
    own = resources[config["Fn::GetAtt"][0]]["Properties"]
    variant, models = own["ProductionVariants"][0], ("Specification", "Specifications")
    return Fleet(
        to_zero=True,
        instances=[variant.get("InstanceType"), variant.get("InstancePools")],
        network=[own.get(it) for it in ("EnableNetworkIsolation", "VpcConfig", "KmsKeyId")],
        rest=_inlined([config, *map(component.get, models)], resources),
    )


def _name(stack: str, id: str, physical: object) -> str:
    if not isinstance(physical, str):
        return f"{stack}/{id}"
    environment = stack.partition("/")[0]
    prefix = endpoint_name(environment, "")
    return (
        physical.replace(prefix, f"{environment}/", 1) if physical.startswith(prefix) else physical
    )


def _inlined(value: Any, resources: Json) -> Any:
    """Adds to each reference the properties that determine what it resolves to."""
    if isinstance(value, list):
        return [_inlined(item, resources) for item in value]
    if not isinstance(value, dict):
        return value
    match value:
        case {"Ref": id} | {"Fn::GetAtt": [id, _]} if id in resources:
            return [value, _inlined(_identity(resources[id]), resources)]
    return {key: _inlined(item, resources) for key, item in value.items()}


def _identity(resource: Json) -> Json:
    properties = resource.get("Properties", {})
    match resource["Type"]:
        case "AWS::SageMaker::EndpointConfig" | "AWS::SageMaker::Model":
            return {key: value for key, value in properties.items() if key != "Tags"}
        case "Custom::LogitgateBuild":  # An image is built again only under a new tag.
            return {"Output": properties["Output"]}
        case "AWS::IAM::Role":
            return {key: properties.get(key) for key in ("RoleName", "Path")}
    return {}
