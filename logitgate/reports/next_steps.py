"""Says which steps take a decision from this machine to production."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from logitgate.errors import FileError
from logitgate.evidence.conclusion import percent
from logitgate.manifest import Manifest, load_manifest
from logitgate.manifest.discovery import decision_path
from logitgate.manifest.pipeline import Pipeline, load_pipeline, promotion_order
from logitgate.releases.placement import unserved
from logitgate.terminal import command_line


class NextStep(NamedTuple):
    text: str
    lines: Sequence[str] = ()
    """The commands to run, or the lines to add to a file."""

    def __str__(self) -> str:
        return "\n".join([self.text, *(f"  {line}" for line in self.lines)])


def another_try(
    manifests: Path, name: str, model: str, report: Path, remedy: str, looser_bound: float | None
) -> NextStep:
    again = command_line(manifests, "certify", name, "--model", model, "--report", report)
    if looser_bound:
        edit = f"max_error: {percent(looser_bound)} in {decision_path(manifests, name)}"
        return NextStep(f"{remedy} If you can accept that, write {edit}, and run:", [again])
    remedy = remedy or "Edit the decision or its cases."
    return NextStep(f"{remedy} Then run this, with --cases FILE for a new export:", [again])


def another_sample(manifests: Path, name: str, remedy: str, rows: int | None) -> NextStep:
    size = ("--rows", rows) if rows else ()
    again = command_line(manifests, "sample", name, "EXPORT", "--out", "SHEET.xlsx", *size)
    return NextStep(f"{remedy} Fill in more of the sheet, or draw another:".lstrip(), [again])


def to_production(
    manifests: Path, name: str, model: str, message: str, *, accept: bool = False
) -> list[NextStep]:
    """`message` is the commit's. With `accept`, the pools' evidence becomes the new baseline."""
    try:
        manifest = load_manifest(manifests)
        pipeline = load_pipeline(manifest) or Pipeline(version=1)
    except FileError:  # A half-written environment blocks no work on a laptop.
        return [NextStep("Mend the manifest's faults:", [command_line(manifests, "validate")])]
    return list(_steps(manifest, pipeline, manifests, name, model, message, ["--accept"] * accept))


def _steps(
    manifest: Manifest,
    pipeline: Pipeline,
    folder: Path,
    name: str,
    model: str,
    message: str,
    flags: Sequence[str],
) -> Iterator[NextStep]:
    order = promotion_order(manifest)
    serving = [it for it in order if name not in unserved(manifest, it)]
    host = pipeline.certifying(manifest) if serving else None
    first = host or next(iter(serving or order), "dev")
    if not serving:
        yield NextStep(
            f"No endpoint serves it yet. Add this under endpoints in "
            f"{folder / f'environments/{first}.yaml'}:",
            [
                f"{_free_name(manifest, first, name)}:",
                f"  model: {model}",
                "  runtime: cpu",
                "  instances: [ml.c6i.large]",
                f"  decisions: ['{name}']",
            ],
        )
    if lacking := [it for it in order if it not in (*serving, first)]:
        yield NextStep(
            f"Give {' and '.join(lacking)} an endpoint with model: {model} that serves it. In a "
            f"gated environment that is not to serve it, write not_served: ['{name}']."
        )
    local = manifest.decisions[name].private and not manifest.decisions[name].files[0].remote
    yield NextStep(
        "Certify it on the endpoints' instance type, where this machine's evidence does not count:",
        [
            *([command_line(folder, "share", name)] if local else []),
            command_line(folder, "certify", name, "--each-pool", "--in", first, *flags),
        ],
    )
    in_git = any((it / ".git").exists() for it in folder.resolve().parents)
    yield NextStep(
        "Commit it, and promote it:",
        [
            *([] if in_git else ["git init"]),
            f"git add -A && git commit -m {shlex.quote(message)}",
            *(command_line(folder, "promote", it) for it in serving or [first]),
        ],
    )


def _free_name(manifest: Manifest, environment: str, decision: str) -> str:
    return decision if f"{environment}/router" in manifest.endpoints else "router"
