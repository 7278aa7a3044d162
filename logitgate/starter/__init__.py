"""Writes a new deployment repository from this project's own app and manifests."""

import json
import shutil
import tempfile
from pathlib import Path

from logitgate.errors import InputError
from logitgate.manifest import load_manifest
from logitgate.pipeline import write_workflows
from logitgate.starter.requirement import Requirement

_HERE = Path(__file__).parent
_CHECKOUT = _HERE / "checkout" if (_HERE / "checkout").is_dir() else _HERE.parents[1]
"""Where the files to copy are: a copy inside a wheel, or the checkout of an editable install."""
_COPIED = ("app.py", "package.json", "package-lock.json")
_OPTIONAL = {
    "README.md": "readme.txt",
    ".gitignore": "gitignore.txt",
    ".gitattributes": "gitattributes.txt",
}
"""Files that the user may have already, and then keeps. Each maps to the name of its template."""


def write_repository(folder: Path, requirement: Requirement) -> tuple[list[str], list[str]]:
    """Writes the repository, overwriting nothing. Returns the files written and those kept."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file", "name a folder")
    with tempfile.TemporaryDirectory() as temporary:
        draft = Path(temporary)
        _draft(draft, requirement)
        paths = sorted(path for path in draft.rglob("*") if path.is_file())
        names = [path.relative_to(draft).as_posix() for path in paths]
        kept = [name for name in names if (folder / name).exists()]
        if taken := [name for name in kept if name not in _OPTIONAL]:
            raise InputError(f"{folder / taken[0]} exists", "name a new folder")
        written = [name for name in names if name not in kept]
        for name in written:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(draft / name, folder / name)
    return written, kept


def _draft(folder: Path, requirement: Requirement) -> None:
    for name in _COPIED:
        shutil.copyfile(_CHECKOUT / name, folder / name)
    for name, template in _OPTIONAL.items():
        shutil.copyfile(_HERE / template, folder / name)
    # Evidence and the pipeline's trust belong to the repository that they were made for.
    others = shutil.ignore_patterns(".*", "evidence", "heads", "pipeline.y*ml")
    shutil.copytree(_CHECKOUT / "manifests", folder / "manifests", ignore=others)
    settings = json.loads((_CHECKOUT / "cdk.json").read_bytes()) | {"app": "python app.py"}
    (folder / "cdk.json").write_bytes(f"{json.dumps(settings, indent=2)}\n".encode())
    requirement.write(folder)
    write_workflows(load_manifest(folder / "manifests"), folder / ".github/workflows")
