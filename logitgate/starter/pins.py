"""The files that fix a deployment repository's tools at the versions that logitgate is tested with.

The CDK's command line reads only what a library of its own age writes, so the two move together.
"""

import json
from pathlib import Path
from typing import Any

from logitgate.errors import InputError
from logitgate.files.writing import write_whole

LOCK_FILE = "requirements-lock.txt"
SHIPPED = Path(__file__).with_name("files")
"""The files to copy. A checkout's own app and manifests are its user's, and are never read."""
_HEADING = b"# The packages that logitgate needs. `logitgate upgrade` rewrites this file.\n"


def write_pins(folder: Path) -> None:
    """Writes the Python lock, and pins the CDK's command line. Other npm packages stay."""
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
