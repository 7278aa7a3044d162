"""Allows one writer at a time in an environment, by conditional writes to its bucket.

The holder rewrites the lock every few seconds. Anyone who sees it unchanged for `LEASE_SECONDS` may
take it, so no clocks are compared and a dead process blocks nobody for long.
"""

import tempfile
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from logitgate.aws.account import AwsError, Json
from logitgate.aws.s3 import Bucket
from logitgate.errors import LogitgateError
from logitgate.terminal import Say
from logitgate_build.layout import LOCK

BEAT_SECONDS = 10.0
LEASE_SECONDS = 60.0


class LockError(LogitgateError):
    """Someone else is changing the environment."""

    code = "locked"


class Lock:
    """An environment's lock. A rollback takes it at once from a promotion, even a running one."""

    def __init__(self, bucket: Bucket, action: str, say: Say) -> None:
        self._bucket, self._action, self._say = bucket, action, say
        self._token = uuid.uuid4().hex
        self._alive = FileLock(_sign_of_life(self._token))
        self._mutex, self._done = threading.Lock(), threading.Event()
        self._etag: str | None = None
        self._beats = 0
        self.lost = False

    def __enter__(self) -> Self:
        self._alive.acquire()
        try:
            while not self._write(self._vacancy()):
                pass
        except BaseException:
            self._forget()
            raise
        threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._mutex, suppress(AwsError):  # If this write fails, the lock expires.
            self._done.set()
            if not self.lost:
                self._bucket.swap(LOCK, {"token": None}, self._etag)
        self._forget()

    def confirm(self) -> None:
        """Renews the lock, or raises if another command took it. Call it before each change."""
        with self._mutex:
            if not (self.lost or self._done.is_set()):
                self.lost = not self._write(self._etag)
        if self.lost:
            raise LockError(
                f"another command took over from this {self._action}", "see logitgate history"
            )

    def _vacancy(self) -> str | None:
        """Returns the ETag to write over once the lock is free. Raises if its holder is alive."""
        holder, etag = self._bucket.read_tagged(LOCK)
        if not (holder and holder.get("token")):
            return etag
        if (self._action, holder["action"]) == ("rollback", "promote"):
            return etag
        if (sign := _sign_of_life(holder["token"])).exists():  # The holder is on this machine.
            try:
                with FileLock(sign, timeout=0):
                    return etag
            except Timeout:
                raise _busy(holder) from None
        self._say(f"A {holder['action']} by {holder['by']} holds the lock. Seeing if it is alive.")
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 5)
            latest, current = self._bucket.read_tagged(LOCK)
            if current != etag:
                if latest and latest.get("token"):
                    raise _busy(latest)
                return current
        return etag

    def _write(self, over: str | None) -> bool:
        self._beats += 1
        holder = {"token": self._token, "action": self._action, "by": self._bucket.aws.caller}
        self._etag = self._bucket.swap(LOCK, {**holder, "beat": self._beats}, over)
        return self._etag is not None

    def _beat(self) -> None:
        while not (self._done.wait(BEAT_SECONDS) or self.lost):
            with suppress(LogitgateError):
                self.confirm()

    def _forget(self) -> None:
        self._alive.release()
        _sign_of_life(self._token).unlink(missing_ok=True)


def _sign_of_life(token: str) -> Path:
    """Returns the file that a holder keeps locked. The system frees it when the process dies."""
    return Path(tempfile.gettempdir(), f"logitgate-{uuid.UUID(token).hex}.lock")


def _busy(holder: Json) -> LockError:
    return LockError(f"a {holder['action']} by {holder['by']} is running", "wait until it ends")
