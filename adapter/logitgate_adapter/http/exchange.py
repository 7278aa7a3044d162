"""One request and its reply, over ASGI. A web framework's layers cost a tenth of a row's time."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any, NamedTuple, TypeVar

import orjson

from logitgate_adapter.contract.errors import Code, RequestError, overloaded
from logitgate_adapter.contract.wire import check_body_size
from logitgate_adapter.http import zstd

JSON = "application/json"
MAX_HELD_BYTES = 32 << 20
READ_SECONDS = 20

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Value = TypeVar("Value")


class Response(NamedTuple):
    body: bytes
    media_type: str = JSON
    status: int = 200
    headers: Mapping[str, str] = {}

    @classmethod
    def of(cls, document: Mapping[str, object], **fields: Any) -> "Response":
        """orjson writes scores far faster, but answers may echo an integer too large for it."""
        body = json.dumps(document).encode() if "answers" in document else orjson.dumps(document)
        return cls(body, **fields)

    async def send(self, send: Send) -> None:
        named = {"content-type": self.media_type, "content-length": str(len(self.body))}
        headers = [(key.encode(), it.encode()) for key, it in {**named, **self.headers}.items()]
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": self.body})


class BodyBudget:
    """The memory that the bodies of all open requests share. Use it from a single event loop."""

    def __init__(self) -> None:
        self.held_bytes = 0


class Request:
    """Its body counts against the budget until it is closed."""

    def __init__(self, scope: Message, receive: Receive, budget: BodyBudget) -> None:
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        self._receive, self._budget, self._size = receive, budget, 0

    @property
    def media_type(self) -> str:
        return self._header(b"content-type").partition(";")[0].strip().lower()

    async def body(self) -> bytes:
        """Returns the body, decompressed."""
        check_body_size(int(self._header(b"content-length") or 0))
        chunks, more = [], True
        try:
            async with asyncio.timeout(READ_SECONDS):
                while more:
                    if (message := await self._receive())["type"] == "http.disconnect":
                        raise _left()
                    chunks.append(message.get("body", b""))
                    more = message.get("more_body", False)
                    self._hold(self._size + len(chunks[-1]))
                    check_body_size(self._size)  # A chunked body declares no length.
        except TimeoutError:
            cause = f"the body did not arrive within {READ_SECONDS} s"
            raise RequestError(Code.INVALID_REQUEST, cause) from None
        body = zstd.decoded(b"".join(chunks), self._header(b"content-encoding"))
        self._hold(len(body))
        return body

    async def unless_left(self, work: Awaitable[Value]) -> Value:
        """Awaits `work` after the body, but cancels it and raises if the caller leaves first."""
        task = asyncio.current_task()
        assert task
        watcher = asyncio.create_task(self._cancel_on_leaving(task))
        try:
            return await work
        except asyncio.CancelledError:
            if watcher.done() and not task.uncancel():
                raise _left() from None
            raise
        finally:
            watcher.cancel()

    def close(self) -> None:
        self._budget.held_bytes -= self._size

    def _header(self, name: bytes) -> str:
        return self._headers.get(name, b"").decode("latin-1")

    def _hold(self, size: int) -> None:
        self._budget.held_bytes += size - self._size
        self._size = size
        if self._budget.held_bytes > MAX_HELD_BYTES:
            raise overloaded()

    async def _cancel_on_leaving(self, task: asyncio.Task[Any]) -> None:
        await self._receive()  # After the body, only a disconnect can come.
        task.cancel()


def _left() -> RequestError:
    return RequestError(Code.CALLER_LEFT, "the caller left")
