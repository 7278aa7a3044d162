"""Runs the HTTP server until a signal ends it."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn

from logitgate_adapter.connections import ACCEPTS_AT_ONCE, SparingProtocol
from logitgate_adapter.errors import StartupError
from logitgate_adapter.log_stream import STDERR, LogStream, LogStreamHandler
from logitgate_adapter.routes import create_app
from logitgate_adapter.service import Service

DRAIN_SECONDS = 25
"""SageMaker follows SIGTERM with SIGKILL after 30 s."""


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
            create_app(service),
            http=SparingProtocol,
            backlog=ACCEPTS_AT_ONCE,
            lifespan="off",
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
