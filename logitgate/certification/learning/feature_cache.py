"""Keeps features on this machine, so that a state is read once for each fingerprint and hardware.

Features can be turned back into text, so only the user can read the file.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from logitgate.errors import LogitgateError
from logitgate_adapter.features import Features

FORMAT_VERSION = 1
_TABLE = "CREATE TABLE IF NOT EXISTS rows (key TEXT PRIMARY KEY, features, letters, unknown_share)"


class Sensed(NamedTuple):
    """What the model made of one row."""

    features: Features
    letters: tuple[float, ...]
    """The logits of the options' letters. An embedding model has none."""
    unknown_share: float


class FeatureCache:
    def __init__(self, folder: Path, name: str) -> None:
        self._path = folder / f"{name}.v{FORMAT_VERSION}.sqlite"

    def get(self, keys: Iterable[str]) -> dict[str, Sensed]:
        if not self._path.exists():
            return {}
        with self._open() as rows:
            found = (rows.execute("SELECT * FROM rows WHERE key = ?", [k]).fetchone() for k in keys)
            return {
                key: Sensed(np.frombuffer(features, "<i2"), tuple(json.loads(letters)), unknown)
                for key, features, letters, unknown in filter(None, found)
            }

    def put(self, sensed: Mapping[str, Sensed]) -> None:
        if not sensed:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch(0o600)
        values = [
            (key, item.features.tobytes(), json.dumps(item.letters), item.unknown_share)
            for key, item in sensed.items()
        ]
        with self._open() as rows:
            rows.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?)", values)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as rows, rows:
                rows.execute(_TABLE)
                yield rows
        except sqlite3.Error as error:
            cause = f"cannot use the cache of features in {self._path} ({error})"
            raise LogitgateError(cause, "check the disk's space, or delete that file") from None
