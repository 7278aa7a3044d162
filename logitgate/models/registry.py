"""Asks a container registry which digest a tag points at today, and what an image's labels are."""

import hashlib
import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx

from logitgate.errors import LogitgateError
from logitgate_build.context import private_repository
from logitgate_build.streams import RateLimitBudget, RateLimitedError

_MANIFEST_TYPES = (
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
)


class NoSuchImageError(LogitgateError):
    """The registry answered that it has no such image."""

    code = "no_such_image"


def resolve_digest(repository: str, reference: str, *, timeout: float = 60) -> str:
    """Returns an image's digest. `reference` is a tag to resolve, or a digest to confirm.

    `timeout` limits each request, and also the total wait for a rate limit to pass.
    """
    return (
        "sha256:" + hashlib.sha256(_read(repository, "manifests", reference, timeout)).hexdigest()
    )


def image_labels(repository: str, digest: str, *, timeout: float = 60) -> dict[str, str]:
    """Returns the labels of an image that is for one platform."""
    try:
        blob = json.loads(_read(repository, "manifests", digest, timeout))["config"]["digest"]
        settings = json.loads(_read(repository, "blobs", blob, timeout))["config"]
    except (KeyError, TypeError, ValueError):
        cause = f"{repository}@{digest} is not a single image, so its labels cannot be read"
        raise LogitgateError(cause, "pin the digest of the image for one platform") from None
    return dict(settings.get("Labels") or {})


def _read(repository: str, kind: str, reference: str, timeout: float) -> bytes:
    host, _, name = repository.partition("/")
    scheme = "http" if host.partition(":")[0] in ("localhost", "127.0.0.1") else "https"
    url = f"{scheme}://{host}/v2/{name}/{kind}/{reference}"
    headers = {"Accept": ", ".join(_MANIFEST_TYPES), **_ecr_login(repository)}
    try:
        with httpx.Client(follow_redirects=True, timeout=timeout) as client:
            get = partial(_get, client, RateLimitBudget(seconds=timeout))
            reply = get(url, headers=headers)
            if reply.status_code == 401 and (token := _anonymous_token(get, reply, name)):
                reply = get(url, headers=headers | {"Authorization": f"Bearer {token}"})
    except RateLimitedError as error:
        raise LogitgateError(error.cause, error.fix, error.code) from None
    except (httpx.HTTPError, ValueError) as error:
        raise LogitgateError(f"cannot reach {host} ({error})", "check the network") from None
    if reply.status_code >= 500:
        raise LogitgateError(f"{host} is out of order (HTTP {reply.status_code})", "try again")
    readable = kind == "blobs" or reply.headers.get("content-type") in _MANIFEST_TYPES
    if reply.status_code != 200 or not readable:
        failure = NoSuchImageError if reply.status_code == 404 else LogitgateError
        raise failure(
            f"{host} has no readable image {name} at {reference} (HTTP {reply.status_code})",
            "check the repository and the tag",
        )
    return reply.content


def _get(client: httpx.Client, budget: RateLimitBudget, url: str, **request: Any) -> httpx.Response:
    while (reply := client.get(url, **request)).status_code == 429:
        budget.wait(RateLimitedError(reply.url.host, reply.headers))
    return reply


def _anonymous_token(
    get: Callable[..., httpx.Response], refusal: httpx.Response, name: str
) -> str | None:
    """Returns the anonymous pull token that a registry's 401 reply asks for, or None."""
    challenge = refusal.headers.get("www-authenticate", "")
    fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    if not challenge.lower().startswith("bearer ") or "realm" not in fields:
        return None
    query = {"scope": f"repository:{name}:pull", "service": fields.get("service", "")}
    grant = get(fields["realm"], params=query).raise_for_status().json()
    return str(grant.get("token") or grant.get("access_token"))


def _ecr_login(repository: str) -> dict[str, str]:
    """Returns the header that logs in to a private ECR repository, or none for any other."""
    if not (private := private_repository(repository)):
        return {}
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        # The default session is not thread-safe.
        login = boto3.Session().client("ecr", region_name=private[1]).get_authorization_token()
    except (BotoCoreError, ClientError) as error:
        raise LogitgateError(
            f"cannot log in to ECR ({error})", "check your AWS credentials"
        ) from None
    return {"Authorization": "Basic " + login["authorizationData"][0]["authorizationToken"]}
