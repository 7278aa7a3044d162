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
class FleetChanges:
    """The endpoints, as `ENV/NAME` if they are a manifest's, and otherwise by SageMaker's name."""

    replaced: list[str]
    created: list[str]
    removed: list[str]
    abandoned: list[str]
    """Those whose whole stack leaves the app, so that no deploy removes them."""
    refused: list[str] = field(default_factory=list)
    """Those with a change to scaling to zero that SageMaker cannot make in place."""


def fleet_changes(base: Mapping[str, Json], head: Mapping[str, Json]) -> FleetChanges:
    """Compares two apps' templates, which are keyed by the stack's name, such as dev/Endpoints."""
    old, new = _configs(base), _configs(head)
    left = _configs({stack: base[stack] for stack in base.keys() - head.keys()})
    changed = {name for name in old.keys() & new.keys() if old[name] != new[name]}
    refused = {name for name in changed if old[name].fixed != new[name].fixed}
    return FleetChanges(
        replaced=sorted(changed - refused),
        refused=sorted(refused),
        created=sorted(new.keys() - old.keys()),
        removed=sorted(old.keys() - new.keys() - left.keys()),
        abandoned=sorted(left.keys() - new.keys()),
    )


@dataclass(frozen=True)
class _Setup:
    replacing: Any
    """All that replaces the fleet if it changes."""
    fixed: Any
    """What can never change, which is None unless the endpoint scales to zero."""


def _configs(templates: Mapping[str, Json]) -> dict[str, _Setup]:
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
                name = _name(stack, id, properties.get("EndpointName"))
                config, fixed = properties["EndpointConfigName"], None
                if component := components.get(str(properties.get("EndpointName"))):
                    fixed = _fixed(resources[config["Fn::GetAtt"][0]]["Properties"])
                    config = [config, *map(component.get, ("Specification", "Specifications"))]
                found[name] = _Setup(_inlined(config, resources), fixed)
    return found


def _fixed(config: Json) -> list[Any]:
    variant = config["ProductionVariants"][0]
    network = map(config.get, ("EnableNetworkIsolation", "VpcConfig", "KmsKeyId"))
    return [variant.get("InstanceType"), variant.get("InstancePools"), *network]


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
