"""Writes a deployment repository from this project's own app and manifests, and upgrades one."""

import json
import shutil
import tempfile
from pathlib import Path

from logitgate.errors import FileError, InputError
from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.manifest.pipeline import load_pipeline
from logitgate.pipeline.workflows import write_workflows
from logitgate.starter.pins import CHECKOUT, LOCK_FILE, write_pins
from logitgate.starter.requirement import Requirement

_HERE = Path(__file__).parent
_OPTIONAL = {
    "README.md": "readme.txt",
    ".gitignore": "gitignore.txt",
    ".gitattributes": "gitattributes.txt",
}
"""Files that the user may have already, and then keeps. Each maps to the name of its template."""


def write_repository(
    folder: Path,
    requirement: Requirement,
    *,
    repository: str | None = None,
    connection: str | None = None,
) -> tuple[list[str], list[str]]:
    """Writes the repository, overwriting nothing. Returns the files written and those kept.

    With `repository` it has a pipeline.yaml, which chooses CodePipeline if there is a `connection`.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file", "name a folder")
    with tempfile.TemporaryDirectory() as temporary:
        draft = Path(temporary)
        _draft(draft, requirement)
        if repository is not None:
            _add_pipeline(draft / "manifests", repository, connection)
        write_workflows(load_manifest(draft / "manifests"), draft / ".github/workflows")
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


def upgrade_repository(folder: Path, manifests: Path, requirement: Requirement) -> list[str]:
    """Moves a repository's pins, and any workflows, to this logitgate. Returns what changed."""
    if not (folder / "cdk.json").is_file():
        raise InputError(f"{folder} has no cdk.json", "run this in your deployment repository")
    manifest, workflows = load_manifest(manifests), folder / ".github/workflows"
    pinned = ("requirements.txt", LOCK_FILE, "package.json", "package-lock.json")

    def contents() -> dict[Path, bytes]:
        paths = [*(folder / name for name in pinned), *folder.glob("vendor/*.whl")]
        return {path: path.read_bytes() for path in paths if path.exists()}

    before = contents()
    write_pins(folder)
    requirement.write(folder)
    changed = [path for path, content in contents().items() if before.get(path) != content]
    if any(workflows.glob("logitgate-*.yml")):
        changed += write_workflows(manifest, workflows)
    return [path.relative_to(folder).as_posix() for path in changed]


def _draft(folder: Path, requirement: Requirement) -> None:
    shutil.copyfile(CHECKOUT / "app.py", folder / "app.py")
    write_pins(folder)
    for name, template in _OPTIONAL.items():
        shutil.copyfile(_HERE / template, folder / name)
    # Evidence and the pipeline's trust belong to the repository that they were made for.
    others = shutil.ignore_patterns(".*", "evidence", "heads", "pipeline.y*ml")
    shutil.copytree(CHECKOUT / "manifests", folder / "manifests", ignore=others)
    settings = json.loads((CHECKOUT / "cdk.json").read_bytes()) | {"app": "python app.py"}
    (folder / "cdk.json").write_bytes(f"{json.dumps(settings, indent=2)}\n".encode())
    requirement.write(folder)


def _add_pipeline(manifests: Path, repository: str, connection: str | None) -> None:
    choice = {} if connection is None else {"codepipeline": {"connection": connection}}
    apply_changes(manifests / "pipeline.yaml", {"repository": repository, **choice})
    try:
        load_pipeline(load_manifest(manifests))
    except FileError as error:  # The draft's path would mean nothing to the user.
        raise InputError("\n".join(it.message for it in error.problems)) from None
