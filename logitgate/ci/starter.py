"""Writes a deployment repository from the files that ship in this package, and upgrades one."""

import json
import re
import shutil
import tempfile
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from logitgate.ci.workflows import write_workflows
from logitgate.errors import FileError, InputError
from logitgate.files.writing import locked, write_whole
from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.manifest.json_schema import write_schemas
from logitgate.manifest.pipeline import load_pipeline

_OURS = re.compile(r"\s*(logitgate(?![\w.-])|[^#\s]*/logitgate(-\d[^/]*\.whl|\.git|@|$))", re.I)

LOCK_FILE = "requirements-lock.txt"
SHIPPED = Path(__file__).with_name("starter_files")
"""The files to copy. A checkout's own app and manifests are its user's, and are never read."""
_HEADING = b"# The packages that logitgate needs. `logitgate upgrade` rewrites this file.\n"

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


@dataclass(frozen=True)
class Requirement:
    """The line of requirements.txt that installs logitgate."""

    line: str
    wheel: Path | None = None
    """A wheel on this machine, which is copied into the repository."""

    @property
    def is_local(self) -> bool:
        """Says whether only this machine can install it."""
        return self.line.startswith(("file:", "git+file:"))

    def write(self, folder: Path) -> None:
        """Puts the line into requirements.txt, in place of any earlier one. Other lines stay."""
        if self.wheel and (copy := folder / self.line).resolve() != self.wheel.resolve():
            write_whole(copy, self.wheel.read_bytes())
        path = folder / "requirements.txt"
        with locked(path):
            self._replace_in(path)

    def _replace_in(self, path: Path) -> None:
        lines = path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else []
        # init names a folder on this machine by its address alone, and on the first line.
        others = [
            line
            for number, line in enumerate(lines)
            if not (_OURS.match(line) or (number == 0 and Requirement(line).is_local))
        ]
        write_whole(path, "".join(f"{line}\n" for line in [self.line, *others]).encode())


def installed_requirement() -> Requirement:
    installed = distribution("logitgate")
    return requirement_for(installed.version, installed.read_text("direct_url.json"))


def requirement_for(version: str, direct_url: str | None) -> Requirement:
    """Returns the requirement that installs logitgate from where this copy came.

    `direct_url` is the installer's PEP 610 record, which a package from an index does not have.
    """
    if not direct_url:
        return Requirement(f"logitgate=={version}")
    origin = json.loads(direct_url)
    url, parts = origin["url"], urlsplit(origin["url"])
    path = Path(url2pathname(parts.path))
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif parts.scheme == "file" and path.suffix == ".whl" and path.is_file():
        return Requirement(f"./vendor/{path.name}", path)
    inner = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    name = "" if parts.scheme == "file" else "logitgate @ "  # With a name, old pips need a host.
    return Requirement(f"{name}{url}{inner}")


def write_pins(folder: Path) -> None:
    """Writes the Python lock, and pins the CDK's command line. Other npm packages stay.

    The CDK's command line reads only what a library of its own age writes, so the two move
    together.
    """
    package, lock = (_json(folder, name) for name in ("package.json", "package-lock.json"))
    ours = _json(SHIPPED, "package-lock.json")["packages"]
    packages = lock.setdefault("packages", {})
    for declared in (package, packages.setdefault("", {})):
        declared.get("dependencies", {}).pop("aws-cdk", None)
        declared.setdefault("devDependencies", {}).update(ours[""]["devDependencies"])
    packages |= {path: entry for path, entry in ours.items() if path}
    for name, document in (("package.json", package), ("package-lock.json", lock)):
        text = json.dumps(document, indent=2, ensure_ascii=False)
        write_whole(folder / name, f"{text}\n".encode())
    write_whole(folder / LOCK_FILE, _HEADING + (SHIPPED / LOCK_FILE).read_bytes())


def _json(folder: Path, name: str) -> dict[str, Any]:
    """Reads the folder's file, or else ours."""
    path = folder / name if (folder / name).exists() else SHIPPED / name
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a JSON object ({error})", "mend it, or delete it"
        ) from None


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
