"""Calls AWS in one account and region, and turns botocore's errors into a cause and a fix."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from logitgate.errors import LogitgateError

Json = dict[str, Any]

_CONFIG = Config(
    connect_timeout=5,
    read_timeout=15,
    retries={"mode": "standard", "total_max_attempts": 4},
    max_pool_connections=32,
)
_SIGN_IN = "sign in (aws sso login, or aws configure) and check AWS_PROFILE"
_BAD_CREDENTIALS = re.compile("ExpiredToken|InvalidClientTokenId|UnrecognizedClient|Signature")
_DENIED = re.compile("AccessDenied|Unauthorized|AuthorizationError|^403$")
_ABSENT = re.compile("NotFound|NoSuch|^404$")
# SageMaker and CloudFormation have no error codes for these two cases, so we match the message.
_ABSENT_WORDS = re.compile("could not find|does not exist", re.IGNORECASE)
_UNCHANGED_WORDS = "No updates are to be performed"


class AwsError(LogitgateError):
    """A call to AWS failed. `code` is AWS's name for the error, or None if AWS did not answer."""

    code = None
    fix: str

    def __init__(self, cause: str, fix: str, code: str | None = None) -> None:
        super().__init__(cause, fix, code)


class AbsentError(AwsError):
    """The resource that the call names does not exist."""


class UnchangedError(AwsError):
    """CloudFormation refused an update because it would change nothing in the stack."""


class AccountError(AwsError):
    """The credentials or the region are missing, unusable, or wrong for the environment."""


@contextmanager
def aws_errors(doing: str) -> Iterator[None]:
    """Turns botocore's errors within the block into `AwsError`s.

    `doing` completes the message "cannot ...", so it is a phrase such as "read the history".
    """
    try:
        yield
    except exceptions.ClientError as error:
        details = error.response.get("Error", {})
        code, words = details.get("Code", ""), details.get("Message", "").rstrip(".")
        cause = f"cannot {doing} ({code}: {words})"
        if _BAD_CREDENTIALS.search(code):
            raise AccountError(cause, _SIGN_IN, code) from None
        if _DENIED.search(code):
            raise AwsError(cause, "ask for your role to be given this permission", code) from None
        if _ABSENT.search(code) or (code.startswith("Validation") and _ABSENT_WORDS.search(words)):
            raise AbsentError(cause, "check the name, and that it is deployed", code) from None
        if code == "ValidationError" and _UNCHANGED_WORDS in words:
            raise UnchangedError(cause, "there is nothing to do", code) from None
        raise AwsError(cause, "try again", code) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise AwsError(f"cannot {doing} ({error})", "check the network") from None
    except ResponseParserError:
        raise AwsError(f"cannot {doing} (the answer is not AWS's)", "check your proxy") from None
    except exceptions.ParamValidationError:
        raise
    except exceptions.BotoCoreError as error:
        raise AccountError(f"cannot {doing} ({error})", _SIGN_IN) from None


class Aws:
    """A connection to one AWS account and region, which is safe to share between threads.

    Every failed call raises an `AwsError`.
    """

    def __init__(self, region: str | None = None, *, profile: str | None = None) -> None:
        """Asks AWS who the caller is. `region` defaults to the one in the caller's settings."""
        self._lock = threading.Lock()
        self._clients: dict[tuple[str, str | None], Any] = {}
        with aws_errors("load your AWS settings"):
            # The CDK deploys to AWS_REGION, which boto3 does not read.
            region = region or os.getenv("AWS_REGION") or None
            self._session = boto3.Session(region_name=region, profile_name=profile)
        if not self._session.region_name:
            fix = "set AWS_REGION, or name the region in the environment's file"
            raise AccountError("no region is chosen", fix)
        self.region: str = self._session.region_name
        with aws_errors("tell who you are"):
            identity = self.client("sts").get_caller_identity()
        self.account: str = identity["Account"]
        self.caller: str = identity["Arn"]
        self.partition = self.caller.split(":")[1]

    def client(self, service: str, region: str | None = None) -> Any:
        """Returns a boto3 client with short timeouts. Call it within `aws_errors`."""
        with self._lock:  # A session is not thread-safe, though its clients are.
            if (key := (service, region)) not in self._clients:
                self._clients[key] = self._session.client(service, region, config=_CONFIG)
            return self._clients[key]

    def call(self, service: str, method: str, **parameters: Any) -> Json:
        with aws_errors(self._doing(service, method)):
            return dict(getattr(self.client(service), method)(**parameters))

    def find(self, service: str, method: str, **parameters: Any) -> Json | None:
        """Works like `call`, but returns None if the resource does not exist."""
        try:
            return self.call(service, method, **parameters)
        except AbsentError:
            return None

    def pages(
        self, service: str, method: str, key: str, *, region: str | None = None, **parameters: Any
    ) -> list[Any]:
        """Makes a paginated call, and returns the items under `key` from all of its pages."""
        with aws_errors(self._doing(service, method)):
            pages = self.client(service, region).get_paginator(method).paginate(**parameters)
            return [item for page in pages for item in page.get(key, [])]

    @staticmethod
    def _doing(service: str, method: str) -> str:
        return f"call {service} {method.replace('_', '-')}"
