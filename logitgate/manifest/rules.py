"""The rules that involve several keys or files, and the short forms of a decision's keys.

They run after the schema check, which replaces each faulty value with None. That way, one fault
neither hides another nor causes a second message.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from logitgate.aws.instances import INSTANCE_TYPES, Hardware, check_instance_type
from logitgate.errors import suggest
from logitgate.files.columns import fold_label
from logitgate.manifest.yaml_file import Location
from logitgate_adapter.contract.errors import RequestError
from logitgate_adapter.contract.fields import check_fields
from logitgate_adapter.contract.settings import Settings
from logitgate_build.artifacts import (
    CONVERSION_INPUTS,
    PIPELINE_INPUTS,
    HubSource,
    LocalSource,
    S3Source,
    is_archive,
    is_laptop_only,
    parse_source,
)

MAX_POOLS = 5
MAX_MODEL_BYTES = 50 * 10**9
"""The build that stores a model downloads all of it, and has a disk of 64 GB."""
OVERHEAD_BYTES = 3 << 29
"""The 1.5 GiB needed besides the weights, for the context, its compute buffers and the process."""

Entry = Mapping[str, Any]
Entries = Mapping[str, Entry]
Faults = Iterator[tuple[Location, str]]
"""What a rule yields: the location of each fault within the entry, and its message."""


def check_model(model: Entry) -> Faults:
    if not model.get("source"):
        return
    source = parse_source(model["source"])
    converted = isinstance(source, HubSource) and source.file is None
    if converted and "convert" not in model:
        yield ("source",), "this names no file; add /FILE.gguf, or let logitgate pin convert it"
    if isinstance(source, LocalSource):  # The name decides, as the folder may be on another laptop.
        converted = not (is_archive(source) or source.path.suffix.lower() == ".gguf")
    if model.get("convert") and not converted:
        yield ("convert",), "only a whole hub repository or a folder is converted; remove this key"
    inputs = (model.get("convert") or {}).get("inputs")
    if converted and inputs is not None and {*inputs} - {*PIPELINE_INPUTS} != {*CONVERSION_INPUTS}:
        message = f"these must be {', '.join(CONVERSION_INPUTS)}; let logitgate pin write them"
        yield ("convert", "inputs"), message
    if model.get("kms_key") and not isinstance(source, S3Source):
        yield ("kms_key",), "only an s3:// source has a key; remove this one"


def hardware_of(name: str, stated: str | None) -> Hardware | None:
    """Returns the hardware that a runtime's entry states, or else the one that its name gives."""
    kind = (stated or name).lower()
    return Hardware(kind) if kind in list(Hardware) else None


def hardware_of_image(repository: str, tag: str) -> Hardware | None:
    """Returns the hardware that an image is for, if AWS's naming shows it."""
    if repository.endswith("-arm64"):
        return Hardware.GRAVITON
    if "-cuda-" in tag:
        return Hardware.CUDA
    return Hardware.CPU if "-cpu-" in tag and repository.endswith("/llama-cpp") else None


def check_runtime(name: str, runtime: Entry) -> Faults:
    hardware = hardware_of(name, runtime.get("hardware"))
    image = hardware_of_image(runtime.get("repository") or "", runtime.get("tag") or "")
    if hardware is None and runtime and "hardware" not in runtime:
        yield (), f'add the key "hardware", with one of {", ".join(Hardware)}'
    if hardware and image and hardware != image:
        yield ("tag",), f"this image is for {image}, not {hardware}; pin the one for {hardware}"


def check_endpoint(endpoint: Entry, models: Entries | None, runtimes: Entries | None) -> Faults:
    """Checks an endpoint's model, runtime and instance types against one another.

    `models` or `runtimes` is None if its file could not be read.
    """
    for key, known in (("model", models), ("runtime", runtimes)):
        if known is not None and (name := endpoint.get(key)) and name not in known:
            pin = key == "runtime" and name in list(Hardware)
            fix = f"add it with logitgate pin {name}" if pin else suggest(name, known)
            yield (key,), f'"{name}" is not in {key}s.yaml; {fix}'
    model = (models or {}).get(endpoint.get("model") or "", {})
    if model.get("source") and is_laptop_only(parse_source(model["source"])):
        fix = f"upload it with logitgate pin {endpoint['model']} --upload s3://BUCKET/PREFIX"
        yield ("model",), f"its source is on this machine alone; {fix}"
    packed = bool(model.get("source")) and is_archive(parse_source(model["source"]))
    if fault := size_fault(_number(model.get("bytes") or 0), packed=packed):
        yield ("model",), fault
    runtime_name = endpoint.get("runtime") or ""
    runtime = (runtimes or {}).get(runtime_name)
    hardware = None if runtime is None else hardware_of(runtime_name, runtime.get("hardware"))
    if endpoint.get("instances") is not None:
        yield from check_pools(endpoint["instances"], hardware)
        if model.get("bytes"):
            yield from _check_memory(endpoint, _number(model["bytes"]))


def check_shadow(endpoint: Entry, models: Entries | None, runtimes: Entries | None) -> Faults:
    """Checks a shadow as if it were an endpoint on one instance type."""
    if not (shadow := endpoint.get("shadow")):
        return
    first = next(iter(endpoint.get("instances") or ()), None)
    fleet = {**endpoint, "model": shadow.get("model"), "instances": [shadow.get("instance", first)]}
    known = {message for _, message in check_endpoint(endpoint, models, runtimes)}
    for location, message in check_endpoint(fleet, models, runtimes):
        if message not in known:
            of_type = location[0] == "instances" and "instance" in shadow
            yield ("shadow", "instance" if of_type else "model"), message


def size_fault(model_bytes: int, *, packed: bool = False) -> str | None:
    """Returns a message if a build has no room for a model. An archive lies beside its content."""
    if model_bytes <= (most := MAX_MODEL_BYTES // (2 if packed else 1)):
        return None
    fix = "pin the GGUF file itself" if model_bytes <= MAX_MODEL_BYTES else "use a smaller one"
    return (
        f"the model has {model_bytes / 1e9:.1f} GB, and a build has room for {most // 10**9}"
        f"{' from an archive' if packed else ''}; {fix}"
    )


def check_pools(pools: Sequence[str | None], hardware: Hardware | None) -> Faults:
    if not 1 <= len(pools) <= MAX_POOLS:
        yield ("instances",), f"SageMaker takes 1 to {MAX_POOLS} types; list that many"
    for index, name in enumerate(pools):
        if name is None:
            continue
        if name in pools[:index]:
            yield ("instances", index), f"{name} is listed twice; remove one"
        kind = INSTANCE_TYPES[check_instance_type(name)].hardware
        if hardware and kind != hardware:
            fix = f"use a {hardware} type, or give this one an endpoint with a {kind} runtime"
            yield ("instances", index), f"{name} cannot run this endpoint's {hardware} image; {fix}"


def _check_memory(endpoint: Entry, model_bytes: int) -> Faults:
    """Checks that the model fits on the endpoint's smallest instance type."""
    pools = [(index, name) for index, name in enumerate(endpoint["instances"]) if name]
    if not pools:
        return
    index, name = min(pools, key=lambda pool: INSTANCE_TYPES[pool[1]].memory_gib)
    smallest = INSTANCE_TYPES[name]
    on_gpu = smallest.hardware is Hardware.CUDA
    cache_mb = _number((endpoint.get("server") or {}).get("cache_mb") or Settings.cache_mb)
    needed_gib = (model_bytes + OVERHEAD_BYTES + (0 if on_gpu else cache_mb << 20)) / (1 << 30)
    if needed_gib > smallest.memory_gib:
        yield (
            ("instances", index),
            f"{endpoint['model']} needs about {needed_gib:.1f} GiB and {name} has "
            f"{smallest.memory_gib:g}{' on its GPU' if on_gpu else ''}; use a larger type or a "
            "smaller model",
        )


def _number(text: str | int) -> int:
    return TypeAdapter(int).validate_python(text)


def check_decision(decision: Entry, folder: Path) -> Faults:
    options = [option or {} for option in decision.get("options") or []]
    for key in ("id", "description"):
        texts = [(option.get(key) or "").strip() for option in options]
        for index, text in enumerate(texts):
            if text and text in texts[:index]:
                yield ("options", index, key), f'"{text[:80]}" is used twice; change one'
    ids = [(option.get("id") or "").strip() for option in options]
    for index, case in enumerate(decision.get("must_pass") or []):
        label = ((case or {}).get("label") or "").strip()
        if label and ids and all(ids) and label not in ids:
            yield (
                ("must_pass", index, "label"),
                f'"{label}" is not an option; {suggest(label, ids)}',
            )
    yield from _check_must_pass_fields(decision)
    yield from _check_labels(options)
    for index, option in enumerate(options):
        if option.get("cases") and "max_miss" not in option:
            yield ("options", index, "cases"), "these count only toward max_miss; add that key"
    if decision.get("examples") and _is_off(decision.get("learn", False)):
        yield ("examples",), "examples only teach; add learn: true, or remove them"
    if decision.get("columns") and decision.get("cases"):
        yield ("columns",), "this decision has cases; move this under them, as cases.columns"
    for location, parent, place in _files(decision):
        if (cases := parent[place]) and cases.get("source"):
            if "older" in cases and location[0] != "examples":
                yield (*location, "older"), "only examples can be older than the cases; remove this"
            for inner, message in _check_cases(cases, folder):
                yield (*location, *inner), message


def expand_short_forms(decision: Entry) -> None:
    """Rewrites each file that is given as a path alone, since faults in it lie at its `source`."""
    for _, parent, key in _files(decision):
        if isinstance(parent[key], str):
            parent[key] = {"source": parent[key]}


def move_sources(decision: Entry, subfolder: Path) -> None:
    """Makes each local path start from the folder of all decisions, and not from the file's own."""
    for _, parent, key in _files(decision):
        if subfolder.parts and (cases := parent[key]) and "://" not in cases["source"]:
            cases["source"] = (subfolder / cases["source"].strip()).as_posix()


def _files(decision: Entry) -> Iterator[tuple[Location, Any, str | int]]:
    """Yields the location of each file of labelled rows, with what holds it and under which key."""
    options, examples = decision.get("options"), decision.get("examples")
    if "cases" in decision:
        yield ("cases",), decision, "cases"
    for index, option in enumerate(options if isinstance(options, list) else ()):
        if isinstance(option, dict) and "cases" in option:
            yield ("options", index, "cases"), option, "cases"
    for index in range(len(examples) if isinstance(examples, list) else 0):
        yield ("examples", index), examples, index


def _is_off(value: object) -> bool:
    return value is not None and not TypeAdapter(bool).validate_python(value)


def _check_must_pass_fields(decision: Entry) -> Faults:
    columns = ((decision.get("cases") or decision).get("columns") or {}).get("state")
    fields = [it.strip() for it in columns] if isinstance(columns, list) and columns[1:] else []
    for index, case in enumerate(decision.get("must_pass") or []):
        try:
            if state := (case or {}).get("state"):
                check_fields(state, fields)
        except RequestError as error:
            yield ("must_pass", index, "state"), str(error)


def _check_labels(options: Sequence[Entry]) -> Faults:
    owners = {fold_label(option.get("id") or ""): index for index, option in enumerate(options)}
    for index, option in enumerate(options):
        for place, label in enumerate(option.get("labels") or ()):
            if label and (owner := owners.setdefault(fold_label(label), index)) != index:
                message = f'"{label[:80]}" already means {options[owner].get("id")}; remove one'
                yield ("options", index, "labels", place), message


def _check_cases(cases: Entry, folder: Path) -> Faults:
    source = cases["source"].strip()
    if "://" not in source:
        if "sha256" not in cases and not os.path.isfile(folder / source):
            elsewhere = "give its path from this file's folder"
            fix = suggest(source, os.listdir(folder), otherwise=elsewhere)
            yield (), f'there is no file "{source}"; {fix}'
        if "cache" in cases:
            yield ("cache",), "the features of a local file are always cached; remove this"
    elif not source.startswith("s3://") or not source.removeprefix("s3://").partition("/")[2]:
        yield ("source",), "write a path or s3://BUCKET/KEY"
    elif "sha256" not in cases:
        yield (), "a file in S3 can change; write {source: s3://..., sha256: ITS CHECKSUM}"
