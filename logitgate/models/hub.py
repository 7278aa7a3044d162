"""Asks the Hugging Face hub for the commit, licence and checksum behind a model's reference."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import httpx

from logitgate.errors import LogitgateError
from logitgate_build.artifacts import Pin
from logitgate_build.errors import BuildError
from logitgate_build.progress import Progress, silent
from logitgate_build.rate_limits import Patience, RateLimitedError
from logitgate_build.sources import REPOSITORY, HubSource
from logitgate_build.streams import TIMEOUT, check_status, hub_endpoint, hub_headers, hub_url


@dataclass(frozen=True)
class Revision:
    """A repository at one commit."""

    source: HubSource
    licence: str | None
    files: tuple[str, ...]
    """The paths of its files. There are none if a mirror does not list them."""


def describe(source: HubSource, progress: Progress = silent) -> Revision:
    """Pins the source to its full commit, and lists what the repository holds there."""
    revision = quote(source.revision, safe="")
    url = f"{hub_endpoint()}/api/models/{source.repo}/revision/{revision}"
    reply = _ask("GET", url, source, progress)
    try:
        info = reply.json()
        pinned = replace(source, revision=str(info["sha"]))
        files = tuple(sorted(str(it["rfilename"]) for it in info.get("siblings") or ()))
    except (ValueError, KeyError, TypeError):
        raise LogitgateError(
            f"{hub_endpoint()} does not answer as a hub", "check HF_ENDPOINT"
        ) from None
    # Under a former name or in other letter case, a file's address redirects and has no checksum.
    if not source.pinned and re.fullmatch(REPOSITORY, str(info.get("id"))):
        pinned = replace(pinned, repo=info["id"])
    licences = [tag.removeprefix("license:") for tag in info.get("tags", []) if "license:" in tag]
    return Revision(pinned, next(iter(licences), None), files)


def recorded_pin(source: HubSource, progress: Progress = silent) -> Pin | None:
    """Returns the checksum and size that the hub records for a large file, or None.

    With them, a model can be pinned without being downloaded.
    """
    headers = _ask("HEAD", hub_url(source), source, progress).headers
    sha256 = headers.get("x-linked-etag", "").strip('"')
    size = headers.get("x-linked-size", "")
    return (
        Pin(sha256, int(size)) if re.fullmatch("[0-9a-f]{64}", sha256) and size.isdigit() else None
    )


def can_convert(source: HubSource, progress: Progress = silent) -> bool:
    """Says whether the repository's config.json describes a model that logitgate converts."""
    from logitgate_build.convert import check_convertible  # Imported late, as it loads numpy.

    config = replace(source, file="config.json")
    reply = _ask("GET", hub_url(config), config, progress)
    with TemporaryDirectory() as folder:
        (path := Path(folder, "config.json")).write_bytes(reply.content)
        try:
            check_convertible(path)
        except BuildError:
            return False
    return True


def _ask(method: str, url: str, source: HubSource, progress: Progress) -> httpx.Response:
    patience = Patience(progress)
    while True:
        try:
            return _ask_once(method, url, source)
        except RateLimitedError as refusal:
            patience.wait(refusal)


def _ask_once(method: str, url: str, source: HubSource) -> httpx.Response:
    try:
        # HEAD must not follow a file's redirect: it leads to storage, which omits the checksum.
        reply = httpx.request(
            method, url, headers=hub_headers(), timeout=TIMEOUT, follow_redirects=method == "GET"
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise LogitgateError(
            f"cannot reach {hub_endpoint()} ({error})", "check HF_ENDPOINT and the network"
        ) from None
    check_status(source, reply)
    return reply
