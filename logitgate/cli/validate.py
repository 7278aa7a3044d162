"""`logitgate validate`"""

import json
from dataclasses import asdict

import typer

from logitgate.cli import options
from logitgate.cli.display import warn
from logitgate.errors import FileError
from logitgate.terminal import DEFAULT_MANIFESTS


def validate(
    manifests: options.Manifests = DEFAULT_MANIFESTS, as_json: options.Json = False
) -> None:
    """Check the manifests, offline, and report every problem with its file and line."""
    from logitgate.releases.validate import validate

    try:
        manifest, warnings = validate(manifests)
    except FileError as error:
        if not as_json:
            raise
        print(json.dumps({"valid": False, "problems": [asdict(item) for item in error.problems]}))
        raise typer.Exit(error.exit_status) from None
    names = {
        "models": list(manifest.models),
        "runtimes": list(manifest.runtimes),
        "environments": list(manifest.environments),
        "decisions": list(manifest.decisions),
    }
    if as_json:
        print(json.dumps({"valid": True, "problems": [], "warnings": warnings, **names}))
        return
    print(f"{manifests} is valid.")
    for kind, found in names.items():
        print(f"  {kind}: {', '.join(found) or 'none'}")
    warn(*warnings)
