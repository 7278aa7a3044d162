"""The ways to reach a decision server. Each sends one request body and returns one reply.

The one for SageMaker is in `sagemaker`.
"""

import asyncio
import json
import os
import re
import socket
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import httpx

from logitgate.client.cancellation import Cancellation
from logitgate.client.concurrency import PerProcess
from logitgate.errors import InputError, LogitgateError
from logitgate_adapter.contract.errors import RequestError

if TYPE_CHECKING:
    from logitgate_adapter.service import Service

TIMEOUT_SECONDS = 70
"""The read timeout. It is longer than SageMaker's 60 s, so that SageMaker's error arrives first."""
CONNECT_SECONDS = 5


MAX_IDLE = 20
"""The most connections that a transport keeps open for its next requests."""


class UnreachableError(LogitgateError):
    """No server answered, or none in time."""

    code = "unreachable"


class WakingError(UnreachableError):
    """The endpoint has scaled to zero. The request that found it so has begun to wake it."""

    code = "waking"


@dataclass(frozen=True)
class Reply:
    """A server's reply to one request."""

    status: int
    """The HTTP status that the container gave, even if SageMaker wrapped it in another."""
    body: bytes

    @classmethod
    def of(cls, document: object, status: int = 200) -> "Reply":
        """Returns a reply whose body is the document as JSON."""
        return cls(status, json.dumps(document).encode())

    @classmethod
    def refusing(cls, error: RequestError) -> "Reply":
        """Returns the reply that a server would send for this error."""
        return cls.of(error.body(), error.status)

    @property
    def bad_input(self) -> bool:
        return self.status in (400, 413, 422)

    @property
    def retryable(self) -> bool:
        return self.status == 503 and self.json().get("retryable") is True

    def json(self) -> dict[str, Any]:
        """Returns the parsed body, or an empty dictionary if it is not a JSON object."""
        try:
            document = json.loads(self.body)
        except ValueError:
            return {}
        return document if isinstance(document, dict) else {}


class Transport(Protocol):
    """The interface through which a client reaches a server."""

    def send(self, body: bytes) -> Reply:
        """Sends a request body and returns the reply.

        Raises `LogitgateError` if no server answered. It must be safe to call from several threads.
        """

    def close(self) -> None: ...


class HttpTransport:
    """A transport to a server at a URL."""

    def __init__(self, url: str, *, route: str = "/invocations", key: str | None = None) -> None:
        """Adds `route` to `url` unless it is there already. `key` is sent as a bearer token."""
        self.name = route_url(url, route)
        make_client = partial(http_client, key, verify=httpx.create_ssl_context())
        self._connections = PerProcess(partial(Connections, make_client))

    def send(self, body: bytes) -> Reply:
        try:
            response = self._connections.get().post(self.name, body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise no_answer(self.name, error) from None
        return Reply(response.status_code, response.content)

    def close(self) -> None:
        self._connections.get().close()


def route_url(url: str, route: str) -> str:
    """Checks a URL, and returns it with `route` at its end exactly once."""
    address = re.match(r"https?://(\[[^]]+]|[^/:]+)(:(?P<port>\d+))?(/|$)", url)
    if not address or int(address["port"] or 0) > 65535:
        raise InputError(f'"{url}" is not a URL', "write one like http://127.0.0.1:8080")
    return url.rstrip("/").removesuffix(route) + route


def http_client(key: str | None = None, *, verify: ssl.SSLContext | bool = True) -> httpx.Client:
    return httpx.Client(
        verify=verify,
        timeout=httpx.Timeout(TIMEOUT_SECONDS, connect=CONNECT_SECONDS),
        limits=httpx.Limits(max_connections=None),
        headers={"Content-Type": "application/json"}
        | ({"Authorization": f"Bearer {key}"} if key else {}),
        mounts={"all://127.0.0.1": None, "all://localhost": None},  # Never through a proxy.
    )


def no_answer(url: str, error: Exception) -> UnreachableError:
    return UnreachableError(f"no answer from {url} ({error})", "is the server running?")


class LocalTransport:
    """A transport to a model in this process. Closing it closes the service."""

    name = "local"

    def __init__(self, service: "Service") -> None:
        self._service, self._pid = service, os.getpid()

    def send(self, body: bytes) -> Reply:
        if os.getpid() != self._pid:
            raise LogitgateError(
                "this model was loaded before the process forked, and its threads stayed behind",
                "make the client in each worker, or run logitgate serve and use Client.for_url",
                "forked",
            )
        try:
            return Reply.of(asyncio.run(self._answer(body)))
        except RequestError as error:
            return Reply.refusing(error)

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._service.close()

    async def _answer(self, body: bytes) -> object:
        work = asyncio.ensure_future(self._service.answer(body))
        with Cancellation.current().on_cancel(
            partial(work.get_loop().call_soon_threadsafe, work.cancel)
        ):
            return await work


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
