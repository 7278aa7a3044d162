"""The ways to reach a decision server. Each moves one body there and one reply back."""

import asyncio
import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import httpx

from logitgate.errors import InputError, LogitgateError
from logitgate_adapter.errors import RequestError

if TYPE_CHECKING:
    from logitgate_adapter.service import Service

TIMEOUT_SECONDS = 70
"""Past SageMaker's 60, so that its own error arrives instead of ours."""


@dataclass(frozen=True)
class Reply:
    status: int
    """The container's own, also where SageMaker has wrapped it."""
    body: bytes

    @property
    def retryable(self) -> bool:
        return self.status == 503 and self.json().get("retryable") is True

    def json(self) -> dict[str, Any]:
        """Empty unless the body is a JSON object."""
        try:
            document = json.loads(self.body)
        except ValueError:
            return {}
        return document if isinstance(document, dict) else {}


class Transport(Protocol):
    def send(self, body: bytes) -> Reply:
        """Safe to call from several threads. Raises `LogitgateError` if no server answered."""

    def close(self) -> None: ...


class HttpTransport:
    def __init__(self, url: str) -> None:
        address = re.match(r"https?://(\[[^]]+]|[^/:]+)(:(?P<port>\d+))?(/|$)", url)
        if not address or int(address["port"] or 0) > 65535:
            raise InputError(f'"{url}" is not a URL; write one like http://127.0.0.1:8080')
        self._url = url.rstrip("/").removesuffix("/invocations") + "/invocations"
        self._client = httpx.Client(
            timeout=TIMEOUT_SECONDS,
            limits=httpx.Limits(max_connections=None),
            headers={"Content-Type": "application/json"},
            mounts={"all://127.0.0.1": None, "all://localhost": None},  # Never through a proxy.
        )

    def send(self, body: bytes) -> Reply:
        try:
            response = self._client.post(self._url, content=body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            message = f"no answer from {self._url} ({error}); is the server running?"
            raise LogitgateError(message) from None
        return Reply(response.status_code, response.content)

    def close(self) -> None:
        self._client.close()


class SageMakerTransport:
    def __init__(self, endpoint: str, region: str | None = None) -> None:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError

        self._endpoint = endpoint
        config = Config(read_timeout=TIMEOUT_SECONDS, max_pool_connections=256)
        try:
            self._client = boto3.client("sagemaker-runtime", region_name=region, config=config)
        except BotoCoreError as error:
            raise InputError(f"{error} Check AWS_PROFILE and AWS_DEFAULT_REGION.") from None

    def send(self, body: bytes) -> Reply:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            response = self._client.invoke_endpoint(
                EndpointName=self._endpoint, ContentType="application/json", Body=body
            )
            return Reply(200, response["Body"].read())
        except (BotoCoreError, ClientError) as error:
            # Every refusal by the container reaches us as a 424 ModelError.
            details = getattr(error, "response", None) or {}
            if status := details.get("OriginalStatusCode"):
                return Reply(status, details.get("OriginalMessage", "").encode())
            raise LogitgateError(
                f"cannot invoke {self._endpoint} in {self._client.meta.region_name} ({error}); "
                "check your credentials and that it is deployed"
            ) from None

    def close(self) -> None:
        self._client.close()


class LocalTransport:
    """A model in this process. Takes over the service."""

    def __init__(self, service: "Service") -> None:
        self._service = service

    def send(self, body: bytes) -> Reply:
        try:
            return Reply(200, json.dumps(asyncio.run(self._service.answer(body))).encode())
        except RequestError as error:
            return Reply(error.status, json.dumps(error.body()).encode())

    def close(self) -> None:
        self._service.close()
