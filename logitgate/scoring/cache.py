"""Keeps a model's scores and features on this machine, so that no row is sent twice.

A scorer's file lasts, and holds what its evidence does not: features, and the scores of private
cases or of choosing a model. An unfinished run has a file of its own until it is finished.

No text is saved, but features can be turned back into it, so only the user can read a file. A row
that fails its checksum is absent, and a file that SQLite cannot read is started afresh.
"""

import hashlib
import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from logitgate.errors import LogitgateError
from logitgate.models.local import cache_folder

FORMAT_VERSION = 3
_SAVE_SECONDS = 0.1
_TABLE = "CREATE TABLE IF NOT EXISTS rows (key TEXT PRIMARY KEY, record BLOB)"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_NOT_DAMAGE = ("BUSY", "LOCKED", "FULL", "IOERR", "CANTOPEN", "PERM", "NOMEM", "INTERRUPT")
"""SQLite's errors that are the machine's. Damage can cause nearly any other."""
_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class RowScore:
    """The target's answer to one row, or the code of the error that it gave."""

    logits: tuple[float, ...] = ()
    features: bytes = field(default=b"", repr=False)
    letter_mass: float = 1
    unknown_share: float = 0
    familiarity: float | None = None
    seconds: float | None = None
    fingerprint: str | None = None
    hardware: str | None = None
    error: str | None = None
    final: bool = True
    """False if the row failed in a way that another try might cure."""
    elapsed: float = 0
    """Seconds since the previous answer. Their sum is the run's time without interruptions."""


class ScoreCache:
    def __init__(self, name: str) -> None:
        self._path = cache_folder() / "scores" / f"{name}.v{FORMAT_VERSION}.sqlite"

    def get(self, keys: Iterable[str]) -> dict[str, RowScore]:
        if not self._path.exists():
            return {}
        wanted, query = list(keys), "SELECT CAST(record AS BLOB) FROM rows WHERE key = ?"

        def read(rows: sqlite3.Connection) -> dict[str, RowScore]:
            found = ((key, rows.execute(query, [key]).fetchone()) for key in wanted)
            return {key: it for key, row in found if row and (it := self._unpack(key, row[0]))}

        return self._using(read)

    def put(self, scores: Mapping[str, RowScore]) -> None:
        if values := [(key, self._pack(key, item)) for key, item in scores.items()]:
            query = "INSERT OR REPLACE INTO rows (key, record) VALUES (?, ?)"
            self._using(lambda rows: rows.executemany(query, values))

    @contextmanager
    def saving(self) -> Iterator[Callable[[Mapping[str, RowScore]], None]]:
        """Yields a `put` that writes at most ten times a second, and writes the rest at the end."""
        waiting: dict[str, RowScore] = {}
        due = 0.0

        def save(scores: Mapping[str, RowScore]) -> None:
            nonlocal due
            waiting.update(scores)
            if time.monotonic() >= due:
                self.put(waiting)
                waiting.clear()
                due = time.monotonic() + _SAVE_SECONDS

        try:
            yield save
        finally:
            self.put(waiting)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def _pack(self, key: str, item: RowScore) -> bytes:
        fields = {name: value for name, value in vars(item).items() if name != "features"}
        body = json.dumps(fields).encode() + b"\n" + item.features
        return self._checksum(key, body) + body

    def _unpack(self, key: str, record: bytes | None) -> RowScore | None:
        body = (record or b"")[_CHECKSUM_BYTES:]
        if record != self._checksum(key, body) + body:
            return None
        line, _, features = body.partition(b"\n")
        fields = json.loads(line)
        return RowScore(**fields | {"logits": tuple(fields["logits"]), "features": features})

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
            cause = f"cannot use the cache of scores in {self._path} ({error})"
            raise LogitgateError(cause, "check the disk's space, or delete that file") from None

    def _transact(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        if not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)
        with closing(sqlite3.connect(self._path, timeout=60)) as rows, rows:
            # Waiting for the disk would slow a timed run, and the checksums catch a power cut.
            rows.execute("PRAGMA synchronous = OFF")
            rows.execute(_TABLE)
            return work(rows)
