"""Turns manifest entries into releases, each named by its content."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import logitgate_adapter
from logitgate.instances import Hardware
from logitgate.manifest import Model, Runtime
from logitgate_adapter.release import Device, Release
from logitgate_build.context import Files, image_context, image_tag
from logitgate_build.sources import HubSource, parse_source

ADAPTER_FOLDER = Path(logitgate_adapter.__file__).parent


def model_release(name: str, model: Model) -> Release:
    """The release as a laptop runs it: on its own llama.cpp, with a GPU if there is one."""
    source = parse_source(model.source)
    return Release(
        model=name,
        source=str(source),
        revision=source.revision if isinstance(source, HubSource) else None,
        sha256=model.sha256,
        bytes=model.bytes,
        prompt=model.prompt,
    )


def endpoint_release(name: str, model: Model, runtime: Runtime, hardware: Hardware) -> Release:
    return replace(
        model_release(name, model),
        device=Device.CUDA if hardware is Hardware.CUDA else Device.CPU,
        runtime=runtime.digest,
        image_tag=runtime_image_tag(runtime),
    )


def runtime_image_tag(runtime: Runtime) -> str:
    return image_tag(_context(), runtime.digest)


@cache
def _context() -> Files:
    return image_context(ADAPTER_FOLDER)
