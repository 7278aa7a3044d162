"""`logitgate validate`"""

import json
from dataclasses import asdict

import typer

from logitgate.cli import options
from logitgate.cli.display import warn
from logitgate.errors import FileError


def validate(
    manifests: options.Manifests = options.DEFAULT_MANIFESTS, as_json: options.Json = False
) -> None:
    """Check the manifests, offline, and report every problem with its file and line."""
    from logitgate.cases.private import unpinned_files
    from logitgate.cases.sets import check_local_cases
    from logitgate.manifest import load_manifest
    from logitgate.manifest.pipeline import load_pipeline
    from logitgate.releases import gaps
    from logitgate.releases.limits import check_limits

    try:
        manifest = load_manifest(manifests)
        check_limits(manifest, *manifest.environments)
        pipeline = load_pipeline(manifest)
        for name, decision in manifest.decisions.items():
            check_local_cases(manifests, name, decision)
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
    warnings = gaps.warnings(manifest)
    warnings += [
        f"{name} does not pin {file} as it is now; run logitgate certify {name}"
        for name, decision in manifest.decisions.items()
        for file, _ in unpinned_files(manifests, decision).values()
    ]
    if pipeline and pipeline.warning:
        warnings.append(pipeline.warning)
    if as_json:
        print(json.dumps({"valid": True, "problems": [], "warnings": warnings, **names}))
        return
    print(f"{manifests} is valid.")
    for kind, found in names.items():
        print(f"  {kind}: {', '.join(found) or 'none'}")
    for warning in warnings:
        warn(warning)
