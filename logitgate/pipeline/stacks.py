"""Reads the templates of two synthesized CDK apps, and finds the stacks that differ."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from logitgate.aws.account import Json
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
