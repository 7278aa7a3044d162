"""`logitgate init` and `logitgate upgrade`"""

import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import note
from logitgate.errors import InputError
from logitgate.terminal import DEFAULT_MANIFESTS

_LOCAL = "requirements.txt names a path on this machine; for CI, put a git URL there"
_INSTALL = "pip install -r requirements-lock.txt && npm ci && npx cdk synth --quiet"
_TO_PROD = """Then take an export with a column of text and a column of labels to prod:
  pip install 'logitgate[local]'
  logitgate new intent tickets.csv
  npx cdk bootstrap
  logitgate share intent
  logitgate certify intent --each-pool --in dev
  git init && git add -A && git commit -m "Add intent"
  logitgate promote dev
  logitgate promote prod"""


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder, made if it does not exist.")],
    as_json: options.Json = False,
    full: Annotated[
        bool, Option("--full", help="Write three environments, with Qwen on CPUs and GPUs.")
    ] = False,
    repository: Annotated[
        str | None, Option(metavar="OWNER/NAME", help="Write a pipeline.yaml for this repository.")
    ] = None,
    codepipeline: Annotated[
        str | None,
        Option(metavar="ARN", help="Use CodePipeline with this connection, not GitHub Actions."),
    ] = None,
) -> None:
    """Write a new deployment repository: the CDK app, manifests and workflows."""
    if codepipeline is not None and repository is None:
        raise InputError("CodePipeline needs a repository to read", "add --repository OWNER/NAME")
    from logitgate.ci.starter import installed_requirement, write_repository

    requirement = installed_requirement()
    written, kept = write_repository(
        folder, requirement, full=full, repository=repository, connection=codepipeline
    )
    if requirement.is_local:
        note(_LOCAL)
    if as_json:
        print(json.dumps({"written": written, "kept": kept, "requirement": requirement.line}))
        return
    print(f"Wrote {len(written)} files" + (f", and kept your {', '.join(kept)}." if kept else "."))
    _show_costs(folder / "manifests")
    print("\nWith this Python environment active:")
    print(f"  cd {shlex.quote(str(folder))} && {_INSTALL}")
    print("\nThen run logitgate doctor dev." if full else f"\n{_TO_PROD}")


def _show_costs(manifests: Path) -> None:
    from logitgate.aws.instances import PRICE_NOTE, describe_range
    from logitgate.manifest import load_manifest
    from logitgate.operations.costs import monthly_range

    print(f"Once deployed, the instances cost this much a month at {PRICE_NOTE}:")
    for name, environment in load_manifest(manifests).environments.items():
        cost = monthly_range(environment.endpoints.values())
        print(f"  {name}: {describe_range(cost) if cost else 'unknown'}")


def upgrade(
    manifests: options.Manifests = DEFAULT_MANIFESTS, as_json: options.Json = False
) -> None:
    """Move this repository's pinned tools and its workflows to the installed logitgate."""
    from logitgate.ci.starter import installed_requirement, upgrade_repository

    requirement = installed_requirement()
    changed = upgrade_repository(Path(), manifests, requirement)
    if requirement.is_local:
        note(_LOCAL)
    if as_json:
        print(json.dumps({"changed": changed, "requirement": requirement.line}))
    elif changed:
        print(f"Changed {', '.join(changed)}.\nBefore you commit them, run:\n  {_INSTALL}")
    else:
        print("The repository is up to date.")
