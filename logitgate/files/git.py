"""Keeps files that hold customers' text out of a user's repository."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from logitgate.terminal import Say


def keep_out_of_git(file: Path, project: Path, say: Say) -> None:
    """Unstages a file and has git ignore it, if `git add` in the project would take it.

    A project that is not a repository yet will be, so its files are ignored in advance.
    """
    path, project = file.resolve(), project.resolve()
    if not path.is_file():
        return
    if in_history(path, project):
        say(f"git has {file} in its history already; to stop tracking it, run git rm --cached")
        return
    _git(project, "rm", "--cached", "--force", "--ignore-unmatch", "--", str(path))
    listed = _git(project, "ls-files", "--others", "--exclude-standard", "--", str(path))
    exposed = path.is_relative_to(project) if listed is None else bool(listed)
    ignore = path.with_name(".gitignore")
    line = os.fsencode("/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", path.name))
    earlier = ignore.read_bytes() if exposed and ignore.exists() else b""
    if exposed and line not in earlier.splitlines():
        with ignore.open("ab") as lines:
            lines.write(b"\n" * (earlier[-1:] not in b"\n") + line + b"\n")
        say(f"{os.path.relpath(ignore)} now keeps {file} out of git")


def in_history(file: Path, project: Path) -> bool:
    return bool(_git(project, "ls-tree", "HEAD", "--", str(file.resolve())))


def _git(project: Path, *arguments: str) -> bytes | None:
    """Returns what git prints, or None if there is no git, repository or such a path within it."""
    if not shutil.which("git"):
        return None
    command = ["git", "--literal-pathspecs", *arguments]
    done = subprocess.run(command, cwd=project, capture_output=True)
    return None if done.returncode else done.stdout
