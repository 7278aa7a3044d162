"""Reads request bodies within limits of size, time, and memory across all requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request

from logitgate_adapter import zstd
from logitgate_adapter.errors import Code, RequestError, overloaded
from logitgate_adapter.wire import check_body_size

MAX_HELD_BYTES = 32 << 20
READ_SECONDS = 20


class Bodies:
    """Reads bodies against one shared memory budget. Use it from a single event loop."""

    def __init__(self) -> None:
        self._held_bytes = 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytes]:
        """Yields the decompressed body, which counts against the budget until the block ends."""
        check_body_size(int(request.headers.get("content-length", 0)))
        chunks, size = [], 0
        try:
            try:
                async with asyncio.timeout(READ_SECONDS):
                    async for chunk in request.stream():
                        chunks.append(chunk)
                        size += len(chunk)
                        self._hold(len(chunk))
                        check_body_size(size)  # A chunked body declares no length.
            except TimeoutError:
                message = f"the body did not arrive within {READ_SECONDS} s"
                raise RequestError(Code.INVALID_REQUEST, message) from None
            chunks[:] = [zstd.decoded(b"".join(chunks), request.headers.get("content-encoding"))]
            growth, size = len(chunks[0]) - size, len(chunks[0])
            self._hold(growth)
            yield chunks[0]
        finally:
            self._held_bytes -= size

    def _hold(self, size: int) -> None:
        self._held_bytes += size
        if self._held_bytes > MAX_HELD_BYTES:
            raise overloaded()
