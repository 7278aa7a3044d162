"""Checks offline all that a manifest's folder holds."""

from pathlib import Path

from logitgate.cases.private import unpinned_files
from logitgate.cases.sets import check_local_cases
from logitgate.manifest import Manifest, load_manifest
from logitgate.manifest.pipeline import load_pipeline
from logitgate.releases import gaps
from logitgate.releases.limits import check_limits


def validate(folder: Path) -> tuple[Manifest, list[str]]:
    """Returns the manifest and its warnings, or raises a `FileError` that lists its faults."""
    manifest = load_manifest(folder)
    check_limits(manifest, *manifest.environments)
    pipeline = load_pipeline(manifest)
    for name, decision in manifest.decisions.items():
        check_local_cases(folder, name, decision)
    warnings = gaps.warnings(manifest) + [
        f"{name} does not pin {file} as it is now; run logitgate certify {name}"
        for name, decision in manifest.decisions.items()
        for file, _ in unpinned_files(folder, decision).values()
    ]
    return manifest, [*warnings, *filter(None, [pipeline.warning] if pipeline else [])]
