"""The secret under which the hashes of private cases are stored, so that they confirm no guess."""

import hashlib
import hmac
import posixpath
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Self

from logitgate.cases.storage import cases_bytes, download
from logitgate.errors import InputError, LogitgateError
from logitgate.files.writing import locked, write_whole
from logitgate.manifest import Decision, load_decisions
from logitgate.manifest.decision import KEY_ID_DIGITS, PRIVATE_FOLDER
from logitgate_build.errors import BuildError

_SUFFIX = ".key"
_OF_CONTENT = b"content-"


@dataclass(frozen=True)
class HashKey:
    secret: bytes = field(repr=False)

    @classmethod
    def from_content(cls, data: bytes) -> Self:
        """Returns a key that anyone who has this whole file can work out, and nobody else."""
        return cls(
            _OF_CONTENT + hmac.new(b"logitgate hash key", data, "sha256").hexdigest().encode()
        )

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
        known = chain(local_keys(folder), _shared_keys(folder))
        # A key from one file's content is no secret from those who have that file.
        secret = (it for it in known if not it.secret.startswith(_OF_CONTENT))
        key = next(secret, None) or HashKey(secrets.token_hex(32).encode())
        if key not in local_keys(folder):
            keep_private(folder, key.file_name, key.secret)
        return key


def key_of(folder: Path, name: str, decision: Decision) -> HashKey | None:
    """Returns the key that a decision names: from this machine, or from where its cases are."""
    if not decision.hash_key:
        return None
    if key := next((it for it in local_keys(folder) if it.id == decision.hash_key), None):
        return key
    why = f"it is not in {folder / PRIVATE_FOLDER}"
    if decision.cases and decision.cases.remote:
        address = f"{posixpath.dirname(decision.cases.source)}/{decision.hash_key}{_SUFFIX}"
        try:
            key, why = HashKey(download(address).strip()), f"{address} is damaged"
        except BuildError as error:
            why = error.cause
            with suppress(BuildError):
                key = HashKey.from_content(cases_bytes(decision.cases))
        if key and key.id == decision.hash_key:
            return key
    raise InputError(
        f"the hash key of {name} cannot be read ({why})",
        f"run logitgate share {name} on the machine that has it. If it is lost, remove hash_key "
        "from the decision, and certify with --accept",
    )


def lasting_key(folder: Path, name: str, decision: Decision) -> HashKey:
    """Returns the key that a decision has, or else the one that it should be given.

    Cases in S3 take that of their content, which CI can work out without anything being shared.
    """
    if key := key_of(folder, name, decision):
        return key
    if decision.cases and decision.cases.remote:
        return HashKey.from_content(cases_bytes(decision.cases))
    return manifest_key(folder)


def _shared_keys(folder: Path) -> Iterator[HashKey]:
    for name, decision in load_decisions(folder).items():
        with suppress(LogitgateError):
            if key := key_of(folder, name, decision):
                yield key
