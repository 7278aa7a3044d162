"""The staging job, which stores a model once under its checksum and writes a release's folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from logitgate_build.artifacts import Artifact, source_id
from logitgate_build.fetch import fetch
from logitgate_build.layout import model_key, release_keys, release_prefix, source_key
from logitgate_build.progress import Progress

_TRANSFER = TransferConfig(multipart_chunksize=64 << 20)


def stage(
    s3: Any,
    *,
    bucket: str,
    artifact: Artifact,
    release_id: str,
    release_json: str,
    cache: Path,
    progress: Progress,
    heads: Mapping[str, bytes] = {},
) -> None:
    """Writes the release's folder. `heads` holds its other files, by their paths within it."""
    pin = artifact.pin
    stored, record = model_key(pin.sha256), source_key(pin.sha256, source_id(artifact.source))
    held = _exists(s3, bucket, stored, pin.bytes)
    # Read a new source even if the model is stored, so that a half-edited pin is not mistaken for a
    # roll to a new model.
    if not (held and _exists(s3, bucket, record)):
        gguf = fetch(artifact, cache, progress)
        if not held:
            progress(f"Uploading s3://{bucket}/{stored}", 0, None)
            # S3 checks each part against its checksum, so what it stores is what was verified.
            checked = {"ChecksumAlgorithm": "SHA256"}
            s3.upload_file(str(gguf), bucket, stored, ExtraArgs=checked, Config=_TRANSFER)
        s3.put_object(Bucket=bucket, Key=record, Body=str(artifact.source).encode())
    model, description = release_keys(release_id)
    progress(f"Copying to s3://{bucket}/{model}", 0, None)
    s3.copy({"Bucket": bucket, "Key": stored}, bucket, model, Config=_TRANSFER)
    for path, data in heads.items():
        s3.put_object(Bucket=bucket, Key=release_prefix(release_id) + path, Body=data)
    s3.put_object(
        Bucket=bucket, Key=description, Body=release_json.encode(), ContentType="application/json"
    )


def _exists(s3: Any, bucket: str, key: str, size: int | None = None) -> bool:
    try:
        head = s3.head_object(Bucket=bucket, Key=key)
    except ClientError as error:
        if error.response["Error"]["Code"] != "404":
            raise
        return False
    return size in (None, head["ContentLength"])
