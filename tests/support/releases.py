"""The code of a released commit."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import ROOT


def unpack_release(commit: str, folder: Path) -> dict[str, str]:
    """Returns the variables with which Python imports the release in place of this code."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {commit}; run git fetch --unshallow")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    roots = [str(folder / root) for root in (".", "adapter", "codebuild", "stacks")]
    return {"PYTHONPATH": os.pathsep.join(roots)}
