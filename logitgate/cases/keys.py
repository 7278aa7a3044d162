"""The secret under which the hashes of private cases are stored, so that they confirm no guess."""

import hashlib
import hmac
import posixpath
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from logitgate.errors import InputError, LogitgateError
from logitgate.files.writing import locked, write_whole
from logitgate.manifest import Decision, load_decisions
from logitgate.manifest.decision import KEY_ID_DIGITS, PRIVATE_FOLDER

_SUFFIX = ".key"


@dataclass(frozen=True)
class HashKey:
    secret: bytes = field(repr=False)

    @classmethod
    def from_content(cls, data: bytes) -> Self:
        """Returns a key that anyone who has this whole file can work out, and nobody else."""
        return cls(hmac.new(b"logitgate hash key", data, "sha256").hexdigest().encode())

    @property
    def id(self) -> str:
        return hashlib.sha256(self.secret).hexdigest()[:KEY_ID_DIGITS]

    @property
    def file_name(self) -> str:
        return self.id + _SUFFIX

    def apply(self, hash: str) -> str:
        """Returns the keyed form of a hash. It keeps the remainder by 3, which decides the split.

        The key therefore moves no case, and the gate can still tell which ones are held out.
        """
        keyed = int(hmac.new(self.secret, hash.encode(), "sha256").hexdigest()[:32], 16)
        return f"{keyed - keyed % 3 + int(hash, 16) % 3:032x}"


def private_folder(folder: Path) -> Path:
    """Returns a manifest's folder of private files, after closing it to git and to other users."""
    (place := folder / PRIVATE_FOLDER).mkdir(0o700, exist_ok=True)
    if not (ignore := place / ".gitignore").exists():
        write_whole(ignore, b"*\n")
    place.chmod(0o700)
    return place


def keep_private(folder: Path, name: str, data: bytes) -> Path:
    write_whole(path := private_folder(folder) / name, data)
    path.chmod(0o600)
    return path


def local_keys(folder: Path) -> list[HashKey]:
    """Returns the whole keys in the private folder, oldest first."""
    paths = sorted((folder / PRIVATE_FOLDER).glob(f"*{_SUFFIX}"), key=lambda it: it.stat().st_mtime)
    return [key for it in paths if (key := HashKey(it.read_bytes().strip())).id == it.stem]


def manifest_key(folder: Path) -> HashKey:
    """Returns the key that a manifest's decisions share. The first call makes it."""
    with locked(folder / PRIVATE_FOLDER):
        if known := local_keys(folder):
            return known[0]
        key = _any_shared_key(folder) or HashKey(secrets.token_hex(32).encode())
        keep_private(folder, key.file_name, key.secret)
        return key


def key_of(folder: Path, name: str, decision: Decision) -> HashKey | None:
    """Returns the key that a decision names, from the private folder or from beside its cases."""
    if not decision.hash_key:
        return None
    if key := next((it for it in local_keys(folder) if it.id == decision.hash_key), None):
        return key
    why = f"it is not in {folder / PRIVATE_FOLDER}"
    if decision.cases and decision.cases.remote:
        from logitgate.cases.storage import download
        from logitgate_build.errors import BuildError

        address = f"{posixpath.dirname(decision.cases.source)}/{decision.hash_key}{_SUFFIX}"
        try:
            if (key := HashKey(download(address).strip())).id == decision.hash_key:
                return key
            why = f"{address} is damaged"
        except BuildError as error:
            why = error.cause
    raise InputError(
        f"the hash key of {name} cannot be read ({why})",
        f"run logitgate share {name} on the machine that has it. If it is lost, remove hash_key "
        "from the decision, and certify with --accept",
    )


def _any_shared_key(folder: Path) -> HashKey | None:
    for name, decision in load_decisions(folder).items():
        with suppress(LogitgateError):
            if key := key_of(folder, name, decision):
                return key
    return None
