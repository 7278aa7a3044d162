"""The HTTP routes of SageMaker's container contract and of the APIs that frameworks call."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

from logitgate_adapter.contract import system_one
from logitgate_adapter.contract.apis import PARSERS, Parser
from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.openai_decisions import error_for
from logitgate_adapter.contract.questions import Json
from logitgate_adapter.http import transform
from logitgate_adapter.http.exchange import (
    JSON,
    BodyBudget,
    Message,
    Receive,
    Request,
    Response,
    Send,
)
from logitgate_adapter.service import Service


async def _ping(service: Service, _: Request) -> Response:
    if not service.scheduler.healthy:
        raise RequestError(Code.UNAVAILABLE, "the engine has stopped or hangs")
    return Response.of({"status": "ok"})


async def _invocations(service: Service, request: Request) -> Response:
    if request.media_type != transform.CONTENT_TYPE:
        return Response.of(await _answer(service, request))
    lines = await request.unless_left(transform.answer_lines(service, await request.body()))
    return Response(lines, transform.CONTENT_TYPE)


async def _questions(parse: Parser, service: Service, request: Request) -> Response:
    return Response.of(await _answer(service, request, parse), headers=system_one.reply_headers())


async def _answer(service: Service, request: Request, parse: Parser | None = None) -> Json:
    if request.media_type != JSON:
        raise RequestError(Code.UNSUPPORTED_MEDIA_TYPE, f"Content-Type must be {JSON}")
    return await request.unless_left(service.answer(await request.body(), parse))


async def _metrics(service: Service, _: Request) -> Response:
    return Response(service.metrics().encode(), "text/plain; version=0.0.4; charset=utf-8")


async def _models(service: Service, _: Request) -> Response:
    return Response.of(system_one.model_list(service.scorer.release.model))


async def _execution_parameters(*_: object) -> Response:
    return Response.of(transform.EXECUTION_PARAMETERS)


class Route(NamedTuple):
    handle: Callable[[Service, Request], Awaitable[Response]]
    methods: tuple[str, ...] = ("GET", "HEAD")


ROUTES = {
    "/ping": Route(_ping, ("GET", "HEAD", "POST")),
    "/invocations": Route(_invocations, ("POST",)),
    "/metrics": Route(_metrics),
    "/execution-parameters": Route(_execution_parameters),
    system_one.MODELS_ROUTE: Route(_models),
    **{path: Route(partial(_questions, it), ("POST",)) for path, it in PARSERS.items()},
}


class App:
    """The ASGI application. It turns every error into a reply, and logs it."""

    def __init__(self, service: Service) -> None:
        self._service, self._budget = service, BodyBudget()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        path = scope["path"]
        try:
            if not (route := ROUTES.get(path)):
                raise RequestError(
                    Code.NOT_FOUND, "not found", f"the routes are {', '.join(ROUTES)}"
                )
            if scope["method"] not in route.methods:
                raise RequestError(Code.METHOD_NOT_ALLOWED, "method not allowed")
            with closing(Request(scope, receive, self._budget)) as request:
                response = await route.handle(self._service, request)
        except RequestError as error:
            response = self._refusal(path, error)
        except Exception:
            logging.getLogger(__name__).exception("a request failed")
            response = self._refusal(path, RequestError(Code.ENGINE_FAILED, "scoring failed"))
        await response.send(send)

    def _refusal(self, path: str, error: RequestError) -> Response:
        self._service.telemetry.failure(error)
        return Response.of(error_for(path, error.body()), status=error.status)
