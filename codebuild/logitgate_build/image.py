"""The jobs that put an image in a repository: built, prebuilt, AWS's own, or the upstream's."""

import io
import json
import os
import re
import tarfile
import tempfile
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import boto3
import httpx
from botocore.exceptions import ClientError

from logitgate_build.artifacts import S3Source, parse_source
from logitgate_build.context import (
    LIST_FILES,
    Files,
    build_arguments,
    check_files,
    check_labels,
    image_context,
    image_tag,
    write_files,
)
from logitgate_build.docker.headers import HEADER
from logitgate_build.docker_cli import docker, pull, push
from logitgate_build.download import download
from logitgate_build.errors import BuildError
from logitgate_build.layout import provenance_key, served_image_key
from logitgate_build.mirrors import Login, Mirror, dnf_settings, index_login, pip_settings
from logitgate_build.progress import silent
from logitgate_build.self_test import self_test

_FILL = "run logitgate mirror for this environment"

PROVENANCE_VERSION = 1
# llama-server's help lists a flag's spellings first: "-c,    --ctx-size N".
_SPELLINGS = re.compile(r"(?:-[\w-]+,\s+)*--[\w-]+")


@dataclass
class BuildSecrets:
    """The secrets of one `docker build`, as files in a folder outside its context.

    They hand the mirrors to the Dockerfile, and no layer, label or history keeps them.
    """

    folder: Path
    arguments: list[str] = field(default_factory=list)
    passwords: list[str] = field(default_factory=list, repr=False)
    """What must be kept out of the build's log."""

    def add_python_index(self, url: str) -> None:
        login = index_login(url)
        self._add("pip", pip_settings(url, login).encode(), login)

    def add_system_packages(self, url: str) -> None:
        login = Mirror.SYSTEM_PACKAGES.login()
        self._add("dnf", dnf_settings(url, login).encode(), login)

    def add_llama_source(self, address: str) -> None:
        """Adds only the archive's headers, because Docker limits a secret to 500 KB."""
        source, archive = parse_source(address), self.folder / "llama.cpp.tar.gz"
        assert isinstance(source, S3Source)
        try:
            download(source, archive, None, silent)
            self._add("headers", _only_headers(archive))
        except BuildError as error:
            raise BuildError(error.cause, f"{_FILL}, and check builds.sources_kms_key") from None
        except (tarfile.TarError, EOFError, zlib.error) as error:
            cause = f"{source} is not llama.cpp's source archive ({error})"
            raise BuildError(cause, f"delete it, and {_FILL}") from None

    def _add(self, id: str, content: bytes, login: Login | None = None) -> None:
        (self.folder / id).write_bytes(content)
        self.arguments.append(f"--secret=id={id},src={self.folder / id}")
        self.passwords += login.spellings if login else ()


def _only_headers(archive: Path) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(archive, "r|gz") as whole, tarfile.open(fileobj=packed, mode="w:gz") as part:
        for member in whole:
            if member.isfile() and HEADER.fullmatch(member.name):
                part.addfile(member, whole.extractfile(member))
    return packed.getvalue()


def build_image(
    *,
    adapter: Path,
    base: str,
    repository: str,
    tag: str,
    bucket: str | None = None,
    pull_from: str | None = None,
    system_packages: str | None = None,
    llama_source: str | None = None,
) -> None:
    """Builds the adapter's image, tests it, and pushes it to the `repository` URI.

    `base` is the runtime's image by digest. `tag` is the build context's hash, which may follow a
    prefix and a hyphen. The image's provenance is written to `bucket`. The last three arguments
    are mirrors: of `base`, of Amazon Linux's repository, and of llama.cpp's source in S3.
    """
    context, content = _context(adapter, base, tag)
    image, python_index = f"{repository}:{tag}", Mirror.PYTHON_INDEX.address
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as private:
        secrets = BuildSecrets(Path(private))
        if python_index:
            secrets.add_python_index(python_index)
        if system_packages:
            secrets.add_system_packages(system_packages)
        if llama_source:
            secrets.add_llama_source(llama_source)
        pull(pull_from or base)
        write_files(context, Path(folder))
        arguments = [*build_arguments(context, pull_from or base), *secrets.arguments]
        docker("build", *arguments, f"--tag={image}", folder, hide=secrets.passwords)
    report = self_test(image)
    if bucket:
        mirrors = _mirrors(
            base=pull_from,
            python_index=python_index,
            system_packages=system_packages,
            llama_source=llama_source,
        )
        _record(bucket, tag, base=base, context=content, **report, **mirrors)
    push(image)


def admit_prebuilt_image(
    *, adapter: Path, base: str, pull_from: str, repository: str, tag: str, bucket: str
) -> None:
    """Pushes the image at `pull_from` if it is made of these sources and passes the self-test."""
    context, content = _context(adapter, base, tag)
    pull(pull_from)
    labels = _json(docker("inspect", "--format={{json .Config}}", pull_from)).get("Labels") or {}
    check_labels(pull_from, labels, content=content, base_digest=base.partition("@")[2])
    python = ["--network=none", "--entrypoint=python3", pull_from, "-I", "-c", LIST_FILES]
    check_files(pull_from, _json(docker("run", "--rm", *python))["files"], context)
    _record(bucket, tag, base=base, context=content, prebuilt=pull_from, **self_test(pull_from))
    docker("tag", pull_from, f"{repository}:{tag}")
    push(f"{repository}:{tag}")


def copy_stock_image(
    *, base: str, repository: str, tag: str, bucket: str, pull_from: str | None = None
) -> None:
    """Copies a runtime unchanged, and records its llama-server's flags, which vary by build."""
    pull(image := pull_from or base)
    usage = docker("run", "--rm", "--network=none", "--entrypoint=llama-server", image, "--help")
    spellings = " ".join(match[0] for line in usage if (match := _SPELLINGS.match(line)))
    flags = sorted(set(re.findall(r"--([\w-]+)", spellings)))
    if "model" not in flags:
        raise BuildError(f"llama-server --help in {base} lists no --model", "pin another runtime")
    _record(bucket, tag, base=base, flags=flags, **_mirrors(base=pull_from))
    docker("tag", image, f"{repository}:{tag}")
    push(f"{repository}:{tag}")


def _context(adapter: Path, base: str, tag: str) -> tuple[Files, str]:
    """Returns the build context and its hash, which must be the one in `tag`."""
    context = image_context(adapter)
    if (content := image_tag(context, base.partition("@")[2])) != tag.rpartition("-")[2]:
        raise BuildError(f"these sources make image {content}, not {tag}", "deploy again")
    return context, content


def _json(lines: list[str]) -> dict[str, Any]:
    """Returns the object that a command printed among Docker's own warnings."""
    return dict(json.loads(next(line for line in lines if line.startswith("{"))))


def _mirrors(**addresses: str | None) -> dict[str, object]:
    """Returns the part of a provenance record that names the mirrors, if any were used."""
    used = {name: address for name, address in addresses.items() if address}
    return {"mirrors": used} if used else {}


def _record(bucket: str, tag: str, **facts: object) -> None:
    record = {"version": PROVENANCE_VERSION, "build": os.getenv("CODEBUILD_BUILD_ARN"), **facts}
    boto3.client("s3").put_object(
        Bucket=bucket,
        Key=provenance_key(tag),
        Body=json.dumps(record, indent=1).encode(),
        ContentType="application/json",
    )


@dataclass(frozen=True, kw_only=True)
class UpstreamRepository:
    """Where an upstream environment keeps an image and its records. `name` is the environment's."""

    name: str
    account: str
    region: str
    bucket: str
    repository: str


def copy_image(upstream: UpstreamRepository, *, repository: str, tag: str, bucket: str) -> None:
    """Copies an image that the upstream has served into the repository named `repository`.

    ECR checks each layer and the image's manifest against their digests.

    It uses ECR's API, because Docker may compress a layer again and so change the digest.
    """
    digest = json.loads(_read(upstream, served_image_key(tag)))["digest"]
    source, target = boto3.client("ecr", region_name=upstream.region), boto3.client("ecr")
    there = {"registryId": upstream.account, "repositoryName": upstream.repository}
    images = source.batch_get_image(**there, imageIds=[{"imageTag": tag}])["images"]
    if (found := images[0]["imageId"]["imageDigest"] if images else "nothing") != digest:
        raise BuildError(
            f"{upstream.repository}:{tag} is {found}, but the history of {upstream.name} records "
            f"{digest}",
            "someone changed the repository, so restore that image under its tag",
        )
    manifest = json.loads(images[0]["imageManifest"])
    blobs = [blob["digest"] for blob in (manifest["config"], *manifest["layers"])]
    held = target.batch_check_layer_availability(repositoryName=repository, layerDigests=blobs)
    have = {
        item["layerDigest"] for item in held["layers"] if item["layerAvailability"] == "AVAILABLE"
    }
    for blob in dict.fromkeys(blob for blob in blobs if blob not in have):
        print(f"Copying layer {blob}", flush=True)
        url = source.get_download_url_for_layer(**there, layerDigest=blob)["downloadUrl"]
        _copy_layer(url, target, repository, blob)
    provenance = _read(upstream, provenance_key(tag))
    boto3.client("s3").put_object(Bucket=bucket, Key=provenance_key(tag), Body=provenance)
    target.put_image(
        repositoryName=repository,
        imageManifest=images[0]["imageManifest"],
        imageTag=tag,
        imageDigest=digest,
    )


def _read(upstream: UpstreamRepository, key: str) -> bytes:
    s3 = boto3.client("s3", region_name=upstream.region)
    try:
        return bytes(s3.get_object(Bucket=upstream.bucket, Key=key)["Body"].read())
    except ClientError as error:
        raise BuildError(
            f"{upstream.name} has not served this image, or does not trust this account yet "
            f"(s3://{upstream.bucket}/{key}: {error.response['Error']['Code']})",
            f"deploy {upstream.name} from this commit first",
        ) from None


def _copy_layer(url: str, ecr: Any, repository: str, digest: str) -> None:
    started = ecr.initiate_layer_upload(repositoryName=repository)
    upload, sent = {"repositoryName": repository, "uploadId": started["uploadId"]}, 0
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=120) as response:
            if response.is_error:  # The address is signed, so it stays out of the message.
                raise BuildError(f"layer {digest} gave HTTP {response.status_code}", "deploy again")
            for part in response.iter_raw(started["partSize"]):
                span = {"partFirstByte": sent, "partLastByte": sent + len(part) - 1}
                ecr.upload_layer_part(**upload, **span, layerPartBlob=part)
                sent += len(part)
    except httpx.TransportError as error:
        raise BuildError(f"cannot read layer {digest} ({error})", "deploy again") from None
    with suppress(ecr.exceptions.LayerAlreadyExistsException):  # Another build has pushed it.
        ecr.complete_layer_upload(**upload, layerDigests=[digest])
