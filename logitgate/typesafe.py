"""Connects an SDK that is built on httpx2, such as TypeSafe's or OpenAI's, to SageMaker.

It needs the `system-one` extra.
"""

from pathlib import Path
from typing import Any

import httpx2

from logitgate.client import Policy, RefusedError
from logitgate.client.concurrency import Steps, run, run_async
from logitgate.client.routing import Router
from logitgate.client.targets import Target
from logitgate.client.transports import Reply
from logitgate.errors import LogitgateError
from logitgate.manifest.decision import DECISIONS_FOLDER
from logitgate.manifest.discovery import yaml_files
from logitgate_adapter.contract import system_one
from logitgate_adapter.contract.attachments import TEXT_ONLY
from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.openai_decisions import error_for
from logitgate_adapter.contract.questions import OWN_KEY, Json
from logitgate_adapter.contract.served import is_name_of
from logitgate_adapter.contract.wire import parse_document
from logitgate_adapter.http import zstd

__all__ = ["EndpointTransport"]

_NAME_PROBE = {"state": "", "questions": {"name": {"type": "choice", "criteria": {"only": None}}}}
"""The request that stands in for listing models, because SageMaker forwards no GET.

A question with one option costs the model nothing, and the reply names the model.
"""


class EndpointTransport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """A transport to a SageMaker endpoint, to pass as `transport=` to the sync or async SDK client.

    It turns to the fallback when the endpoint fails, and leaves retries to the SDK. The arguments
    are those of `Client.for_endpoint`. The SDK's API key is never sent.

    An endpoint that lacks a decision would answer its question uncertified. The transport refuses
    that answer if the decision is in `manifests`, or has answered through it before.
    """

    def __init__(
        self,
        endpoint: str,
        *,
        fallback: str | None = None,
        region: str | None = None,
        manifests: Path | str = "manifests",
        session: Any = None,
    ) -> None:
        target = Target(endpoint=endpoint, region=region, manifests=manifests, session=session)
        self._router = Router(*target.connect_with_fallback(fallback), Policy(pause_seconds=()))
        files = yaml_files(Path(manifests, DECISIONS_FOLDER), nested=True)
        self._decisions = frozenset(it.stem for it in files)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        return run(self._respond(request, request.read()))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await run_async(self._respond(request, await request.aread()))

    def close(self) -> None:
        self._router.close()

    async def aclose(self) -> None:
        self.close()

    def _respond(self, request: httpx2.Request, body: bytes) -> Steps[httpx2.Response]:
        listing = request.url.path.endswith(system_one.MODELS_ROUTE)
        seconds = request.extensions.get("timeout", {}).get("read")
        try:
            document = _NAME_PROBE if listing else _document(request, body)
            reply, route = yield from self._router.exchange(document, Reply.json, seconds)
            if not listing:
                self._check_certified(reply["answers"], route.name)
        except RequestError as error:
            return httpx2.Response(error.status, json=error_for(request.url.path, error.body()))
        except RefusedError as error:
            refusal = {"error": str(error), "code": error.code}
            return httpx2.Response(error.status, json=error_for(request.url.path, refusal))
        except LogitgateError as error:
            raise httpx2.ConnectError(str(error)) from None
        if listing:
            reply = system_one.model_list(reply["model"])
        headers = {**system_one.reply_headers(), "x-logitgate-endpoint": route.name}
        return httpx2.Response(200, json=reply, headers=headers)

    def _check_certified(self, answers: Json | list[Json], endpoint: str) -> None:
        named = answers if isinstance(answers, dict) else {it["name"] or "": it for it in answers}
        for name, answer in named.items():
            if verdict := answer.get(OWN_KEY):
                self._decisions |= {verdict["name"]}
            elif meant := next((it for it in self._decisions if is_name_of(name, it)), None):
                cause = f"{endpoint} does not serve the decision {meant}"
                raise RequestError(Code.UNKNOWN_DECISION, cause, "certify it there, and promote")


def _document(request: httpx2.Request, body: bytes) -> dict[str, Any]:
    """Decompresses and parses a request's body, and refuses a multipart one.

    This is done here because SageMaker would drop the headers that describe such bodies.
    """
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise RequestError(Code.INVALID_QUESTION, TEXT_ONLY)
    return parse_document(zstd.decoded(body, request.headers.get("content-encoding")))
