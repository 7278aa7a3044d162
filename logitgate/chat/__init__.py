"""Connects the unmodified `openai` client to a `kind: chat` endpoint. It needs the `chat` extra."""

import asyncio
import logging
from contextlib import closing
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from logitgate.client.sagemaker import locate, runtime_client
from logitgate.errors import LogitgateError

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

LIFETIME = timedelta(minutes=5)

_signing = ContextVar("signing", default=False)

__all__ = ["BearerTokens", "async_openai_client", "openai_client"]


class BearerTokens:
    """A callable that makes SageMaker bearer tokens, to pass as the `api_key` of `OpenAI`.

    Signing needs no network, so each request gets a new token.
    """

    def __init__(self, region: str, session: Any = None) -> None:
        import boto3

        # This import is slow, so it is done here and not during the first request.
        from sagemaker.core.token_generator import generate_token

        self._generate = partial(generate_token, region)
        # The session renews temporary credentials before they run out.
        self._credentials = (session or boto3.Session()).get_credentials()
        if not self._credentials:
            raise LogitgateError("there are no AWS credentials to sign with", "check AWS_PROFILE")
        logging.getLogger("botocore.auth").addFilter(_not_while_signing)

    def __call__(self) -> str:
        provider = SimpleNamespace(load=lambda: self._credentials)
        before = _signing.set(True)
        try:
            return str(self._generate(provider, LIFETIME))
        finally:
            _signing.reset(before)


def _not_while_signing(_: logging.LogRecord) -> bool:
    """Drops botocore's log records while a token is being signed.

    At DEBUG, botocore logs the request and its signature, which together are the token.
    """
    return not _signing.get()


def openai_client(
    endpoint: str,
    *,
    region: str | None = None,
    manifests: Path | str = "manifests",
    session: Any = None,
    scales_to_zero: bool = False,
    **options: Any,
) -> "OpenAI":
    """Returns an `OpenAI` client that calls a chat endpoint with your AWS credentials.

    `endpoint` is `ENV/NAME` or a SageMaker name, and `session` is a `boto3.Session` to use in place
    of the default one. With a SageMaker name, say if the endpoint `scales_to_zero`. `options` are
    passed on to `OpenAI`.
    """
    from openai import OpenAI

    base_url, tokens = _access(endpoint, region, manifests, session, scales_to_zero)
    return OpenAI(base_url=base_url, api_key=tokens, **options)


def async_openai_client(
    endpoint: str,
    *,
    region: str | None = None,
    manifests: Path | str = "manifests",
    session: Any = None,
    scales_to_zero: bool = False,
    **options: Any,
) -> "AsyncOpenAI":
    """Returns an `AsyncOpenAI` client. The arguments are those of `openai_client`."""
    from openai import AsyncOpenAI

    base_url, tokens = _access(endpoint, region, manifests, session, scales_to_zero)
    # Make tokens on a thread, because renewing credentials can block on the network.
    return AsyncOpenAI(base_url=base_url, api_key=partial(asyncio.to_thread, tokens), **options)


def _access(
    endpoint: str, region: str | None, manifests: Path | str, session: Any, scales_to_zero: bool
) -> tuple[str, BearerTokens]:
    address = locate(endpoint, manifests, region=region, kind="chat")
    # botocore knows each partition's host, and honours AWS_ENDPOINT_URL.
    with closing(runtime_client(address.region, session)) as runtime:
        base_url = f"{runtime.meta.endpoint_url}/endpoints/{address.name}"
        if scales_to_zero or address.component:
            base_url += f"/inference-components/{address.name}"
        return f"{base_url}/openai/v1", BearerTokens(runtime.meta.region_name, session)
