"""Finds the YAML files of a manifest folder, and those among them that nothing reads."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from logitgate.manifest.decision import DECISIONS_FOLDER

SUFFIXES = (".yaml", ".yml")
_TOP_FILES = ("models", "runtimes", "pipeline")
_MEANT_AS_YAML = re.compile(r".+\.ya?ml(\.txt)?", re.IGNORECASE)  # Notepad adds .txt.


def yaml_files(folder: Path, *, nested: bool = False) -> list[Path]:
    """Lists a folder's YAML files. With `nested`, it enters each folder but those named _*."""
    return [
        path
        for path in _visible_files(folder)
        if path.suffix.lower() in SUFFIXES
        and all(nested and it[0] != "_" for it in path.relative_to(folder).parts[:-1])
    ]


def decision_path(folder: Path, name: str) -> Path:
    """Returns the file of a decision that the manifest is known to have."""
    return next(it for it in yaml_files(folder / DECISIONS_FOLDER, nested=True) if it.stem == name)


def unread_files(folder: Path) -> list[str]:
    """Returns a warning for each file that looks like part of the manifest, but is not."""
    read = {folder / f"{stem}{suffix}" for stem in _TOP_FILES for suffix in SUFFIXES}
    read |= {*yaml_files(folder / "environments")}
    read |= {*yaml_files(folder / DECISIONS_FOLDER, nested=True)}
    return [
        f"nothing reads {path}; a decision is NAME.yaml under {DECISIONS_FOLDER}/, and an "
        "environment is environments/NAME.yaml"
        for path in _visible_files(folder)
        if _MEANT_AS_YAML.fullmatch(path.name) and path not in read
    ]


def _visible_files(folder: Path) -> Iterator[Path]:
    """It follows symbolic links, and enters each real folder once."""
    seen = {os.path.realpath(folder)}
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = {os.path.realpath(Path(parent, it)): it for it in sorted(folders) if it[0] != "."}
        folders[:] = [name for path, name in real.items() if path not in seen]
        seen |= real.keys()
        yield from (Path(parent, name) for name in sorted(names) if name[0] != ".")
