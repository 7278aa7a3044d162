"""Gathers all of a decision's labelled rows, and keeps those that teach from those that test."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from logitgate.cases.independence import templated
from logitgate.cases.read import Case, CaseSet, read_cases, row_fields, state_hash
from logitgate.cases.split import holds_out
from logitgate.errors import InputError
from logitgate.manifest import Cases, Decision, load_decision
from logitgate.manifest.decision import DECISIONS_FOLDER
from logitgate.manifest.discovery import yaml_files
from logitgate.manifest.edit import apply_changes, read_or_start
from logitgate_adapter.prompts import state_text
from logitgate_adapter.wire import parse_row


def decision_cases(folder: Path, name: str, decision: Decision) -> CaseSet:
    """Returns a decision's cases, its options' own samples, must-pass cases and examples."""
    if not decision.cases:
        raise InputError(
            f"{name} has no cases", f"add cases: FILE to its file in {DECISIONS_FOLDER}/"
        )
    fields, base = row_fields(decision.named(name)), folder / DECISIONS_FOLDER
    read = partial(read_cases, fields=fields, base=base, folded=decision.folded_labels)
    drawn, like = read(decision.cases, warn=True), decision.cases.columns
    cases, repeats, offered = list(drawn.cases), drawn.repeats, []
    warnings = [*drawn.warnings, templated([case.row.state for case in drawn.cases])]
    checksums = list(drawn.checksums)
    for option in decision.options:
        if option.cases:
            own = read(option.cases, like=like, only=option.id)
            hashes, groups = {it.hash for it in cases}, {it.group for it in cases} - {""}
            new = [it for it in own.cases if it.hash not in hashes and it.group not in groups]
            cases += [replace(case, own_sample=True) for case in new]
            repeats += own.repeats + len(own.cases) - len(new)
            warnings += own.warnings
            checksums += own.checksums
    for source in decision.examples:
        found = read(source, like=like)
        offered += [*found.cases, *found.grouped]
        warnings += found.warnings
        checksums += found.checksums
    examples = _safe_examples(offered, cases, drawn.grouped)
    picked = [
        Case(
            row=parse_row({"id": f"must_pass[{number}]", "state": case.state, **fields}),
            hash=state_hash(case.state),
            label=case.label,
            must_pass=True,
        )
        for number, case in enumerate(decision.must_pass, 1)
    ]
    return CaseSet(
        [*cases, *picked],
        repeats,
        examples=examples,
        dropped_examples=len(offered) - len(examples),
        warnings=list(filter(None, warnings)),
        checksums=checksums,
    )


def check_local_cases(folder: Path, name: str, decision: Decision) -> None:
    """Raises `FileError` for the faults in a decision's files, without reading those in S3."""
    fields, base = row_fields(decision.named(name)), folder / DECISIONS_FOLDER
    read = partial(read_cases, fields=fields, base=base, folded=decision.folded_labels)
    like = decision.cases.columns if decision.cases else None
    files = [(decision.cases, None), *((it.cases, it.id) for it in decision.options)]
    for source, only in [*files, *((it, None) for it in decision.examples)]:
        if source and not source.remote:
            read(source, like=like, only=only)


def change_reading(folder: Path, name: str, keys: Mapping[str, Any]) -> Path | None:
    """Sets keys of a decision's `cases`, if they can then be read. Returns any changed file."""
    decision = load_decision(folder, name)
    if old := decision.cases:
        columns = old.columns.model_dump() | keys.get("columns", {})
        new = Cases.model_validate({**old.model_dump(), **keys, "columns": columns})
        decision = decision.model_copy(update={"cases": new})
    decision_cases(folder, name, decision)
    [path] = [it for it in yaml_files(folder / DECISIONS_FOLDER, nested=True) if it.stem == name]
    if decision.cases == old:
        return None
    written = read_or_start(path).data["cases"]
    source = {"source": written} if isinstance(written, str) else {}
    apply_changes(path, {"cases": {**source, **keys}})
    return path


def case_files(folder: Path, decision: Decision) -> list[Path]:
    """Returns the paths of a decision's local files of labelled rows, `cases` first."""
    return [folder / DECISIONS_FOLDER / it.source for it in decision.files if not it.remote]


def _safe_examples(
    offered: Sequence[Case], cases: Sequence[Case], grouped: Sequence[Case]
) -> list[Case]:
    """Drops each example that repeats a case, or shares its text or group with a held-out one.

    `grouped` holds the rows that were left out of `cases` because another stands for their group.
    """
    if not offered:
        return []
    held = [case for case in cases if case.own_sample or holds_out(case.hash, learned=True)]
    groups = {case.group for case in held} - {""}
    texts = {_gist(case) for case in (*held, *(it for it in grouped if it.group in groups))}
    known = {case.hash for case in cases}
    # Of two examples with the same state, the later file's is kept, as it may be a correction.
    kept = {
        case.hash: replace(case, example=True)
        for case in offered
        if not (case.hash in known or case.group in groups or _gist(case) in texts)
    }
    return list(kept.values())


def _gist(case: Case) -> str:
    """Returns a state without case or punctuation, which two exports of it may not share."""
    return " ".join(re.findall(r"\w+", state_text(case.row.state).casefold()))
