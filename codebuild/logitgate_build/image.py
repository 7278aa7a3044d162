"""The jobs that build the adapter onto a runtime, or copy a runtime unchanged."""

import json
import os
import re
import tempfile
from pathlib import Path

import boto3

from logitgate_build.context import Files, image_context, image_tag, write_files
from logitgate_build.docker_cli import PULL_RETRY_SECONDS, docker, pull, push
from logitgate_build.errors import BuildError
from logitgate_build.layout import provenance_key
from logitgate_build.self_test import self_test

__all__ = ["PULL_RETRY_SECONDS", "build_image", "copy_stock_image"]

PROVENANCE_VERSION = 1
# llama-server's help lists a flag's spellings first: "-c,    --ctx-size N".
_SPELLINGS = re.compile(r"(?:-[\w-]+,\s+)*--[\w-]+")


def build_image(
    *, adapter: Path, base: str, repository: str, tag: str, bucket: str | None = None
) -> None:
    """Builds the adapter's image, tests it, and pushes it to the `repository` URI.

    `base` is the runtime's image by digest. `tag` is the build context's hash, which may follow a
    prefix and a hyphen. The image's provenance is written to `bucket`.
    """
    context = image_context(adapter)
    if (content := image_tag(context, base.partition("@")[2])) != tag.rpartition("-")[2]:
        raise BuildError(f"these sources make image {content}, not {tag}", "deploy again")
    image = f"{repository}:{tag}"
    pull(base)
    with tempfile.TemporaryDirectory() as folder:
        write_files(context, Path(folder))
        # SageMaker refuses OCI manifests and indexes, which attestations would bring.
        docker_v2 = ["--provenance=false", "--sbom=false", "--output=type=docker"]
        values = {"BASE": base, "TAG": content, "PACKAGES": _locked_packages(context)}
        arguments = [f"--build-arg={name}={value}" for name, value in values.items()]
        docker("build", *docker_v2, *arguments, f"--tag={image}", folder)
    report = self_test(image)
    if bucket:
        _record(bucket, tag, base=base, context=content, **report)
    push(image)


def copy_stock_image(*, base: str, repository: str, tag: str, bucket: str) -> None:
    """Copies a runtime unchanged, and records its llama-server's flags, which vary by build."""
    pull(base)
    usage = docker("run", "--rm", "--network=none", "--entrypoint=llama-server", base, "--help")
    spellings = " ".join(match[0] for line in usage if (match := _SPELLINGS.match(line)))
    flags = sorted(set(re.findall(r"--([\w-]+)", spellings)))
    if "model" not in flags:
        raise BuildError(f"llama-server --help in {base} lists no --model", "pin another runtime")
    _record(bucket, tag, base=base, flags=flags)
    docker("tag", base, f"{repository}:{tag}")
    push(f"{repository}:{tag}")


def _locked_packages(context: Files) -> str:
    """Lists the pinned packages, with markers where a version depends on the base's Python."""
    pins = re.findall(r"^(\w.*?) \\$", context["requirements.txt"].decode(), re.MULTILINE)
    return ", ".join(pins)


def _record(bucket: str, tag: str, **facts: object) -> None:
    record = {"version": PROVENANCE_VERSION, "build": os.getenv("CODEBUILD_BUILD_ARN"), **facts}
    boto3.client("s3").put_object(
        Bucket=bucket,
        Key=provenance_key(tag),
        Body=json.dumps(record, indent=1).encode(),
        ContentType="application/json",
    )
