"""Reads a reference to the Hugging Face hub, and asks it for the commit, licence and checksum.

Only `logitgate pin` takes the forms that people paste. A manifest holds the one form that
`parse_source` reads.
"""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import parse_qs, quote, unquote

import httpx

from logitgate.errors import LogitgateError
from logitgate_build.artifacts import REPOSITORY, HubSource, Pin
from logitgate_build.errors import BuildError
from logitgate_build.progress import Progress, silent
from logitgate_build.streams import (
    TIMEOUT,
    RateLimitBudget,
    RateLimitedError,
    check_status,
    hub_endpoint,
    hub_headers,
    hub_url,
)

_SITE = re.compile(r"(https?://)?(www\.)?(huggingface\.co|hf\.co)/", re.IGNORECASE)
_REVISION = r"(?P<revision>refs/(pr|convert|heads|tags)/[^/:\s]+|[^/:\s]+)"
_PAGE = re.compile(
    rf"(?P<repo>{REPOSITORY})/(blob|resolve|raw|tree)/{_REVISION}(/(?P<file>.*))?",
)
_SHORT = re.compile(rf"(?P<repo>{REPOSITORY})(@{_REVISION})?(:(?P<tag>[\w.-]+)|/(?P<file>.*))?")
_TAG_FIRST = re.compile(rf"(?P<repo>{REPOSITORY}):(?P<tag>[\w.-]+)@{_REVISION}$")
_A_FILE = re.compile(r"[^/]+/[^/:]+\.(gguf[^/]*|tar\.gz|tgz)", re.IGNORECASE)


@dataclass(frozen=True)
class HubReference:
    source: HubSource
    """Its file may be a folder of the repository."""
    tag: str | None = None
    """The quantization in OWNER/REPO:Q4_K_M."""


def parse_hub_reference(text: str, base: Path) -> HubReference | None:
    """Returns None if the text means something else, such as a path that starts at `base`."""
    text = _TAG_FIRST.sub(r"\g<repo>@\g<revision>:\g<tag>", text.strip())
    if text.startswith("hf://"):
        return _reference(text.removeprefix("hf://"))
    if site := _SITE.match(text):
        return _address(text[site.end() :])
    if (path := text.removeprefix(f"{hub_endpoint()}/")) != text:
        # A mirror's host may serve other files too.
        found = _address(path)
        plain = found and found.source.file and not _PAGE.match(path)
        return None if plain or _A_FILE.fullmatch(path) else found
    owner = text.partition("/")[0]
    if not re.fullmatch(r"[\w-]+", owner) or owner == "localhost" or _A_FILE.fullmatch(text):
        return None
    found = _reference(text)
    if not found or os.path.exists(base / text):
        return None
    if found.source.file and (":" in found.source.file or os.path.isdir(base / owner)):
        return None
    return found


def _address(path: str) -> HubReference | None:
    path, _, query = path.partition("#")[0].partition("?")
    if path.startswith(("datasets/", "spaces/", "buckets/")):
        return None
    # A repository's page names the file that its viewer shows.
    if (shown := parse_qs(query).get("show_file_info")) and re.fullmatch(REPOSITORY, path):
        return _reference(f"{path}/{shown[0]}")
    return _reference(path, encoded=True)


def _reference(text: str, *, encoded: bool = False) -> HubReference | None:
    if not text.isprintable() or not (found := _PAGE.fullmatch(text) or _SHORT.fullmatch(text)):
        return None
    file, tag = (found["file"] or "").rstrip("/"), found.groupdict().get("tag")
    revision = unquote(found["revision"] or "main")
    source = HubSource(found["repo"], revision, (unquote(file) if encoded else file) or None)
    return HubReference(source, None if tag == "latest" else tag)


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
    budget = RateLimitBudget(progress)
    while True:
        try:
            return _ask_once(method, url, source)
        except RateLimitedError as refusal:
            budget.wait(refusal)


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
