"""Streams a chat answer from an endpoint or a URL. It needs no extra and no bearer token."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

import httpx

from logitgate.client.sagemaker import Address, ComponentNaming, runtime_client, unwrap
from logitgate.client.transports import Reply, http_client, no_answer, route_url
from logitgate.errors import InputError, LogitgateError


def endpoint_parts(address: Address, request: Mapping[str, Any]) -> Iterator[bytes]:
    """Sends a chat request to an endpoint, and yields the answer's bytes as they arrive."""
    from botocore.exceptions import BotoCoreError, ClientError, EventStreamError
    from urllib3.exceptions import HTTPError

    with closing(runtime_client(address.region)) as runtime:
        try:
            response = ComponentNaming().call(
                runtime.invoke_endpoint_with_response_stream,
                EndpointName=address.name,
                ContentType="application/json",
                Body=_body(request),
            )
            for event in response["Body"]:
                yield event["PayloadPart"]["Bytes"]
        except (EventStreamError, HTTPError) as error:
            raise LogitgateError(f"the answer broke off ({error})", "ask again") from None
        except (BotoCoreError, ClientError) as error:
            raise _refusal(unwrap(error, address.name, runtime.meta.region_name)) from None


def url_parts(url: str, request: Mapping[str, Any]) -> Iterator[bytes]:
    """Sends a chat request to a server's URL, and yields the answer's bytes as they arrive."""
    url = route_url(url.rstrip("/").removesuffix("/v1"), "/v1/chat/completions")
    try:
        with http_client() as http, http.stream("POST", url, content=_body(request)) as response:
            if response.status_code != 200:
                raise _refusal(Reply(response.status_code, response.read()))
            yield from response.iter_bytes()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise no_answer(url, error) from None


def chunks(parts: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Yields the server-sent events in a stream of bytes.

    A part can end anywhere, so only whole lines are decoded.
    """
    rest = b""
    for part in parts:
        *lines, rest = (rest + part).split(b"\n")
        for line in lines:
            field, _, data = line.partition(b":")
            if data.strip() == b"[DONE]":
                return
            if field in (b"data", b"error"):
                event = Reply(500, data)
                if "choices" not in event.json():
                    raise _refusal(event)
                yield event.json()
    raise LogitgateError("the stream ended before the answer did", "is this a chat server?")


def _body(request: Mapping[str, Any]) -> str:
    return json.dumps({**request, "stream": True})


def _refusal(reply: Reply) -> LogitgateError:
    match reply.json():
        case {"error": {"message": str(text)} | str(text)} | {"message": str(text)}:
            cause, fix = text, None
        case _:
            cause, fix = f"the server answered HTTP {reply.status}", "is this a chat server?"
    return InputError(cause, fix) if reply.bad_input else LogitgateError(cause, fix)
