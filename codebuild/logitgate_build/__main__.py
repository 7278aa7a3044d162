"""What the buildspec runs. `LOGITGATE_JOB` holds the job as JSON, so no value meets a shell."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from logitgate_build.artifacts import Artifact
from logitgate_build.errors import BuildError
from logitgate_build.image import build_image
from logitgate_build.progress import LineProgress
from logitgate_build.stage import stage

ERROR_PREFIX = "logitgate failed: "
"""The custom resource looks for this in the log, and hands the rest to CloudFormation."""


def run(job: dict[str, Any]) -> None:
    if job["kind"] == "image":
        adapter = Path("logitgate_adapter")
        build_image(adapter=adapter, base=job["base"], repository=job["repository"], tag=job["tag"])
        return
    with tempfile.TemporaryDirectory() as cache:
        stage(
            boto3.client("s3"),
            bucket=job["bucket"],
            artifact=Artifact.from_entry(job["model"]),
            release_id=job["release_id"],
            release_json=job["release_json"],
            cache=Path(cache),
            progress=LineProgress(lambda line: print(line, flush=True)),
        )


def main() -> int:
    try:
        run(json.loads(os.environ["LOGITGATE_JOB"]))
    except (BuildError, BotoCoreError, ClientError, Boto3Error) as error:
        print(ERROR_PREFIX + " ".join(str(error).split()), flush=True)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
