"""Drafts a learned decision from a labelled file, for `logitgate new`."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from logitgate.cases.labels import cell, label_text, match_label
from logitgate.cases.read import download
from logitgate.errors import FileError, InputError
from logitgate.files.columns import ColumnNames, fold, fold_label
from logitgate.files.records import problem_at, read_records
from logitgate.files.tables import TableRow, read_bytes
from logitgate.files.writing import locked, write_whole
from logitgate.manifest import Cases, Decision, values
from logitgate.manifest.decision import DECISIONS_FOLDER
from logitgate.manifest.discovery import yaml_files
from logitgate_adapter.wire import MAX_OPTIONS

DEFAULT_QUESTION = "Which option fits this best?"
_HEADINGS = {
    "state": ("state", "text", "message", "utterance", "query", "body", "description", "content"),
    "label": ("label", "intent", "category", "class", "team", "queue", "topic", "tag", "outcome"),
}
"""The headings that exports give the two columns. The first of each is logitgate's own."""
_NOTHING_FITS = {"none", "other", "others", "none of these", "out of scope", "oos", "off topic"}


@dataclass(frozen=True)
class Draft:
    decision: Decision
    files: Mapping[Path, bytes]
    """The decision's file, and the copy of its cases if they lie outside the manifest's folder."""
    root: Path
    """The folder of all decisions, in any part of which the name must be free."""

    def write(self) -> None:
        *_, definition = self.files
        with locked(self.root / definition.name):
            _check_name(self.root, definition.stem)  # Another run may have taken it since.
            try:
                for path, data in self.files.items():
                    write_whole(path, data)
            except BaseException:
                self.remove()
                raise

    def remove(self) -> None:
        for path in self.files:
            path.unlink(missing_ok=True)


def draft(
    folder: Path, name: str, source: Cases, settings: Mapping[str, Any], misses: Sequence[str] = ()
) -> Draft:
    """Reads the labels in `source`, and returns a decision with an option for each.

    `name` may start with a team's folder, as in `cards/intent`. `settings` holds further keys of
    the decision, and `misses` a max_miss for some options, as OPTION=SHARE. Nothing is written yet.
    """
    root, (*team, name) = folder / DECISIONS_FOLDER, name.split("/")
    if not all(re.fullmatch(r"[^\W_][\w. -]*", part) for part in team):
        fix = f"start each folder's name with a letter or a digit, as in cards/{name}"
        raise InputError(f'"{"/".join(team)}/" is not a name for a folder', fix)
    _check_name(root, name)
    place = root.joinpath(*team)
    data = download(source) if source.remote else read_bytes(Path(source.source))
    columns, labels = _labels(data, source)
    cases: dict[str, Any] = source.model_dump(exclude_defaults=True) | {"columns": columns}
    files = {}
    if source.remote:
        cases["sha256"] = hashlib.sha256(data).hexdigest()
    elif (path := Path(source.source).resolve()).is_relative_to(folder.resolve()):
        cases["source"] = Path(os.path.relpath(path, place.resolve())).as_posix()
    else:
        packed = path.suffix.lower() == ".gz"
        cases["source"] = name + ("".join(path.suffixes[-1 - packed :]).lower() or ".csv")
        if (copy := place / cases["source"]).exists():
            raise InputError(f"{copy} exists", "move it away, or choose another name")
        files[copy] = data
    fields = {
        "version": values.FORMAT_VERSION,
        "question": DEFAULT_QUESTION,
        "learn": True,
        "cases": {key: value for key, value in cases.items() if value},
        **settings,
        "options": _options(labels, misses),
    }
    try:
        decision = Decision.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise InputError(f"{where}: {fault['msg'].removeprefix('Value error, ')}") from None
    return Draft(decision, {**files, place / f"{name}.yaml": _as_yaml(fields, len(team))}, root)


def _check_name(place: Path, name: str) -> None:
    try:
        TypeAdapter(values.Name).validate_python(name)
    except ValidationError as error:
        raise InputError(str(error.errors()[0]["ctx"]["error"])) from None
    for path in yaml_files(place, nested=True):
        if path.stem.casefold() == name.casefold():
            fix = f"edit it or its cases, and run logitgate certify {path.stem} --model MODEL"
            raise InputError(f"{path} exists", fix)


def _labels(data: bytes, source: Cases) -> tuple[dict[str, str], list[str]]:
    """Returns the columns that need naming, and each label in its commonest spelling."""
    given = source.columns.model_dump(exclude_none=True)
    known = {key: [given[key]] if key in given else usual for key, usual in _HEADINGS.items()}
    each = {f"{key} {heading}": [heading] for key in known for heading in known[key]}
    wanted = ColumnNames({**known, **each}, list(known))
    rows = read_records(data, source.source, wanted, sheet=source.sheet, encoding=source.encoding)
    found = {key: _heading(key, known[key], rows, source.source) for key in known}
    if fold(found["state"]) == fold(found["label"]):
        raise InputError("the state and the label are the same column", "name two columns")
    counts = Counter[str]()
    for number, (_, row) in enumerate(rows, 1):
        try:
            if cell(row.get("state")):
                counts[label_text(row.get("label"))] += 1
        except ValueError as error:
            raise FileError([problem_at(source.source, rows, number, str(error))]) from None
    labels: dict[str, str] = {}
    for label, _ in counts.most_common():
        labels.setdefault(fold_label(label), label)
    labels.pop("", None)
    if not 2 <= len(labels) <= MAX_OPTIONS:
        raise InputError(
            f'the column "{found["label"]}" has {len(labels):,} different labels, and a decision '
            f"takes 2 to {MAX_OPTIONS} options",
            "name another column with --label-column, or merge rare labels",
        )
    named = {key: heading for key, heading in found.items() if heading != key}
    return given | named, [label for _, label in sorted(labels.items())]


def _heading(key: str, headings: Sequence[str], rows: Sequence[TableRow], name: str) -> str:
    """Returns the one heading that a column has here. logitgate's own heading wins over others."""
    present = [it for it in headings if any(f"{key} {it}" in row for _, row in rows)]
    if not present:
        raise InputError(f"{name} holds no cases", "add a row for each, with its state and label")
    if present[1:] and present[0] != key:
        options = " and ".join(f'"{heading}"' for heading in present)
        raise InputError(f"in {name}, the {key} could be {options}", f"choose with --{key}-column")
    return present[0]


def _options(labels: Sequence[str], misses: Sequence[str]) -> list[dict[str, Any]]:
    options = {label: _option(label) for label in labels}
    for text in misses:
        label, _, share = text.rpartition("=")
        if not label.strip():
            raise InputError(f'"{text}" is not a max_miss', f"write one like {labels[0]}=5%")
        try:
            options[match_label(label, labels)]["max_miss"] = share.strip()
        except ValueError as error:
            raise InputError(f"--max-miss: {error}") from None
    return list(options.values())


def _option(label: str) -> dict[str, Any]:
    abstain = {"abstain": True} if fold(label) in _NOTHING_FITS else {}
    return {"id": label, "description": label.replace("_", " ").strip() or label, **abstain}


def _as_yaml(fields: Mapping[str, Any], depth: int) -> bytes:
    text = yaml.safe_dump(
        dict(fields), sort_keys=False, allow_unicode=True, default_flow_style=None, width=1 << 16
    )
    schema = "../" * (depth + 1) + "schemas/decision.json"
    return f"# yaml-language-server: $schema={schema}\n{text}".encode()
