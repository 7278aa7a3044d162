"""Tells a transport that nobody waits for its reply, so that it hangs up on the server."""

import socket
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import httpx

from logitgate.client.concurrency import LOCK

T = TypeVar("T")

_current: ContextVar["Cancellation"] = ContextVar("cancellation")

MAX_IDLE = 20


class Cancellation:
    """The signal that the caller of one request has cancelled it, or has timed out."""

    def __init__(self) -> None:
        self.cancelled = False
        self._drop: Callable[[], object] | None = None

    @classmethod
    def current(cls) -> "Cancellation":
        """Returns that of the request which this thread is sending."""
        return _current.get(None) or cls()

    def attend(self, send: Callable[[bytes], T], body: bytes) -> T:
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


class Connections:
    """A pool for one process. httpx's own does not say which socket a request has got."""

    def __init__(self, make_client: Callable[[], httpx.Client]) -> None:
        self._make_client, self._closed = make_client, False
        self._idle = deque([_Connection(make_client())])

    def post(self, url: str, body: bytes) -> httpx.Response:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = _Connection(self._make_client())
        reusable = False
        try:
            response = connection.post(url, body, cancellation := Cancellation.current())
            reusable = not (cancellation.cancelled or self._closed)
            return response
        finally:
            if reusable and len(self._idle) < MAX_IDLE:
                self._idle.append(connection)
            else:
                connection.client.close()

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().client.close()


class _Connection:
    """A client that sends one request at a time, and so has one socket."""

    def __init__(self, client: httpx.Client) -> None:
        self.client = client
        self._socket: socket.socket | None = None

    def post(self, url: str, body: bytes, cancellation: Cancellation) -> httpx.Response:
        def trace(event: str, details: dict[str, Any]) -> None:
            if event.endswith(("connect_tcp.complete", "start_tls.complete")):
                self._socket = details["return_value"].get_extra_info("socket")
                if cancellation.cancelled:
                    self._hang_up()

        with cancellation.on_cancel(self._hang_up):
            return self.client.post(url, content=body, extensions={"trace": trace})

    def _hang_up(self) -> None:
        if self._socket:
            with suppress(OSError):  # TLS's own shutdown is not safe beside a thread that reads.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
