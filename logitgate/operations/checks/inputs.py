"""Checks that the builds will find the pinned images and models.

This machine's network is not CodeBuild's, so a source that cannot be reached is unknown, not
failed. An image or model that the environment holds already is skipped, as the builds skip it too.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import httpx

from logitgate.aws import names
from logitgate.aws.account import AwsError
from logitgate.errors import InputError, LogitgateError
from logitgate.models.headers import chunk_reader
from logitgate.models.prompt_choice import choose_prompt
from logitgate.models.registry import NoSuchImageError, image_labels, resolve_digest
from logitgate.operations.checks.deploy import Deploy
from logitgate.operations.findings import CheckResult, CheckStatus, failed, ok, unknown, warning
from logitgate.releases import release_of, runtime_image_tag
from logitgate.releases.build_inputs import ImageInputs, image_inputs, model_input
from logitgate_adapter.contract.prompts import NATIVE_PROMPT
from logitgate_build import layout
from logitgate_build.artifacts import (
    Artifact,
    HubSource,
    Pin,
    S3Source,
    UrlSource,
    is_archive,
    source_id,
)
from logitgate_build.context import check_labels
from logitgate_build.errors import BuildError
from logitgate_build.gguf_file import checked_header, wrong_content
from logitgate_build.streams import hub_headers, hub_url

TIMEOUT_SECONDS = 10
_REPIN = "check the source, and run logitgate pin"


def check_runtime(deploy: Deploy, name: str) -> Iterator[CheckResult]:
    runtime, settings = deploy.manifest.runtimes[name], deploy.environment.builds
    wanted = dict.fromkeys(
        image_inputs(settings, runtime, adapter=entry.kind != "chat")
        for key, entry in deploy.built_here().items()
        if entry.runtime == name and not _has_image(deploy, key)
    )
    if not wanted:
        yield ok("its image is in the repository already")
    for inputs in {it.pulled: it for it in wanted}.values():
        yield (result := _find_image(deploy, name, inputs))
        if result.state is CheckStatus.OK and not inputs.prebuilt:
            yield from _moved_tag(name, runtime.tag, inputs)
    for copy in filter(None, (it.llama_source for it in wanted)):
        found = deploy.aws.find("s3", "head_object", Bucket=copy.bucket, Key=copy.key)
        yield ok(f"{copy} exists") if found else failed(f"{copy} does not exist", _mirror(deploy))


def check_model(deploy: Deploy, name: str) -> Iterator[CheckResult]:
    model = deploy.manifest.models[name]
    fetched = model_input(deploy.environment.builds, model)
    artifact = Artifact.from_entry(fetched.model_dump())
    source, pin = artifact.source, None if is_archive(artifact.source) else artifact.pin
    record = layout.source_key(artifact.pin.sha256, source_id(source))
    if _holds(deploy, "s3", "head_object", Bucket=deploy.bucket, Key=record):
        yield ok("it is in the bucket already")
    elif isinstance(source, S3Source):
        head = deploy.aws.find("s3", "head_object", Bucket=source.bucket, Key=source.key)
        fix = _REPIN if fetched == model else _mirror(deploy)
        absent = failed(f"{source} does not exist", fix)
        yield _compare(source, pin, head["ContentLength"], fix) if head else absent
    elif isinstance(source, HubSource) and source.file is None:
        for file, part in artifact.inputs.items():
            yield _ask(deploy, replace(source, file=file), part)
    else:
        assert isinstance(source, HubSource | UrlSource)
        yield _ask(deploy, source, pin, model.prompt)


def _mirror(deploy: Deploy) -> str:
    return f"run logitgate mirror {deploy.name}"


def _find_image(deploy: Deploy, name: str, inputs: ImageInputs) -> CheckResult:
    runtime, settings = deploy.manifest.runtimes[name], deploy.environment.builds
    host = inputs.repository.partition("/")[0]
    if settings.registry_secret and host == (settings.registry or "").partition("/")[0]:
        cause = f"{host} asks for a login, which only the builds read"
        return unknown(cause, f"make sure that it has {inputs.pulled}")
    try:
        found = resolve_digest(inputs.repository, inputs.digest, timeout=TIMEOUT_SECONDS)
        if found == inputs.digest and inputs.prebuilt:
            labels = image_labels(inputs.repository, inputs.digest, timeout=TIMEOUT_SECONDS)
            content = runtime_image_tag(runtime).rpartition("-")[2]
            check_labels(inputs.pulled, labels, content=content, base_digest=runtime.digest)
            return ok(f"{inputs.pulled} was built from this version's context")
    except NoSuchImageError:
        found = None
    except BuildError as error:
        return failed(error.cause, error.fix or "build it again")
    except LogitgateError as error:
        return unknown(error.cause, error.fix or "try again")
    if found == inputs.digest:
        return ok(f"{inputs.repository} has the pinned digest")
    if inputs.prebuilt:
        fix = "push the image, and pin the digest that docker push prints"
    elif inputs.repository != runtime.repository:
        fix = f"copy it from {runtime.repository} with a tool that keeps digests"
    else:
        fix = f"run logitgate pin {name}"
    return failed(f"{inputs.repository} lacks {inputs.digest}", fix)


def _moved_tag(name: str, tag: str, inputs: ImageInputs) -> Iterator[CheckResult]:
    """Warns before an image is built on an old runtime, which has had no security update since."""
    try:
        newest = resolve_digest(inputs.repository, tag, timeout=TIMEOUT_SECONDS)
    except LogitgateError:  # A mirror need not hold the tag, and no build reads it.
        return
    if newest != inputs.digest:
        yield warning(
            f"{tag} has moved on from the pinned image, which lacks later security updates",
            f"run logitgate pin {name}, best before you certify, as it makes evidence stale",
        )


def _has_image(deploy: Deploy, endpoint: str) -> bool:
    hardware = deploy.manifest.hardware(deploy.endpoints[endpoint].runtime)
    repository = names.repository_name(deploy.name, hardware)
    image = {"imageTag": release_of(deploy.manifest, deploy.name, endpoint).image_tag}
    return _holds(deploy, "ecr", "describe_images", repositoryName=repository, imageIds=[image])


def _holds(deploy: Deploy, service: str, method: str, **parameters: object) -> bool:
    """Says whether the call finds something. A refusal counts as no, so the source is tried."""
    try:
        return bool(deploy.aws.call(service, method, **parameters))
    except AwsError:
        return False


def _ask(
    deploy: Deploy, source: HubSource | UrlSource, pin: Pin | None, prompt: str | None = None
) -> CheckResult:
    """Reads a source's first bytes as CodeBuild will: with a token only if one is configured.

    With a `prompt`, it reads on to the end of the GGUF's header.
    """
    has_secret = isinstance(source, HubSource) and bool(deploy.environment.hub_token_secret)
    headers = {"Accept-Encoding": "identity", **(hub_headers() if has_secret else {})}
    url = hub_url(source) if isinstance(source, HubSource) else source.url
    try:
        with httpx.stream(
            "GET", url, headers=headers, follow_redirects=True, timeout=TIMEOUT_SECONDS
        ) as reply:
            chunks = reply.iter_raw()
            start = next(chunks, b"")
            found = _judge_reply(source, pin, reply, start, has_secret=has_secret)
            if found.state is CheckStatus.OK and pin and prompt:
                return _judge_header(source, pin, prompt, chain([start], chunks)) or found
            return found
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return unknown(f"cannot reach {source} from here ({error})", "check the network")


def _judge_header(
    source: object, pin: Pin, prompt: str, chunks: Iterator[bytes]
) -> CheckResult | None:
    """Applies the rules of `pin`, which an entry that was written by hand has never met."""
    try:
        header = checked_header(chunk_reader(chunks), pin.bytes, source)
        choose_prompt(header.metadata if header else {}, asked=prompt)
    except BuildError as error:
        return failed(error.cause, error.fix or _REPIN)
    except InputError as error:
        # Only for native-v1 does the server run the same code. For the rest, this is a forecast.
        verdict = failed if prompt == NATIVE_PROMPT else warning
        return verdict(f"{source}: {error.cause}", error.fix or _REPIN)
    return None


def _judge_reply(
    source: HubSource | UrlSource,
    pin: Pin | None,
    reply: httpx.Response,
    start: bytes,
    *,
    has_secret: bool,
) -> CheckResult:
    status = reply.status_code
    answer = f"{source} answered HTTP {status}"
    if status in (408, 429) or status >= 500:
        return unknown(answer, "try again")
    if isinstance(source, HubSource) and status in (401, 403):
        if has_secret and not os.getenv("HF_TOKEN"):
            return unknown(f"{answer} without a token", "set HF_TOKEN to the secret's token")
        return failed(answer, "check the name; a gated model needs access, and hub_token_secret")
    if status >= 400:
        return failed(answer, _REPIN)
    if found := wrong_content(start):
        return failed(f"{source} is {found.kind}", found.fix)
    # The hub states a large file's checksum as it redirects to storage.
    stated = [step.headers.get("x-linked-etag", "").strip('"') for step in reply.history]
    if pin and (other := [sha for sha in stated if len(sha) == 64 and sha != pin.sha256]):
        return failed(f"{source} has sha256 {other[0]}, but the pin is {pin.sha256}", _REPIN)
    size = reply.headers.get("content-length", "")
    return _compare(source, pin, int(size) if size.isdigit() else None)


def _compare(source: object, pin: Pin | None, size: int | None, fix: str = _REPIN) -> CheckResult:
    if not pin or size is None:
        return ok(f"{source} can be read")
    if size != pin.bytes:
        return failed(f"{source} has {size:,} bytes, but the pin has {pin.bytes:,}", fix)
    return ok(f"{source} has the pinned size")
