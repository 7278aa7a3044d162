"""Writes a log without ever making the server wait for its reader."""

import json
import logging
import os
import threading
import time
from datetime import UTC, datetime

STDOUT, STDERR = 1, 2
MAX_WAITING_BYTES = 8 << 20
GATHER_SECONDS = 0.02
"""The pause after a write. Without it, every row would wake the writer and its reader."""
FLUSH_SECONDS = 2
"""How long the last lines may delay the exit."""


class LogStream:
    """Takes lines without ever blocking. Those that do not fit are counted, and reported later.

    It writes on a thread of its own, so that a reader who stalls cannot stall the server.
    """

    def __init__(self, descriptor: int) -> None:
        self.lost = 0
        self._descriptor, self._reported, self._bytes = descriptor, 0, 0
        self._waiting = list[bytes]()
        self._changed = threading.Condition()
        threading.Thread(target=self._drain, name="log", daemon=True).start()

    def __call__(self, line: str) -> None:
        data = f"{line}\n".encode(errors="backslashreplace")
        with self._changed:
            if self._bytes > MAX_WAITING_BYTES:
                self.lost += 1
            else:
                self._add(data)

    def close(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, FLUSH_SECONDS)

    def _add(self, data: bytes) -> None:
        self._waiting.append(data)
        self._bytes += len(data)
        self._changed.notify_all()

    def _drain(self) -> None:
        while True:
            with self._changed:
                lines = len(self._changed.wait_for(lambda: self._waiting))
                data = b"".join(self._waiting)
            written = self._write(data)
            with self._changed:
                del self._waiting[:lines]
                self._bytes -= len(data)
                self.lost += 0 if written else lines
                if written and not self._waiting and (count := self.lost - self._reported):
                    now, self._reported = datetime.now(UTC).isoformat(), self.lost
                    event = {"event": "log_lines_lost", "time": now, "count": count}
                    self._add(f"{json.dumps(event)}\n".encode())
                self._changed.notify_all()
            time.sleep(GATHER_SECONDS)

    def _write(self, data: bytes) -> bool:
        """It goes around `sys.stdout`, whose lock a blocked thread would hold against the exit."""
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError:
            return False
        return True


class LogStreamHandler(logging.Handler):
    """Gives the warnings of uvicorn and asyncio to a stream."""

    def __init__(self, stream: LogStream) -> None:
        super().__init__(logging.WARNING)
        self._stream = stream

    def emit(self, record: logging.LogRecord) -> None:
        self._stream(self.format(record))
