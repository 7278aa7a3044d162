import subprocess
import sys

import pytest

from tests.support.processes import ROOT


@pytest.mark.parametrize(
    ("version", "status", "advises"),
    [("18.20.0", 1, True), ("20.19.0", 0, True), ("22.1.0", 0, False)],
)
def test_node_22_is_advised_and_node_20_still_passes(tmp_path, version, status, advises):
    for name in ("node", "npm"):
        (tmp_path / name).write_text(f"#!/bin/sh\necho v{version}\n")
        (tmp_path / name).chmod(0o755)
    command = [sys.executable, ROOT / "scripts/preflight.py"]
    ran = subprocess.run(command, env={"PATH": tmp_path}, capture_output=True, text=True)
    assert (ran.returncode, "Node 22" in ran.stdout + ran.stderr) == (status, advises)
