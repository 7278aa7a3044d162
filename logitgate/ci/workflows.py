"""Writes a deployment repository's GitHub Actions workflows from its manifest."""

import json
import os
import re
from pathlib import Path

from logitgate.aws import names
from logitgate.errors import InputError, LogitgateError
from logitgate.files.writing import write_whole
from logitgate.manifest import Manifest
from logitgate.manifest.pipeline import (
    DIGEST_VARIABLE,
    SESSION_HOURS,
    Pipeline,
    certify_environment,
    gated_environments,
    load_pipeline,
    promotion_order,
)

HEADER = "# Written by logitgate workflows. Change the manifests and run it again.\n"


def check_workflows(manifest: Manifest, folder: Path) -> None:
    """Raises if the workflows, or the CodePipeline that runs this, are not the manifest's."""
    pipeline, deployed = load_pipeline(manifest), os.getenv(DIGEST_VARIABLE)
    if deployed and deployed != (pipeline and pipeline.digest(manifest)):
        raise LogitgateError(
            "this pipeline was deployed for other environments or another pipeline.yaml",
            "deploy the Pipeline stacks from this commit, and start the pipeline again",
        )
    if stale := ", ".join(path.name for path in stale_workflows(manifest, folder)):
        raise LogitgateError(
            f"the manifests call for changes to {stale}", "run logitgate workflows"
        )


def write_workflows(manifest: Manifest, folder: Path) -> list[Path]:
    """Updates the workflows in `folder`, which is .github/workflows. Returns the changed files."""
    changes = _changes(manifest, folder)
    for path in changes:
        if path.exists() and not _read(path).startswith(HEADER):
            raise InputError(f"logitgate did not write {path}", "rename it, or delete it")
    for path, text in changes.items():
        if text:
            folder.mkdir(parents=True, exist_ok=True)
            write_whole(path, text.encode())
        else:
            path.unlink()
    return list(changes)


def stale_workflows(manifest: Manifest, folder: Path) -> list[Path]:
    """Returns the files that `write_workflows` would change."""
    return list(_changes(manifest, folder))


def _changes(manifest: Manifest, folder: Path) -> dict[Path, str]:
    texts = _render(manifest, _relative_manifests(manifest, folder))
    paths = {folder / f"logitgate-{name}.yml": text for name, text in texts.items()}
    # The name of a workflow that is not needed is free for one of the user's own.
    ours = {path: text for path, text in paths.items() if text or _read(path).startswith(HEADER)}
    return {path: text for path, text in ours.items() if _read(path) != text}


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""


def _relative_manifests(manifest: Manifest, folder: Path) -> str:
    root = folder.resolve().parent.parent
    place = manifest.folder.resolve() if manifest.folder else root / "manifests"
    relative = Path(os.path.relpath(place, root)).as_posix()
    if relative.startswith("../") or not re.fullmatch(r"[\w.][\w./-]*", relative, re.ASCII):
        raise InputError(
            f"a workflow in {folder} cannot name {place}",
            "keep the manifests in that repository, under a path of letters, digits and . _ -",
        )
    return relative


def _render(manifest: Manifest, manifests: str) -> dict[str, str]:
    """Returns each workflow's text by name. The text is empty if the workflow is not needed."""
    import jinja2  # Imported late, so that reading the pipeline's settings does not load it.

    if not manifest.environments:
        raise InputError("there is nothing to deploy", f"add {manifests}/environments/dev.yaml")
    pipeline = load_pipeline(manifest) or Pipeline(version=1)
    environments = {name: manifest.environments[name] for name in promotion_order(manifest)}
    gated = gated_environments(manifest)
    certifying = pipeline.certifying(manifest)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        variable_start_string="<<",  # GitHub's own expressions use the braces.
        variable_end_string=">>",
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["quoted"] = json.dumps
    templates.globals |= {
        "pipeline": pipeline,
        "environments": environments,
        "gated": gated,
        "approved": pipeline.approved(manifest),
        "certifying": certifying,
        "certify_environment": certify_environment,
        "role_name": names.pipeline_role,
        "hours": SESSION_HOURS,
        "manifests": manifests,
        "option": "" if manifests == "manifests" else f" --manifests {manifests}",
    }
    github = not pipeline.codepipeline
    wanted = {"check": github, "certify": github and bool(certifying), "promote": github}
    return {
        name: HEADER + templates.get_template(f"{name}.yml.jinja").render() if wanted[name] else ""
        for name in wanted
    }
