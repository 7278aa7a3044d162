"""Runs `logitgate new` as a user does, on this checkout or on an earlier commit."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

from logitgate.cases import case
from logitgate.cases.case import Case
from logitgate.cases.sets import decision_cases, teaching_cases
from logitgate.certification.certify import tested_cases
from logitgate.manifest import load_decision
from logitgate.models.local import cache_folder
from logitgate_adapter.contract.decisions import short_hash
from tests.support.processes import ROOT

_LAUNCH = """
import os, logitgate.cases.case as case, logitgate.cli as cli
case.short_hash = lambda text, plain=case.short_hash: plain(os.environ["SPLIT"] + text)
if os.environ["NEVER_SKIP"]:
    import logitgate.learning.train as train
    train.choose_shortcut = lambda *_, **__: None
cli.main()
"""
"""The hashes of the states decide the split, so a text before each of them gives another."""


def salt(split: int) -> str:
    """Split 0 is the one that users get."""
    return str(split or "")


@dataclass(frozen=True)
class Made:
    """What `logitgate new` reported, and what it cost."""

    report: Any
    folder: Path
    split: int
    seconds: float
    megabytes: float

    @property
    def manifests(self) -> Path:
        return self.folder / "manifests"

    def cases(self) -> tuple[Sequence[Case], Sequence[Case]]:
        """Returns the cases that taught the head, and those that were held out."""
        with patch.object(case, "short_hash", lambda text: short_hash(salt(self.split) + text)):
            found = decision_cases(self.manifests, "it", load_decision(self.manifests, "it"))
        return teaching_cases(found), tested_cases(found, learned=True)


@dataclass(frozen=True)
class Code:
    """One version of logitgate. Its cache starts with the models and bindings, but no features."""

    scratch: Path
    commit: str | None = None

    def new(self, export: Path, *flags: str, split: int = 0, skipping: bool = True) -> Made:
        """Without `skipping`, the head sends every state to the model."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        shutil.copytree(self._root / "manifests", folder / "manifests")
        started = time.monotonic()
        arguments = ["new", "it", str(export), "--json", *flags]
        out, megabytes = self.run(folder, *arguments, split=split, skipping=skipping)
        return Made(json.loads(out), folder, split, time.monotonic() - started, megabytes)

    def run(
        self, folder: Path, *arguments: str, split: int = 0, skipping: bool = True
    ) -> tuple[str, float]:
        """Returns a command's output, and the most megabytes that it used."""
        packages = (self._root / it for it in ("", "adapter", "codebuild", "stacks"))
        variables = os.environ | {
            "LOGITGATE_CACHE": str(self._cache),
            "PYTHONPATH": os.pathsep.join(map(str, packages)),
            "SPLIT": salt(split),
            "NEVER_SKIP": "" if skipping else "1",
        }
        command = [sys.executable, "-c", _LAUNCH, *arguments]
        with (folder / "out").open("w") as out, (folder / "log").open("w") as log:
            child = subprocess.Popen(command, cwd=folder, env=variables, stdout=out, stderr=log)
            _, child.returncode, usage = os.wait4(child.pid, 0)
        output = (folder / "out").read_text() or sys.exit((folder / "log").read_text())
        return output, usage.ru_maxrss / 1024

    @cached_property
    def _root(self) -> Path:
        if not self.commit:
            return ROOT
        files = subprocess.check_output(["git", "archive", self.commit], cwd=ROOT)
        root = Path(tempfile.mkdtemp(dir=self.scratch))
        subprocess.run(["tar", "-x"], input=files, cwd=root, check=True)
        return root

    @cached_property
    def _cache(self) -> Path:
        cache = Path(tempfile.mkdtemp(dir=self.scratch))
        for kept in ("models", "bindings"):
            (cache_folder() / kept).mkdir(parents=True, exist_ok=True)
            (cache / kept).symlink_to(cache_folder() / kept)
        return cache
