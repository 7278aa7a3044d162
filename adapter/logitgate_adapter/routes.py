"""SageMaker's container contract: `/ping`, `/invocations`, and `/metrics`, which it scrapes."""

import asyncio
import logging

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from logitgate_adapter.bodies import Bodies
from logitgate_adapter.errors import Code, RequestError
from logitgate_adapter.replies import Json
from logitgate_adapter.service import Service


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
        try:
            async with bodies.read(request) as body:
                return JSONResponse(await _answer_unless_left(service, request, body))
        except ClientDisconnect:
            return refuse(RequestError(Code.CALLER_LEFT, "the caller left"))
        except RequestError as error:
            return refuse(error)
        except Exception:
            logging.getLogger(__name__).exception("a request failed")
            return refuse(RequestError(Code.ENGINE_FAILED, "scoring failed"))

    async def metrics(_: Request) -> Response:
        return PlainTextResponse(service.metrics(), media_type="text/plain; version=0.0.4")

    async def not_found(*_: object) -> Response:
        return refuse(RequestError(Code.NOT_FOUND, "not found"))

    async def wrong_method(*_: object) -> Response:
        return refuse(RequestError(Code.METHOD_NOT_ALLOWED, "method not allowed"))

    app = Starlette(
        routes=[
            Route("/ping", ping, methods=["GET", "POST"]),
            Route("/invocations", invocations, methods=["POST"]),
            Route("/metrics", metrics),
        ],
        exception_handlers={404: not_found, 405: wrong_method},
    )
    app.router.redirect_slashes = False
    return app


async def _answer_unless_left(service: Service, request: Request, body: bytes) -> Json:
    answer = asyncio.ensure_future(service.answer(body))
    left = asyncio.ensure_future(request.receive())  # After the body, only a disconnect can come.
    try:
        await asyncio.wait([answer, left], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise ClientDisconnect
        return answer.result()
    finally:
        answer.cancel()
        left.cancel()
