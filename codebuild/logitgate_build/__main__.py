"""The entry point that the buildspec runs.

`LOGITGATE_JOB` holds the job as JSON, or the S3 address of that JSON, so that no value passes
through a shell.
"""

import json
import os
import sys
import tempfile
from base64 import b64decode
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import boto3
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from logitgate_build.artifacts import Artifact
from logitgate_build.errors import BuildError, report
from logitgate_build.image import (
    UpstreamRepository,
    admit_prebuilt_image,
    build_image,
    copy_image,
    copy_stock_image,
)
from logitgate_build.progress import LineProgress
from logitgate_build.stage import stage


def run(job: dict[str, Any]) -> None:
    details = {key: value for key, value in job.items() if key != "kind"}
    match job["kind"]:
        case "image":
            build_image(adapter=Path("logitgate_adapter"), **details)
        case "prebuilt-image":
            admit_prebuilt_image(adapter=Path("logitgate_adapter"), **details)
        case "stock-image":
            copy_stock_image(**details)
        case "promoted-image":
            copy_image(UpstreamRepository(**details.pop("upstream")), **details)
        case _:
            _stage(job)


def _stage(job: dict[str, Any]) -> None:
    description, heads = _release_files(job)
    with tempfile.TemporaryDirectory() as cache:
        try:
            stage(
                boto3.client("s3"),
                bucket=job["bucket"],
                artifact=Artifact.from_entry(job["model"]),
                release_id=job["release_id"],
                release_json=description,
                heads=heads,
                cache=Path(cache),
                progress=LineProgress(lambda line: print(line, flush=True)),
            )
        except BuildError as error:
            if job.get("mirrored"):
                raise BuildError(
                    f"builds.sources does not hold the pinned model: {error.cause}",
                    "run logitgate mirror for this environment, and check builds.sources_kms_key",
                ) from None
            if not (upstream := job.get("upstream")):
                raise
            raise BuildError(
                f"{upstream} does not hold the pinned model: {error.cause}",
                f"deploy {upstream} from this commit, or restore the object's earlier version if "
                "someone changed it",
            ) from None


def _release_files(job: dict[str, Any]) -> tuple[str, dict[str, bytes]]:
    """Returns release.json, and the release's heads by their paths."""
    if "release_zip" not in job:
        return job.get("release_json") or b64decode(job["release_base64"]).decode(), {}
    with ZipFile(BytesIO(_read_object(job["release_zip"]))) as archive:
        files = {it.filename: archive.read(it) for it in archive.infolist() if not it.is_dir()}
    return files.pop("release.json").decode(), files


def _read_object(address: str) -> bytes:
    bucket, _, key = address.removeprefix("s3://").partition("/")
    return bytes(boto3.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read())


def _read_job(text: str) -> dict[str, Any]:
    return dict(json.loads(_read_object(text) if text.startswith("s3://") else text))


def main() -> int:
    try:
        run(_read_job(os.environ["LOGITGATE_JOB"]))
    except (BuildError, BotoCoreError, ClientError, Boto3Error) as error:
        return report(error)
    return 0


if __name__ == "__main__":
    sys.exit(main())
