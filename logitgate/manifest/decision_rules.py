"""The rules that involve several keys of a decision. As in `rules`, faulty values are None."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from logitgate.errors import suggest
from logitgate.files.columns import fold_label
from logitgate.manifest.rules import Entry, Faults
from logitgate.manifest.yaml_file import Location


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
    yield from _check_labels(options)
    for index, option in enumerate(options):
        if option.get("cases") and "max_miss" not in option:
            yield ("options", index, "cases"), "these count only toward max_miss; add that key"
    if decision.get("examples") and _is_off(decision.get("learn", False)):
        yield ("examples",), "examples only teach; add learn: true, or remove them"
    for location, parent, place in _files(decision):
        if (cases := parent[place]) and cases.get("source"):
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
