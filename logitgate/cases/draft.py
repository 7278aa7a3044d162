"""Writes decisions from labelled files: a new one's draft, or an old one's new cases."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from logitgate.cases.headings import find_columns
from logitgate.cases.keys import HashKey, keep_private, manifest_key
from logitgate.cases.labels import label_text, match_label
from logitgate.cases.private import (
    extract,
    is_public,
    path_from,
    pin_private_files,
    replace_cases,
)
from logitgate.cases.read import discreetly, file_of_cases
from logitgate.cases.sets import change_reading, read_like
from logitgate.cases.storage import cases_bytes, cases_checksum
from logitgate.errors import MAX_PROBLEMS, FileError, InputError
from logitgate.files.columns import FileOptions, fold, fold_label
from logitgate.files.git import keep_out_of_git
from logitgate.files.records import problem_at
from logitgate.files.tables import TableRow
from logitgate.files.writing import locked, write_whole
from logitgate.manifest import Cases, Columns, Decision, load_decision, load_decisions, values
from logitgate.manifest.decision import DECISIONS_FOLDER, PRIVATE_FOLDER
from logitgate.manifest.discovery import yaml_files
from logitgate.manifest.explain import fault_message
from logitgate.terminal import Say
from logitgate_adapter.contract.fields import is_blank
from logitgate_adapter.contract.wire import MAX_OPTIONS

DEFAULT_QUESTION = "Which option fits this best?"
_USUAL = {"version": values.FORMAT_VERSION, "question": DEFAULT_QUESTION, "learn": True}
_NOTHING_FITS = {"none", "other", "others", "none of these", "out of scope", "oos", "off topic"}
LIKE_TEXT = re.compile(r"^(\S++\s++){8}|\w@\w|\d{8}")
"""It finds over eight words, an e-mail address or a long number."""


@dataclass(frozen=True)
class Draft:
    """A decision whose cases are in place, but whose own file is not yet written."""

    decision: Decision
    path: Path
    text: bytes
    cases: Path | None
    """The local file of its cases."""
    root: Path
    """The folder of all decisions, in any part of which the name must be free."""

    def write(self) -> None:
        with locked(self.root / self.path.name):
            _check_free(self.root, self.path, self.text)  # Another run may have taken the name.
            write_whole(self.path, self.text)


@contextmanager
def drafting(
    folder: Path,
    name: str,
    source: Cases,
    settings: Mapping[str, Any],
    misses: Sequence[str] = (),
    *,
    commit_cases: bool = False,
) -> Iterator[Draft]:
    """Reads the labels in `source`, and yields a decision with an option for each.

    `name` may start with a team's folder, as in `cards/intent`. `settings` holds further keys of
    the decision, and `misses` a max_miss for some options, as OPTION=SHARE. The columns in use are
    copied, and a new copy is removed again unless the block writes the draft.
    """
    root, path, data = folder / DECISIONS_FOLDER, _path(folder, name), cases_bytes(source)
    name = path.stem
    columns, labels = _labels(data, source)
    source = source.model_copy(update={"columns": Columns(**columns)})
    options = _with_misses(list(map(option_entry, labels)), misses)
    fields = _USUAL | {"cases": None, "hash_key": None, **settings, "options": options}
    # The export is checked where the user has it, so that a message names the lines to mend.
    kept = extract(name, _decision(fields), source, data)
    cases, copy = source.model_dump(exclude_defaults=True), None
    file = None if source.remote else Path(source.source)
    if source.remote and not commit_cases:
        cases["sha256"] = cases_checksum(source, data)
    elif not (file and is_public(folder, file)):
        file = copy = kept.place(path.parent if commit_cases else folder / PRIVATE_FOLDER, name)
        pin = {} if commit_cases else {"sha256": hashlib.sha256(kept.data).hexdigest()}
        cases = {"source": None, **pin, **({"columns": columns} if columns else {})}
    if "sha256" in cases:
        key = HashKey.from_content(data) if source.remote else manifest_key(folder)
        keep_private(folder, key.file_name, key.secret)
        fields["hash_key"] = key.id

    def seen_from(parent: Path) -> dict[str, Any]:
        own = cases | ({"source": path_from(parent, file)} if file else {})
        return {key: it for key, it in (fields | {"cases": own}).items() if it is not None}

    text = _as_yaml(seen_from(path.parent), root, path)
    _check_free(root, path, text)
    root.mkdir(exist_ok=True)
    is_new = copy and not copy.exists()
    if copy and commit_cases:
        write_whole(copy, kept.data)
    elif copy:
        keep_private(folder, copy.name, kept.data)
    try:
        yield Draft(_decision(seen_from(root)), path, text, file, root)
    finally:
        if copy and is_new and not (path.exists() and path.read_bytes() == text):
            copy.unlink(missing_ok=True)


def unlabelled_draft(
    folder: Path,
    name: str,
    source: Cases,
    settings: Mapping[str, Any],
    options: Sequence[str],
    misses: Sequence[str],
) -> tuple[Draft, int]:
    """Returns a decision with these options, as ID=TEXT, and how many rows its export has."""
    root, path, data = folder / DECISIONS_FOLDER, _path(folder, name), cases_bytes(source)
    entries = [
        option_entry(id.strip()) | ({"description": text.strip()} if text.strip() else {})
        for id, _, text in (it.partition("=") for it in options)
    ]
    for key in ("id", "description"):
        if len({fold_label(it[key]) for it in entries}) < max(len(entries), 2):
            raise InputError(f"--option takes two or more, each with its own {key}", "give them so")
    with discreetly():
        state = find_columns(data, source, labelled=False)[1]["state"]
    columns = source.columns.model_dump(exclude_none=True) | {"state": state}
    fields = _USUAL | {"columns": columns, **settings, "options": _with_misses(entries, misses)}
    decision, text = _decision(fields), _as_yaml(fields, root, path)
    _check_free(root, path, text)
    rows = read_like(path.stem, decision, source, data, labels="none").cases
    return Draft(decision, path, text, None, root), len(rows)


def update_decision(
    folder: Path, name: str | None, export: str | None, options: FileOptions, note: Say
) -> None:
    """Writes what the gate must know into the decision: which cases, and how to read them."""
    fields = load_decision(folder, name).fields if name and options.columns else ()
    reading = options.for_fields(fields).keys
    if not name and (export or reading):
        raise InputError("cases, columns, sheets and encodings are one decision's", "name it")
    if name and export:
        copy = replace_cases(folder, name, file_of_cases(export, reading))
        note(f"the cases of {name} are now {copy}, which git ignores")
        if not is_public(folder, Path(export)):
            keep_out_of_git(Path(export), folder.parent, note)
    elif name and reading and (path := change_reading(folder, name, reading)):
        note(f"{path} now says how its cases are read, so these flags are not needed again")
    for decision in [name] if name else load_decisions(folder):
        pin_private_files(folder, decision, note)


def _decision(fields: Mapping[str, Any]) -> Decision:
    try:
        return Decision.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        key = str(fault["loc"][-1])
        is_flag = key in ("max_error", "max_miss", "question")
        where = f"--{key.replace('_', '-')}" if is_flag else ".".join(map(str, fault["loc"]))
        raise InputError(f"{where}: {fault_message(fault)}") from None


def _path(folder: Path, given: str) -> Path:
    *team, name = given.split("/")
    if not all(re.fullmatch(r"[^\W_][\w. -]*", part) for part in team):
        fix = f"start each folder's name with a letter or a digit, as in cards/{name}"
        raise InputError(f'"{"/".join(team)}/" is not a name for a folder', fix)
    try:
        TypeAdapter(values.Name).validate_python(name)
    except ValidationError as error:
        raise InputError(str(error.errors()[0]["ctx"]["error"])) from None
    return folder.joinpath(DECISIONS_FOLDER, *team, f"{name}.yaml")


def _check_free(root: Path, path: Path, text: bytes) -> None:
    """The same draft may be there already, from a run that was cut short."""
    for other in yaml_files(root, nested=True):
        same_name = other.stem.casefold() == path.stem.casefold()
        if same_name and (other, other.read_bytes()) != (path, text):
            fix = f"edit it, and run logitgate certify {other.stem} --model MODEL [--cases FILE]"
            raise InputError(f"{other} exists", fix)


@discreetly()
def _labels(data: bytes, source: Cases) -> tuple[dict[str, Any], list[str]]:
    """Returns the columns that need naming, and each label in its commonest spelling."""
    rows, found = find_columns(data, source)
    counts = Counter[str]()
    for number, (_, row) in enumerate(rows, 1):
        try:
            if not is_blank(row.get("state")):
                counts[label_text(row.get("label"))] += 1
        except ValueError as error:
            raise FileError([problem_at(source.source, rows, number, str(error))]) from None
    _refuse_stray_text(counts, rows, source.source)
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
    return source.columns.model_dump(exclude_none=True) | named, [
        label for _, label in sorted(labels.items())
    ]


def _refuse_stray_text(counts: Counter[str], rows: Sequence[TableRow], name: str) -> None:
    """Every label becomes an option, which is committed. A customer's words must not be one."""
    wordy = {label: count for label, count in counts.items() if LIKE_TEXT.search(label)}
    if wordy and max(wordy.values()) == 1 < max(counts.values()):
        message = "this label occurs once, and looks like a customer's text; mend or remove the row"
        labels = (is_blank(row.get("state")) or label_text(row.get("label")) for _, row in rows)
        stray = [number for number, label in enumerate(labels, 1) if label in wordy]
        raise FileError([problem_at(name, rows, it, message) for it in stray[:MAX_PROBLEMS]])


def _with_misses(entries: Sequence[dict[str, Any]], misses: Sequence[str]) -> list[dict[str, Any]]:
    labels = list(options := {entry["id"]: entry for entry in entries})
    for text in misses:
        label, _, share = text.rpartition("=")
        if not label.strip():
            raise InputError(f'"{text}" is not a max_miss', f"write one like {labels[0]}=5%")
        try:
            options[match_label(label, labels)]["max_miss"] = share.strip()
        except ValueError as error:
            raise InputError(f"--max-miss: {error}") from None
    return list(options.values())


def option_entry(label: str) -> dict[str, Any]:
    abstain = {"abstain": True} if fold(label) in _NOTHING_FITS else {}
    return {"id": label, "description": label.replace("_", " ").strip() or label, **abstain}


def _as_yaml(fields: Mapping[str, Any], root: Path, path: Path) -> bytes:
    text = yaml.safe_dump(
        dict(fields), sort_keys=False, allow_unicode=True, default_flow_style=None, width=1 << 16
    )
    schema = "../" * len(path.relative_to(root).parts) + "schemas/decision.json"
    return f"# yaml-language-server: $schema={schema}\n{text}".encode()
