"""Runs the HTTP server until a signal ends it."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import ClassVar

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from logitgate_adapter.contract.errors import StartupError
from logitgate_adapter.contract.log_stream import STDERR, LogStream, LogStreamHandler
from logitgate_adapter.http.routes import App
from logitgate_adapter.service import Service

ACCEPTS_AT_ONCE = 16
"""The event loop opens a few such batches before the first of them can be counted."""
MAX_CONNECTIONS = 4096
_SPARE_FILES = 8 * ACCEPTS_AT_ONCE

DRAIN_SECONDS = 25
"""SageMaker follows SIGTERM with SIGKILL after 30 s."""


def connection_limit() -> int:
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return min(MAX_CONNECTIONS, max(files - _SPARE_FILES, files // 2))


class IdleTimeoutProtocol(H11Protocol):
    """Closes idle connections, so that they cannot use up the files that the process may open.

    uvicorn times a connection out only after its first request, and keeps any number open.
    """

    _LIMIT: ClassVar[int] = connection_limit()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._active_at = self.loop.time()
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )
        if len(self.connections) > self._LIMIT:
            others = (it for it in self.connections if isinstance(it, IdleTimeoutProtocol))
            if idle := [it for it in others if it is not self and it._is_idle]:
                min(idle, key=lambda it: it._active_at).transport.close()

    def data_received(self, data: bytes) -> None:
        self._active_at = self.loop.time()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._active_at = self.loop.time()
        super().on_response_complete()  # type: ignore[no-untyped-call,unused-ignore]

    @property
    def _is_idle(self) -> bool:
        """A connection that has sent only a part of its request is idle too."""
        cycle = self.cycle
        serving = cycle is not None and not (cycle.more_body or cycle.response_complete)
        return not (serving or self.transport.is_closing())


@contextmanager
def bind(host: str, port: int) -> Iterator[socket.socket]:
    """Claims the port before the slow model load. Connections are refused until `serve` runs."""
    with closing(socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)) as listener:
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host, port))
        except OSError as error:
            cause = f"cannot listen on {host}:{port} ({error.strerror})"
            raise StartupError(cause, "choose another port") from None
        yield listener


class HttpServer(uvicorn.Server):
    """A server that finishes admitted requests on shutdown. Late ones get a retryable error."""

    def __init__(self, service: Service) -> None:
        config = uvicorn.Config(
            App(service),
            http=IdleTimeoutProtocol,
            backlog=ACCEPTS_AT_ONCE,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            log_level="warning",
            server_header=False,
            proxy_headers=False,  # Nothing reads the caller's address.
            # This is longer than a proxy's timeout, so that the server never closes a connection
            # just as a request arrives.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=DRAIN_SECONDS + 1,
        )
        super().__init__(config)
        self._service = service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():  # asyncio takes one number for the batch and for the queue.
            listener.listen(socket.SOMAXCONN)
        host, port = self.servers[0].sockets[0].getsockname()
        identity = self._service.scorer.identity
        self._service.telemetry.event("ready", url=f"http://{host}:{port}", model=identity)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._service.scheduler.abort)
        await super().shutdown(sockets)


def serve(service: Service, listener: socket.socket) -> None:
    server = HttpServer(service)
    # uvicorn raises the signal again after draining. With a handler in place, the exit is clean.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    with closing(LogStream(STDERR)) as errors, closing(service):
        logging.basicConfig(
            handlers=[LogStreamHandler(errors)], format="%(levelname)s: %(message)s"
        )
        server.run([listener])
