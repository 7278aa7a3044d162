"""Writes a deployment repository from the files that ship in this package, and upgrades one."""

import shutil
import tempfile
from pathlib import Path

from logitgate.errors import FileError, InputError
from logitgate.files.writing import write_whole
from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.manifest.json_schema import write_schemas
from logitgate.manifest.pipeline import load_pipeline
from logitgate.pipeline.workflows import write_workflows
from logitgate.starter.pins import LOCK_FILE, SHIPPED, write_pins
from logitgate.starter.requirement import Requirement

_COPIES = {
    ".gitattributes": "gitattributes.txt",
    ".gitignore": "gitignore.txt",
    "app.py": "app.txt",
    "cdk.json": "cdk.json",
    "manifests/models.yaml": "models.yaml",
    "manifests/runtimes.yaml": "runtimes.yaml",
}
"""The files that every repository gets, each with its name among the shipped ones."""
_MANIFESTS = {
    "small": ["environments/dev.yaml", "environments/prod.yaml"],
    "full": [
        *("environments/dev.yaml", "environments/staging.yaml", "environments/prod.yaml"),
        *("decisions/route-ticket.yaml", "decisions/route-ticket.csv"),
    ],
}
_OPTIONAL = ("README.md", ".gitignore", ".gitattributes")
"""Files that the user may have already, and then keeps."""


def write_repository(
    folder: Path,
    requirement: Requirement,
    *,
    full: bool = False,
    repository: str | None = None,
    connection: str | None = None,
) -> tuple[list[str], list[str]]:
    """Writes the repository, overwriting nothing. Returns the files written and those kept.

    It has two small environments and no decision, or with `full` three that run a prompted one.
    With `repository` it has a pipeline.yaml, which chooses CodePipeline if there is a `connection`.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file", "name a folder")
    with tempfile.TemporaryDirectory() as temporary:
        draft = Path(temporary)
        _draft(draft, requirement, "full" if full else "small")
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
    if ".gitignore" in kept:
        _extend_ignores(folder / ".gitignore")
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


def _draft(folder: Path, requirement: Requirement, size: str) -> None:
    manifests = {f"manifests/{name}": f"{size}/{name}" for name in _MANIFESTS[size]}
    for name, source in (_COPIES | manifests).items():
        write_whole(folder / name, (SHIPPED / source).read_bytes())
    readme, start = ((SHIPPED / it).read_bytes() for it in ("readme.txt", f"{size}/start.txt"))
    write_whole(folder / "README.md", readme.replace(b"{start}", start))
    write_schemas(folder / "manifests/schemas")
    write_pins(folder)
    requirement.write(folder)


def _extend_ignores(path: Path) -> None:
    """Adds the lines that the user's .gitignore lacks, since reports and exports are private."""
    theirs, ours = path.read_bytes(), (SHIPPED / _COPIES[".gitignore"]).read_bytes()
    if lacking := [line for line in ours.splitlines() if line not in theirs.splitlines()]:
        write_whole(path, b"\n".join([theirs, *lacking, b""]))


def _add_pipeline(manifests: Path, repository: str, connection: str | None) -> None:
    choice = {} if connection is None else {"codepipeline": {"connection": connection}}
    apply_changes(manifests / "pipeline.yaml", {"repository": repository, **choice})
    try:
        load_pipeline(load_manifest(manifests))
    except FileError as error:  # The draft's path would mean nothing to the user.
        raise InputError("\n".join(it.message for it in error.problems)) from None
