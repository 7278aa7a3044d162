"""`logitgate init`"""

import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from logitgate.cli import options
from logitgate.cli.display import note


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder, made if it does not exist.")],
    as_json: options.Json = False,
) -> None:
    """Write a new deployment repository: the CDK app, manifests and workflows."""
    from logitgate.starter import write_repository
    from logitgate.starter.requirement import installed_requirement

    requirement = installed_requirement()
    written, kept = write_repository(folder, requirement)
    if requirement.is_local:
        note("requirements.txt names a path on this machine; for CI, put a git URL there")
    if as_json:
        print(json.dumps({"written": written, "kept": kept, "requirement": requirement.line}))
        return
    print(f"Wrote {len(written)} files" + (f", and kept your {', '.join(kept)}." if kept else "."))
    print("With this Python environment active:")
    print(f"  cd {shlex.quote(str(folder))} && npm ci && npx cdk synth --quiet")
