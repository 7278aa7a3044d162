"""Reads the cases that the arguments of eval and compare name."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from logitgate.cases.case import CaseSet
from logitgate.cases.groups import grouped
from logitgate.cases.keys import key_of, manifest_key
from logitgate.cases.private import is_public
from logitgate.cases.read import read_cases, row_fields
from logitgate.cases.sets import case_files, decision_cases
from logitgate.errors import InputError, LogitgateError
from logitgate.files.columns import FileOptions
from logitgate.files.git import keep_out_of_git
from logitgate.manifest import Cases, Decision, load_decision, load_decisions
from logitgate.manifest.decision import DECISIONS_FOLDER
from logitgate.terminal import Say


@dataclass(frozen=True)
class SelectedCases:
    """The cases to score, a title for their report, and the files that must not be overwritten."""

    title: str
    cases: CaseSet
    files: Sequence[Path]
    learned: Decision | None = None
    """The decision that `title` names, if it is learned and no flag changes its wording."""


def select_cases(
    source: str,
    manifests: Path,
    *,
    decision: str | None,
    fields: Mapping[str, Any] = {},
    reading: FileOptions,
    show_text: bool,
    note: Say,
) -> SelectedCases:
    """Reads the cases in a file, or those of a named decision. Flags override its settings.

    A file that is no decision's is taken to be private, unless its text is to be shown anyway.
    """
    if not source.strip():
        raise InputError("give a file of cases, or the name of a decision")
    owner = _owner(source, manifests)
    name = decision or owner
    spec, base, files = Cases(source=source), Path(), [Path(source)]
    private = loose = not (owner or show_text or _is_public(manifests, source))
    if owner:
        entry = load_decision(manifests, owner)
        if not entry.cases:
            raise InputError(
                f"{owner} has no cases", f"give a file of cases, and --decision {owner}"
            )
        spec, base, files = entry.cases, manifests / DECISIONS_FOLDER, case_files(manifests, entry)
        private = entry.private
    folded, learned, like = {}, None, None
    if name:
        entry = load_decision(manifests, name)
        reading = reading.for_fields(entry.fields)
        folded = {} if "options" in fields else entry.folded_labels
        learned = entry if entry.learn and not fields else None
        like = learned.cases.columns if learned and learned.cases else None
        fields = {**row_fields(entry.named(name)), **fields}
    changes = {
        "columns": spec.columns.model_copy(update=reading.columns),
        "sheet": reading.sheet or spec.sheet,
        "encoding": reading.encoding or spec.encoding,
    }
    spec = spec.model_copy(update=changes)
    read = partial(read_cases, base=base, folded=folded, like=like, encoding_setting="--encoding")
    cases = read(spec, fields, dated=bool(owner), private=private)
    key = None
    if name and entry.private:
        # Its own key lets a run be paired with its evidence, but another file can do without.
        with nullcontext() if owner else suppress(LogitgateError):
            key = key_of(manifests, name, entry) or decision_cases(manifests, name, entry).key
    if loose:
        keep_out_of_git(Path(source), manifests.parent, note)
    if private:
        with suppress(LogitgateError, OSError):  # There may be no manifest to keep a key.
            key = key or manifest_key(manifests)
        key = key or cases.content_key
    cases = replace(cases, cases=grouped(cases.cases)).keyed(key)
    return SelectedCases(name or Path(source).name, cases, files, learned)


def _is_public(manifests: Path, source: str) -> bool:
    inside = Path(source).resolve().is_relative_to(manifests.resolve())
    return inside and is_public(manifests, Path(source))


def _owner(source: str, manifests: Path) -> str | None:
    """Returns the decision that `source` names, or else the only one that has it as its cases."""
    if "/" not in source and not os.path.isfile(source):
        return source if "." not in source or source in load_decisions(manifests) else None
    if not (path := Path(source).resolve()).is_relative_to(manifests.resolve()):
        return None
    owners = [
        name
        for name, entry in load_decisions(manifests).items()
        if path in map(Path.resolve, case_files(manifests, entry)[:1])
    ]
    return owners[0] if len(owners) == 1 else None
