"""The HTTP routes of SageMaker's container contract and of the APIs that frameworks call."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from logitgate_adapter.contract import system_one
from logitgate_adapter.contract.apis import PARSERS, Parser
from logitgate_adapter.contract.errors import Code, RequestError, overloaded
from logitgate_adapter.contract.openai_decisions import error_for
from logitgate_adapter.contract.wire import check_body_size
from logitgate_adapter.http import transform, zstd
from logitgate_adapter.service import Service

MAX_HELD_BYTES = 32 << 20
READ_SECONDS = 20

_JSON = "application/json"
_Handler = Callable[[bytes], Awaitable[Response]]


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


def create_app(service: Service) -> Starlette:
    bodies = Bodies()

    def refuse(request: Request, error: RequestError) -> Response:
        service.telemetry.failure(error)
        return JSONResponse(error_for(request.scope["path"], error.body()), error.status)

    async def ping(request: Request) -> Response:
        if service.scheduler.healthy:
            return JSONResponse({"status": "ok"})
        return refuse(request, RequestError(Code.UNAVAILABLE, "the engine has stopped or hangs"))

    async def invocations(request: Request) -> Response:
        async def decisions(body: bytes) -> Response:
            return JSONResponse(await service.answer(body))

        async def lines(body: bytes) -> Response:
            reply = await transform.answer_lines(service, body)
            return Response(reply, media_type=transform.CONTENT_TYPE)

        return await respond(request, {_JSON: decisions, transform.CONTENT_TYPE: lines})

    async def questions(parse: Parser, request: Request) -> Response:
        async def answers(body: bytes) -> Response:
            reply = await service.answer(body, parse)
            return JSONResponse(reply, headers=system_one.reply_headers())

        return await respond(request, {_JSON: answers})

    async def respond(request: Request, handlers: Mapping[str, _Handler]) -> Response:
        """Passes the body to the handler for its media type, and turns errors into replies."""
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type not in handlers:
            message = f"Content-Type must be {_JSON}"
            return refuse(request, RequestError(Code.UNSUPPORTED_MEDIA_TYPE, message))
        try:
            async with bodies.read(request) as body:
                return await _unless_left(request, handlers[media_type](body))
        except ClientDisconnect:
            return refuse(request, RequestError(Code.CALLER_LEFT, "the caller left"))
        except RequestError as error:
            return refuse(request, error)
        except Exception:
            logging.getLogger(__name__).exception("a request failed")
            return refuse(request, RequestError(Code.ENGINE_FAILED, "scoring failed"))

    async def metrics(_: Request) -> Response:
        return PlainTextResponse(service.metrics(), media_type="text/plain; version=0.0.4")

    async def models(_: Request) -> Response:
        return JSONResponse(system_one.model_list(service.scorer.release.model))

    async def execution_parameters(_: Request) -> Response:
        return JSONResponse(transform.EXECUTION_PARAMETERS)

    async def not_found(request: Request, _: Exception) -> Response:
        return refuse(request, RequestError(Code.NOT_FOUND, "not found"))

    async def wrong_method(request: Request, _: Exception) -> Response:
        return refuse(request, RequestError(Code.METHOD_NOT_ALLOWED, "method not allowed"))

    app = Starlette(
        routes=[
            Route("/ping", ping, methods=["GET", "POST"]),
            Route("/invocations", invocations, methods=["POST"]),
            Route("/metrics", metrics),
            Route("/execution-parameters", execution_parameters),
            *(
                Route(path, partial(questions, it), methods=["POST"])
                for path, it in PARSERS.items()
            ),
            Route(system_one.MODELS_ROUTE, models),
        ],
        exception_handlers={404: not_found, 405: wrong_method},
    )
    app.router.redirect_slashes = False
    return app


async def _unless_left(request: Request, work: Awaitable[Response]) -> Response:
    """Awaits `work`, but cancels it and raises `ClientDisconnect` if the caller leaves first."""
    answer = asyncio.ensure_future(work)
    left = asyncio.ensure_future(request.receive())  # After the body, only a disconnect can come.
    try:
        await asyncio.wait([answer, left], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise ClientDisconnect
        return answer.result()
    finally:
        answer.cancel()
        left.cancel()
