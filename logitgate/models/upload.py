"""Stores in S3 what a deploy must fetch: a model under its checksum, or all that builds need."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

from logitgate.aws.account import AbsentError, Aws, AwsError, Json, aws_errors
from logitgate.aws.s3 import S3Location, byte_counter
from logitgate.errors import InputError, LogitgateError
from logitgate.manifest import Manifest, Runtime
from logitgate.models.local import cache_folder
from logitgate.releases.build_inputs import image_inputs, model_input
from logitgate_build import docker_cli
from logitgate_build.artifacts import Artifact, Pin, S3Source, UrlSource, parse_source
from logitgate_build.docker import headers
from logitgate_build.download import download
from logitgate_build.errors import BuildError
from logitgate_build.fetch import fetch
from logitgate_build.progress import Progress

_MAX_ADDRESS_BYTES = 1024
"""The limit on a manifest's source, which is within S3's on a key."""


class ModelStore:
    """A prefix in a bucket. Without `kms_key`, the bucket's default encryption applies."""

    def __init__(self, address: str, kms_key: str | None) -> None:
        """Checks the address and the credentials, before any time goes into the model."""
        self._prefix, self._kms_key = S3Location.parse(address), kms_key
        longest = str(self._location("0" * 64))
        try:
            parse_source(longest)
        except ValueError as error:
            raise InputError(f"--upload {address}: {error}") from None
        if len(longest.encode()) > _MAX_ADDRESS_BYTES:
            raise InputError("the prefix of --upload is too long", "use a shorter one")
        self._aws = Aws()

    def put(self, artifact: Artifact, progress: Progress) -> dict[str, str | None]:
        """Uploads the GGUF unless it is there, and returns the entry's `source` and `kms_key`."""
        target = self._location(artifact.pin.sha256)
        if not (stored := self._stored(target, artifact.pin)):
            self._upload(fetch(artifact, cache_folder(), progress), target, artifact.pin, progress)
            stored = self._head(target)
        # A deploy must be allowed to decrypt, even with a key that only the bucket's default names.
        return {"source": str(target), "kms_key": stored.get("SSEKMSKeyId")}

    def _location(self, sha256: str) -> S3Location:
        return self._prefix.joined(f"{sha256}.gguf")

    def _head(self, target: S3Location) -> Json:
        with aws_errors(f"read {target} (s3:GetObject)"):
            return dict(self._aws.client("s3").head_object(Bucket=target.bucket, Key=target.key))

    def _stored(self, target: S3Location, pin: Pin) -> Json | None:
        """Describes the object if it is this model, under the key that was asked for."""
        try:
            head = self._head(target)
        except AwsError as error:
            # Without s3:ListBucket, S3 answers 403 for an object that does not exist.
            if error.code not in ("403", "404"):
                raise
            return None
        same = Pin(head["Metadata"].get("sha256", ""), head["ContentLength"]) == pin
        return head if same and self._kms_key in (None, head.get("SSEKMSKeyId")) else None

    def _upload(self, gguf: Path, target: S3Location, pin: Pin, progress: Progress) -> None:
        settings: Json = {"ChecksumAlgorithm": "SHA256", "Metadata": {"sha256": pin.sha256}}
        if self._kms_key:
            settings |= {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": self._kms_key}
        count = byte_counter(progress, f"Uploading to s3://{target.bucket}", pin.bytes)
        try:
            with aws_errors(f"upload to {target}"), gguf.open("rb") as file:
                self._aws.client("s3").upload_fileobj(
                    file, target.bucket, target.key, ExtraArgs=settings, Callback=count
                )
        except AwsError as error:
            if (error.code or "").startswith("KMS."):
                fix = "use an enabled KMS key in the bucket's region"
            elif isinstance(error, AbsentError):
                fix = f"check the bucket's name, or make it with aws s3 mb s3://{target.bucket}"
            elif error.code == "AccessDenied":
                fix = "get s3:PutObject there, and kms:GenerateDataKey and kms:Decrypt on any key"
            else:
                raise
            raise AwsError(error.cause, fix, error.code) from None


def mirror_sources(
    manifest: Manifest, environment: str, progress: Progress
) -> Iterator[tuple[str, str]]:
    """Copies what is missing, and yields the name and the address of each copy.

    It covers promoted endpoints too, because certifying in an environment builds there.
    """
    settings = manifest.environments[environment].builds
    if not settings.sources:
        fix = "add sources: s3://BUCKET/PREFIX under builds in its file"
        raise InputError(f"{environment} has no place for copies", fix)
    store = ModelStore(settings.sources, settings.sources_kms_key)
    entries = manifest.environments[environment].endpoints.values()
    for name in sorted({it.model for entry in entries for it in entry.fleets}):
        if (copy := model_input(settings, model := manifest.models[name])) != model:
            store.put(Artifact.from_entry(model.model_dump()), progress)
            yield f"the model {name}", copy.source
    for name in sorted({entry.runtime for entry in entries if entry.kind != "chat"}):
        runtime = manifest.runtimes[name]
        if target := image_inputs(settings, runtime, adapter=True).llama_source:
            _copy_llama_source(runtime, target, settings.sources_kms_key, progress)
            yield f"llama.cpp's source for the runtime {name}", str(target)


def _copy_llama_source(
    runtime: Runtime, target: S3Source, kms_key: str | None, progress: Progress
) -> None:
    try:
        if S3Location(target.bucket, target.key).exists(aws := Aws()):
            return
    except AwsError as error:
        if error.code != "403":  # Without s3:ListBucket, that is S3's answer for a missing object.
            raise
    source = UrlSource(_llama_url(f"{runtime.repository}@{runtime.digest}", target))
    encryption = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key} if kms_key else {}
    with tempfile.TemporaryDirectory() as folder:
        download(source, archive := Path(folder, "llama.cpp.tar.gz"), None, progress)
        with aws_errors(f"upload to {target}"), archive.open("rb") as file:
            aws.client("s3").upload_fileobj(file, target.bucket, target.key, ExtraArgs=encryption)


def _llama_url(image: str, target: S3Source) -> str:
    """Reads the address of llama.cpp's source from the runtime, which alone records it."""
    program = Path(headers.__file__).read_text()
    options = ["--rm", "--network=none", "--entrypoint=python3"]
    try:
        with redirect_stdout(sys.stderr), aws_errors(f"log in for {image}"):
            docker_cli.pull(image)
            lines = docker_cli.docker("run", *options, image, "-I", "-c", program)
    except (BuildError, FileNotFoundError) as error:
        cause = error.cause if isinstance(error, BuildError) else "Docker is not installed"
        raise LogitgateError(
            f"cannot ask {image} which llama.cpp it holds ({cause})",
            f"use a machine that can run it, or upload the archive that its {headers.RECORD} "
            f"names to {target}",
        ) from None
    return next(line for line in lines if line.startswith("http"))
