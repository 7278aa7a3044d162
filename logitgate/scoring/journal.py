"""Saves each answer as it arrives, so that an interrupted run can resume. No text is saved."""

import json
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from logitgate.files.writing import naming
from logitgate_adapter.contract.decisions import short_hash

FORMAT_VERSION = 2
_PROBES = "probes"
_PROBE_NOISE = 0.05


@dataclass(frozen=True, kw_only=True)
class JournalEntry:
    """The target's answer to one row, or the code of the error that it gave."""

    logits: tuple[float, ...] = ()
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

    def taking(self, elapsed: float) -> "JournalEntry":
        return replace(self, elapsed=elapsed)


class Journal:
    """An append-only file of answers, each under the key of its row.

    A line that fails its checksum is passed over, so that its row is scored again.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._path = folder / f"{name}.v{FORMAT_VERSION}.jsonl"
        self.answers: dict[str, JournalEntry] = {}
        folder.mkdir(parents=True, exist_ok=True)
        self._file = self._path.open("a+", encoding="ascii", errors="replace", buffering=1)
        self._file.seek(0)
        for line in self._file:
            # A kill can cut the last line short.
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                key, fields, checksum = json.loads(line)
                if checksum == self._checksum(key, fields):
                    logits = tuple(fields["logits"])
                    self.answers[key] = JournalEntry(**{**fields, "logits": logits})
        self._file.write("\n")
        self._lock = threading.Lock()
        self._last = time.monotonic()

    def require(self, probe_shares: Sequence[float]) -> None:
        """Discards the saved answers unless they came with about the same probe probabilities."""
        before = self.answers.get(_PROBES, JournalEntry()).logits
        pairs = zip(before, probe_shares, strict=False)
        if not before or any(abs(old - new) > _PROBE_NOISE for old, new in pairs):
            self.answers.clear()
            self._file.truncate(0)
            self.add(_PROBES, JournalEntry(logits=tuple(probe_shares)))

    def add(self, key: str, answer: JournalEntry) -> None:
        with self._lock, naming(self._path):
            now = time.monotonic()
            self.answers[key] = answer = answer.taking(now - self._last)
            self._last = now
            fields = asdict(answer)
            self._file.write(json.dumps([key, fields, self._checksum(key, fields)]) + "\n")

    def close(self) -> None:
        with naming(self._path):
            self._file.close()

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def _checksum(self, key: str, fields: object) -> str:
        """Covers the file's name and the key too, so that no answer passes for another."""
        return short_hash(json.dumps([self._path.name, key, fields]))
