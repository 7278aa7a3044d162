"""`logitgate workflows` and `logitgate diff`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import note
from logitgate.terminal import DEFAULT_MANIFESTS


def workflows(
    check: Annotated[bool, Option("--check", help="Write nothing; fail if one is stale.")] = False,
    folder: Annotated[Path, Option(metavar="DIR", help="The folder for the workflows.")] = Path(
        ".github/workflows"
    ),
    manifests: options.Manifests = DEFAULT_MANIFESTS,
) -> None:
    """Write the GitHub Actions workflows that check, certify and promote.

    If pipeline.yaml chooses CodePipeline, it removes them.
    """
    from logitgate.ci.workflows import check_workflows, write_workflows
    from logitgate.manifest import load_manifest
    from logitgate.manifest.pipeline import load_pipeline

    manifest = load_manifest(manifests)
    pipeline = load_pipeline(manifest)
    if check:
        check_workflows(manifest, folder)
    changed = [] if check else write_workflows(manifest, folder)
    for path in changed:
        print(f"{'Wrote' if path.exists() else 'Removed'} {path}")
    if pipeline and pipeline.codepipeline:
        print("CodePipeline needs no workflow files. To update it: npx cdk deploy 'Pipeline/*'")
    elif not changed:
        print(f"{folder} is up to date.")
    if not pipeline:
        note(f"the workflows' roles need a {manifests / 'pipeline.yaml'} that names the repository")
    elif pipeline.warning:
        note(pipeline.warning)
    for name in ("requirements.txt", "requirements-lock.txt", "package-lock.json"):
        if not (folder.resolve().parent.parent / name).exists():
            note(f"CI installs from {name}, which is absent; run logitgate upgrade")


def diff(
    base: Annotated[Path, Argument(help="What cdk synth wrote before a change.")],
    head: Annotated[Path, Argument(help="What it wrote after.")],
    as_json: options.Json = False,
) -> None:
    """Summarize what changes between two synthesized apps, as Markdown, with no credentials."""
    from logitgate.ci.diff import diff_json, diff_markdown

    if as_json:
        print(json.dumps(diff_json(base, head)))
    else:
        print(diff_markdown(base, head), end="")
