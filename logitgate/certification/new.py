"""Makes a learned decision from a labelled file: drafts it, certifies it, and saves both."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from logitgate.cases.case import CaseSet
from logitgate.cases.draft import drafting
from logitgate.cases.sets import decision_cases, teaching_cases
from logitgate.certification.certify import Certification, certify
from logitgate.certification.default_model import default_model
from logitgate.client.targets import Target
from logitgate.errors import InputError
from logitgate.files.git import keep_out_of_git
from logitgate.manifest import Cases, Decision, load_manifest
from logitgate.manifest.discovery import yaml_files
from logitgate.manifest.edit import apply_changes
from logitgate.releases.placement import idle_endpoints
from logitgate.scoring.score import Connect
from logitgate.terminal import Say, printable


class NewDecision(NamedTuple):
    result: Certification
    model: str
    files: Mapping[str, Path]
    """The files that were written, by kind."""
    found: str
    """A sentence about what was read."""
    notes: Sequence[str]
    """Why this model was picked, and which endpoints were edited."""


def new_decision(
    name: str,
    source: Cases,
    settings: Mapping[str, Any],
    misses: Sequence[str],
    *,
    target: Target,
    connect: Connect,
    commit_cases: bool,
    check_unused: Callable[[Iterable[Path]], None],
    say: Say,
) -> NewDecision:
    """Picks the model, unless `target` names one. A failure leaves no decision behind.

    `check_unused` is given the decision's files before any scoring, and may refuse them.
    """
    folder, decision = Path(target.manifests), name.rpartition("/")[2]
    with drafting(folder, name, source, settings, misses, commit_cases=commit_cases) as draft:
        saved = {"decision": draft.path, **({"cases": draft.cases} if draft.cases else {})}
        check_unused(saved.values())
        if draft.decision.private:
            keep_out_of_git(Path(source.source), folder.parent, lambda it: say(f"note: {it}"))
        cases = decision_cases(folder, decision, draft.decision)
        say(printable(found := _found(draft.decision, cases)))
        notes, model = [], target.model
        if not model:
            named = draft.decision.named(decision)
            model, reason = default_model(target, connect, named, teaching_cases(cases))
            notes.append(reason)
        with connect(replace(target, model=model)) as connection:
            result = certify(
                connection, folder, decision, draft.decision, cases=cases, with_diagnostics=True
            )
        draft.write()
    saved |= {"evidence": result.save(folder), "head": result.head_path(folder)}
    notes += give_idle_endpoints(folder, model, decision)
    return NewDecision(result, model, saved, found, notes)


def _found(decision: Decision, cases: CaseSet) -> str:
    columns = decision.files[0].columns
    state = " and ".join(f'"{it}"' for it in decision.fields or [columns.state or "state"])
    blanks = (
        f" It left out {cases.blanks:,} rows with no state or no label." if cases.blanks else ""
    )
    return (
        f"Found {len(cases.cases):,} cases of {len(decision.options)} options, with the state in "
        f'{state} and the label in "{columns.label or "label"}".{blanks}'
    )


def give_idle_endpoints(folder: Path, model: str, decision: str) -> list[str]:
    """Sets the model on each endpoint that is idle, where no other has it. Returns a note of it."""
    edited = []
    with suppress(InputError):  # The next step then says what to mend or add.
        manifest = load_manifest(folder)
        for path in yaml_files(folder / "environments"):
            idle = idle_endpoints(manifest, path.stem, model, decision)
            if idle and apply_changes(path, {"endpoints": {it: {"model": model} for it in idle}}):
                edited += [f"{path.stem}/{it}" for it in idle]
    note = f"The model of {' and '.join(edited)}, which served nothing yet, is now {model}."
    return [note] if edited else []
