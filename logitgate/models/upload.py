"""Stores a model's GGUF in S3 under its checksum, where a deploy can fetch it."""

from pathlib import Path

from logitgate.aws.account import AbsentError, Aws, AwsError, Json, aws_errors
from logitgate.aws.s3 import S3Location
from logitgate.aws.transfers import byte_counter
from logitgate.errors import InputError
from logitgate.models.laptop import cache_folder
from logitgate_build.artifacts import Artifact, Pin
from logitgate_build.fetch import fetch
from logitgate_build.progress import Progress
from logitgate_build.sources import parse_source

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
