"""Opens a remote source at an offset, waits out rate limits, and explains each failure."""

import os
import random
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from time import sleep
from urllib.parse import quote

import httpx

from logitgate_build.artifacts import HubSource, RemoteSource, S3Source, UrlSource
from logitgate_build.errors import BuildError, NotFoundError, TransferInterruptedError
from logitgate_build.progress import Progress, silent

RATE_LIMIT_SECONDS = 330
"""The Hugging Face hub counts requests in windows of five minutes, and this outlasts one."""

CHUNK_BYTES = 1 << 20
TIMEOUT = httpx.Timeout(120, connect=20)
PUBLIC_HUB = "https://huggingface.co"
_SET_TOKEN = "set HF_TOKEN (in AWS: the environment's hub_token_secret)"


class RateLimitedError(TransferInterruptedError):
    """A server answered HTTP 429."""

    code = "rate_limited"

    def __init__(self, server: object, headers: Mapping[str, str], other_fix: str = "") -> None:
        """`other_fix` is a way to avoid the limit, besides waiting."""
        self.seconds = _seconds_asked(headers)
        when = f"in {self.seconds:,.0f} s" if self.seconds else "in a few minutes"
        super().__init__(
            f"{server} answered HTTP 429, as it has had too many requests",
            f"try again {when}" + (f", or {other_fix}" if other_fix else ""),
        )


class RateLimitBudget:
    """The time that one job may spend waiting for a rate limit to pass."""

    def __init__(self, progress: Progress = silent, seconds: float = RATE_LIMIT_SECONDS) -> None:
        self._progress, self._left, self._backoff = progress, seconds, 1

    def wait(self, refusal: RateLimitedError) -> None:
        """Sleeps until another attempt is due. Raises the refusal if that would take too long."""
        # The random part keeps callers that were refused together from returning together.
        pause = max(refusal.seconds, self._backoff) + random.random()
        if pause > self._left:
            raise refusal
        self._progress(f"Waiting {pause:.0f} s for a rate limit to pass", 0, None)
        sleep(pause)
        self._left -= pause
        self._backoff = min(2 * self._backoff, 30)


def _seconds_asked(headers: Mapping[str, str]) -> float:
    """Returns the longest wait that the headers ask for, or 0 if they name none."""
    # RateLimit lists each limit with its remaining requests and its reset, as in "api";r=0;t=55.
    spent = [it for it in headers.get("ratelimit", "").split(",") if re.search(r"\br *= *0\b", it)]
    waits = [float(found[1]) for it in spent if (found := re.search(r"\bt *= *(\d+)", it))]
    after = headers.get("retry-after", "").strip()
    if after.isdecimal():
        waits.append(float(after))
    elif after:
        with suppress(ValueError, TypeError):
            waits.append((parsedate_to_datetime(after) - datetime.now(UTC)).total_seconds())
    return max([0, *waits])


class OffsetPastEndError(Exception):
    """The file has nothing at the offset from which a download was to resume."""


@dataclass(frozen=True)
class Stream:
    start: int
    """The offset that was asked for, or 0 if the server cannot resume."""
    total: int | None
    chunks: Iterator[bytes]


def open_stream(source: RemoteSource, offset: int) -> AbstractContextManager[Stream]:
    return _open_s3(source, offset) if isinstance(source, S3Source) else _open_http(source, offset)


def hub_endpoint() -> str:
    return (os.getenv("HF_ENDPOINT") or PUBLIC_HUB).rstrip("/")


def hub_url(source: HubSource) -> str:
    return f"{hub_endpoint()}/{source.repo}/resolve/{source.revision}/{quote(source.file or '')}"


def hub_headers() -> dict[str, str]:
    """Returns the header for HF_TOKEN, if set. httpx drops it on a redirect to another host."""
    token = os.getenv("HF_TOKEN", "").strip()
    if token and not re.fullmatch(r"[\w.~+/=-]+", token, re.ASCII):
        raise BuildError("HF_TOKEN is not a bare token", "for a JSON secret, write NAME:KEY")
    return {"Authorization": f"Bearer {token}"} if token else {}


def check_status(source: RemoteSource, response: httpx.Response) -> None:
    status = response.status_code
    if status < 400:
        return
    answer = f"{source} answered HTTP {status}"
    if status == 429:
        anonymous = isinstance(source, HubSource) and not hub_headers()
        fix = f"get a limit of your own: {_SET_TOKEN}" if anonymous else ""
        raise RateLimitedError(source, response.headers, fix)
    if status == 408 or status >= 500:
        raise TransferInterruptedError(answer)
    if status in (401, 403) and isinstance(source, HubSource):
        raise BuildError(
            answer,
            "check the name, and if the model is gated or private, get access on the hub and "
            + _SET_TOKEN,
        )
    kind = NotFoundError if status == 404 else BuildError
    raise kind(answer, "check that the source is right and can be read from here")


@contextmanager
def _open_http(source: HubSource | UrlSource, offset: int) -> Iterator[Stream]:
    if isinstance(source, HubSource):
        url, headers = hub_url(source), hub_headers()
    else:
        url, headers = source.url, {}
    headers["Accept-Encoding"] = "identity"
    if offset:
        headers["Range"] = f"bytes={offset}-"
    try:
        with httpx.stream(
            "GET", url, headers=headers, follow_redirects=True, timeout=TIMEOUT
        ) as response:
            if offset and response.status_code == 416:
                raise OffsetPastEndError
            check_status(source, response)
            span = _span(
                response.headers.get("content-range"), response.headers.get("content-length")
            )
            yield Stream(*span, response.iter_raw())
    except httpx.TransportError as error:
        raise TransferInterruptedError(f"{source}: {str(error) or type(error).__name__}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise BuildError(f"cannot download {source}: {error}", "check the address") from None


@contextmanager
def _open_s3(source: S3Source, offset: int) -> Iterator[Stream]:
    import boto3  # It is slow to import, and most sources do not need it.
    from botocore import exceptions

    window = {"Range": f"bytes={offset}-"} if offset else {}
    try:
        reply = boto3.client("s3").get_object(Bucket=source.bucket, Key=source.key, **window)
        with closing(reply["Body"]) as body:
            span = _span(reply.get("ContentRange"), str(reply["ContentLength"]))
            yield Stream(*span, body.iter_chunks(CHUNK_BYTES))
    except exceptions.ClientError as error:
        if error.response["Error"]["Code"] == "InvalidRange":
            raise OffsetPastEndError from None
        raise BuildError(
            f"cannot read {source} ({error})",
            "check the key, the bucket's policy, and kms_key if the object is encrypted with a "
            "key of yours",
        ) from None
    except (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
    ) as error:
        raise TransferInterruptedError(f"{source}: {error}") from None
    except exceptions.BotoCoreError as error:
        raise BuildError(f"cannot read {source} ({error})", "check your AWS credentials") from None


def _span(content_range: str | None, content_length: str | None) -> tuple[int, int | None]:
    """Returns the offset at which the body starts, and the whole file's size if it is known."""
    if span := re.fullmatch(r"bytes (\d+)-\d+/(\d+)?\*?", content_range or ""):
        return int(span[1]), int(span[2]) if span[2] else None
    return 0, int(content_length) if content_length else None
