"""Short-lived SageMaker bearer tokens."""

import logging
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from typing import Any

from logitgate.errors import LogitgateError

LIFETIME = timedelta(minutes=5)

_signing = ContextVar("signing", default=False)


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
