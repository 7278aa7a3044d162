"""Tells a transport, on its own thread, that nobody is waiting for its reply any more."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from logitgate.client.concurrency import LOCK

T = TypeVar("T")

_current: ContextVar["Cancellation"] = ContextVar("cancellation")


class Cancellation:
    """The signal that the caller of one request has cancelled it, or has timed out."""

    def __init__(self) -> None:
        self.cancelled = False
        self._drop: Callable[[], object] | None = None

    @classmethod
    def current(cls) -> "Cancellation":
        """Returns that of the request which this thread is sending."""
        return _current.get(None) or cls()

    def send_with(self, send: Callable[[bytes], T], body: bytes) -> T:
        """Sends a request with this as the current signal. Call it on a thread of its own."""
        _current.set(self)
        return send(body)

    def cancel(self) -> None:
        with LOCK:
            self.cancelled = True
            if self._drop:
                self._drop()

    @contextmanager
    def on_cancel(self, drop: Callable[[], object]) -> Iterator[None]:
        """Calls `drop`, which must not block, if the signal comes before or within the block."""
        with LOCK:
            self._drop = drop
            if self.cancelled:
                drop()
        try:
            yield
        finally:
            with LOCK:
                self._drop = None
