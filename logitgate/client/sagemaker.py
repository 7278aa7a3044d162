"""The address of a SageMaker endpoint, the transport to it, and what its refusals mean."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from logitgate.aws import names
from logitgate.aws.names import endpoint_name
from logitgate.client.concurrency import PerProcess
from logitgate.client.transports import (
    CONNECT_SECONDS,
    TIMEOUT_SECONDS,
    Reply,
    UnreachableError,
    WakingError,
)
from logitgate.errors import InputError
from logitgate_adapter.contract.errors import overloaded

_PASSING_STATUSES = (429, 500, 503)
"""The statuses of SageMaker's own errors that a retry may cure.

Throttling is a 400, so it is recognized by its code instead.
"""
# SageMaker gives one code, ValidationError, for these refusals and for a missing endpoint.
_WRONG_NAMING_WORDS = "Inference Component Name header is"
_ASLEEP_WORDS = "has no capacity"


@dataclass(frozen=True)
class Address:
    """An endpoint's SageMaker name and region, and the SageMaker name of its fallback."""

    name: str
    region: str | None
    """The endpoint's region, or None for the caller's default."""
    fallback: str | None = None
    component: bool = False
    """Whether the manifest says that it scales to zero, and so has an inference component."""


def locate(
    reference: str, manifests: Path | str, *, region: str | None = None, kind: str = "decision"
) -> Address:
    """Returns the address of the endpoint that `ENV/NAME` or a SageMaker name refers to.

    Only `ENV/NAME` reads the manifest, which a deployed application seldom has.
    """
    if "/" not in reference:
        return Address(reference, region)
    from logitgate.manifest.load import known_endpoint, load_manifest

    manifest = load_manifest(manifests)
    environment, name = known_endpoint(manifest, reference)
    entry = manifest.endpoints[reference]
    if entry.kind != kind:
        raise InputError(f"{reference} is a {entry.kind} endpoint", f"name one of kind {kind}")
    return Address(
        endpoint_name(environment, name),
        region or manifest.environments[environment].region,
        entry.fallback and endpoint_name(environment, entry.fallback),
        entry.scaling.to_zero,
    )


class SageMakerTransport:
    """A transport to a SageMaker endpoint."""

    def __init__(self, endpoint: str, region: str | None = None, *, session: Any = None) -> None:
        """Uses the credentials of `session`, a `boto3.Session`, or else the default ones."""
        self.name = endpoint
        self._client = PerProcess(partial(runtime_client, region, session))
        self._naming = ComponentNaming()

    def sibling(self, endpoint: str) -> Self:
        """Returns a transport to another endpoint of the region, on the same connections."""
        other = copy.copy(self)
        other.name, other._naming = endpoint, ComponentNaming()
        return other

    def send(self, body: bytes) -> Reply:
        from botocore.exceptions import BotoCoreError, ClientError

        client = self._client.get()
        try:
            response = self._naming.call(
                client.invoke_endpoint,
                EndpointName=self.name,
                ContentType="application/json",
                Body=body,
            )
            return Reply(200, response["Body"].read())
        except (BotoCoreError, ClientError) as error:
            return unwrap(error, self.name, client.meta.region_name)

    def close(self) -> None:
        self._client.get().close()


class ComponentNaming:
    """Learns from SageMaker's refusal whether an endpoint has an inference component.

    A caller therefore needs no setting, and no right to describe the endpoint.
    """

    def __init__(self) -> None:
        self.needed = False

    def call(self, invoke: Callable[..., Any], **request: Any) -> Any:
        """Calls one of boto3's methods that invoke an endpoint."""
        from botocore.exceptions import ClientError

        def attempt(named: bool) -> Any:
            component = {"InferenceComponentName": request["EndpointName"]} if named else {}
            return invoke(**request, **component)

        named = self.needed
        try:
            return attempt(named)
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            # An endpoint that is made again without a component loses the grant on it as well.
            if code.startswith("AccessDenied"):
                self.needed = False
            if not (code == "ValidationError" and _WRONG_NAMING_WORDS in str(error)):
                raise
        self.needed = not named
        return attempt(not named)


def runtime_client(region: str | None, session: Any = None) -> Any:
    """Returns a boto3 client for invoking endpoints, with botocore's own retries turned off."""
    return aws_client(
        "sagemaker-runtime",
        region,
        session,
        read_timeout=TIMEOUT_SECONDS,
        max_pool_connections=256,
        retries={"total_max_attempts": 1},  # botocore's retries would multiply ours.
    )


def aws_client(service: str, region: str | None, session: Any, **settings: Any) -> Any:
    """Returns a boto3 client. `settings` are those of botocore's `Config`."""
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    config = Config(connect_timeout=CONNECT_SECONDS, **settings)
    if not session:  # The CDK deploys to AWS_REGION, which boto3 does not read.
        region = region or os.getenv("AWS_REGION") or None
    try:
        return (session or boto3).client(service, region_name=region, config=config)
    except BotoCoreError as error:
        raise InputError(
            str(error).rstrip("."), "check AWS_PROFILE and AWS_DEFAULT_REGION"
        ) from None


def unwrap(error: Exception, endpoint: str, region: str) -> Reply:
    """Returns the reply inside a botocore error, or raises `UnreachableError` if it has none."""
    details = getattr(error, "response", None) or {}
    # Every refusal by the container reaches us as a 424 ModelError.
    if status := details.get("OriginalStatusCode"):
        return Reply(status, details.get("OriginalMessage", "").encode())
    code = details.get("Error", {}).get("Code")
    if code == "ModelError":  # Its status is 0 when the container gave no answer at all.
        raise UnreachableError(
            f"the container of {endpoint} timed out or died before it answered",
            f"read {_log_of(details, endpoint)} in {region}; if it is slow, send less at once",
            code,
        ) from None
    if code == "ValidationError" and _ASLEEP_WORDS in str(error):
        raise WakingError(
            f"{endpoint} was asleep, and takes 10 to 20 minutes to wake",
            "ask again later, or wait for it with logitgate wake or Policy(wake_seconds=...)",
        ) from None
    status = details.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if code == "ThrottlingException" or status in _PASSING_STATUSES:
        return Reply.refusing(overloaded(f" (SageMaker answered {code})"))
    raise UnreachableError(
        f"cannot invoke {endpoint} in {region} ({error})",
        "check your credentials and that it is deployed",
        code,
    ) from None


def _log_of(model_error: dict[str, Any], endpoint: str) -> str:
    """Names the log of the container that failed, as exactly as SageMaker's error allows."""
    place = model_error.get("LogStreamArn", "").partition(":log-group:")[2].removesuffix(":*")
    group, _, stream = place.partition(":log-stream:")
    whole = f"the log group {group or names.endpoint_log_group(endpoint)}"
    return f"the stream {stream} of {whole}" if stream else whole
