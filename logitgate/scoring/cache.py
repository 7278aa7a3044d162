"""Keeps features on this machine, so that a state is read once for each fingerprint and hardware.

Features can be turned back into text, so only the user can read the file.
A row that fails its checksum is absent, and a file that SQLite cannot read is started afresh.
"""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from logitgate.errors import LogitgateError
from logitgate_adapter.prompts.readout import Features

FORMAT_VERSION = 2
_TABLE = "CREATE TABLE IF NOT EXISTS rows (key TEXT PRIMARY KEY, record BLOB)"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_NOT_DAMAGE = ("BUSY", "LOCKED", "FULL", "IOERR", "CANTOPEN", "PERM", "NOMEM", "INTERRUPT")
"""SQLite's errors that are the machine's. Damage can cause nearly any other."""
_T = TypeVar("_T")


class RowFeatures(NamedTuple):
    """What the model made of one row."""

    features: Features
    letters: tuple[float, ...]
    """The logits of the options' letters. An embedding model has none."""
    unknown_share: float


class FeatureCache:
    def __init__(self, folder: Path, name: str) -> None:
        self._path = folder / f"{name}.v{FORMAT_VERSION}.sqlite"

    def get(self, keys: Iterable[str]) -> dict[str, RowFeatures]:
        if not self._path.exists():
            return {}
        wanted, query = list(keys), "SELECT CAST(record AS BLOB) FROM rows WHERE key = ?"

        def read(rows: sqlite3.Connection) -> dict[str, RowFeatures]:
            found = ((key, rows.execute(query, [key]).fetchone()) for key in wanted)
            return {key: it for key, row in found if row and (it := self._unpack(key, row[0]))}

        return self._using(read)

    def put(self, row_features: Mapping[str, RowFeatures]) -> None:
        if not row_features:
            return
        values = [(key, self._pack(key, item)) for key, item in row_features.items()]
        query = "INSERT OR REPLACE INTO rows (key, record) VALUES (?, ?)"
        self._using(lambda rows: rows.executemany(query, values))

    def _pack(self, key: str, item: RowFeatures) -> bytes:
        head = json.dumps([item.letters, item.unknown_share]).encode()
        body = head + b"\n" + item.features.tobytes()
        return self._checksum(key, body) + body

    def _unpack(self, key: str, record: bytes | None) -> RowFeatures | None:
        body = (record or b"")[_CHECKSUM_BYTES:]
        if record != self._checksum(key, body) + body:
            return None
        head, _, features = body.partition(b"\n")
        letters, unknown_share = json.loads(head)
        return RowFeatures(np.frombuffer(features, "<i2"), tuple(letters), unknown_share)

    def _checksum(self, key: str, body: bytes) -> bytes:
        """Covers the file's name and the key too, so that no record passes for another."""
        return hashlib.sha256(json.dumps([self._path.name, key]).encode() + body).digest()

    def _using(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        try:
            try:
                return self._transact(work)
            # SQLite quotes a damaged schema in its message, which Python may fail to decode.
            except (sqlite3.Error, UnicodeDecodeError) as error:
                name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
                if name.startswith(_NOT_DAMAGE):
                    raise
                self._path.unlink(missing_ok=True)
                return self._transact(work)
        except (sqlite3.Error, OSError) as error:
            cause = f"cannot use the cache of features in {self._path} ({error})"
            raise LogitgateError(cause, "check the disk's space, or delete that file") from None

    def _transact(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        if not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)
        with closing(sqlite3.connect(self._path, timeout=60)) as rows, rows:
            rows.execute(_TABLE)
            return work(rows)
