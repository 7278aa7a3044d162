"""The HTTP routes of SageMaker's container contract and of TypeSafe's System One API."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from logitgate_adapter import system_one, transform
from logitgate_adapter.bodies import Bodies
from logitgate_adapter.errors import Code, RequestError
from logitgate_adapter.service import Service

_JSON = "application/json"
_Handler = Callable[[bytes], Awaitable[Response]]


def create_app(service: Service) -> Starlette:
    bodies = Bodies()

    def refuse(error: RequestError) -> Response:
        service.telemetry.failure(error)
        return JSONResponse(error.body(), error.status)

    async def ping(_: Request) -> Response:
        if service.scheduler.healthy:
            return JSONResponse({"status": "ok"})
        return refuse(RequestError(Code.UNAVAILABLE, "the engine has stopped or hangs"))

    async def invocations(request: Request) -> Response:
        async def decisions(body: bytes) -> Response:
            return JSONResponse(await service.answer(body))

        async def lines(body: bytes) -> Response:
            reply = await transform.answer_lines(service, body)
            return Response(reply, media_type=transform.CONTENT_TYPE)

        return await respond(request, {_JSON: decisions, transform.CONTENT_TYPE: lines})

    async def questions(request: Request) -> Response:
        async def answers(body: bytes) -> Response:
            reply = await service.answer(body, system_one=True)
            return JSONResponse(reply, headers=system_one.reply_headers())

        return await respond(request, {_JSON: answers})

    async def respond(request: Request, handlers: Mapping[str, _Handler]) -> Response:
        """Passes the body to the handler for its media type, and turns errors into replies."""
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type not in handlers:
            message = f"Content-Type must be {_JSON}"
            return refuse(RequestError(Code.UNSUPPORTED_MEDIA_TYPE, message))
        try:
            async with bodies.read(request) as body:
                return await _unless_left(request, handlers[media_type](body))
        except ClientDisconnect:
            return refuse(RequestError(Code.CALLER_LEFT, "the caller left"))
        except RequestError as error:
            return refuse(error)
        except Exception:
            logging.getLogger(__name__).exception("a request failed")
            return refuse(RequestError(Code.ENGINE_FAILED, "scoring failed"))

    async def metrics(_: Request) -> Response:
        return PlainTextResponse(service.metrics(), media_type="text/plain; version=0.0.4")

    async def models(_: Request) -> Response:
        return JSONResponse(system_one.model_list(service.scorer.release.model))

    async def execution_parameters(_: Request) -> Response:
        return JSONResponse(transform.EXECUTION_PARAMETERS)

    async def not_found(*_: object) -> Response:
        return refuse(RequestError(Code.NOT_FOUND, "not found"))

    async def wrong_method(*_: object) -> Response:
        return refuse(RequestError(Code.METHOD_NOT_ALLOWED, "method not allowed"))

    app = Starlette(
        routes=[
            Route("/ping", ping, methods=["GET", "POST"]),
            Route("/invocations", invocations, methods=["POST"]),
            Route("/metrics", metrics),
            Route("/execution-parameters", execution_parameters),
            Route(system_one.ROUTE, questions, methods=["POST"]),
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
