"""Names the installed logitgate in a requirements.txt, so that CI installs the same version."""

import json
import shutil
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname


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
        if self.wheel:
            (folder / self.line).parent.mkdir()
            shutil.copyfile(self.wheel, folder / self.line)
        (folder / "requirements.txt").write_bytes(f"{self.line}\n".encode())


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
