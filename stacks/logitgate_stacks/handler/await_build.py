"""The custom resource that runs a CodeBuild job unless its output exists, and waits for it.

Runs in Lambda, behind the CDK's provider framework, with boto3 alone. Its properties:
`Project`; `Job`, as JSON; `JobBucket`; and `Output`, which is one of:

- `{Repository, Tag}`, with `OtherTag` if that one serves as well;
- `{Bucket, Keys}`, with `Flags` and `Provenance` if llama-server must have those flags.
"""

import hashlib
import json
import time
from difflib import get_close_matches
from typing import Any

import boto3
from botocore.exceptions import ClientError

ERROR_PREFIX = "logitgate failed: "
DOCKER_V2 = "application/vnd.docker.distribution.manifest.v2+json"
START_RETRY_SECONDS = (10, 20, 30, 60, 60, 60)
WAIT_SECONDS = 52 * 60
LOG_DELAY_SECONDS = 5

Event = dict[str, Any]


def on_event(event: Event, context: object = None) -> Event:
    # Outputs are named by their content and stay for rollbacks, so a delete has nothing to do.
    if event["RequestType"] == "Delete":
        return {}
    properties = event["ResourceProperties"]
    output = properties["Output"]
    reply = {"PhysicalResourceId": output.get("Tag") or output["Keys"][-1]}
    if "Flags" in output:
        _check_flags(output)
    if _find(output) is not None:
        return reply
    job = _store(properties["JobBucket"], properties["Job"])
    build_id = _start(properties["Project"], job, event["RequestId"])
    return {**reply, "BuildId": build_id, "GiveUpAt": time.time() + WAIT_SECONDS}


def is_complete(event: Event, context: object = None) -> Event:
    """Reports whether the output exists yet, and raises if the build has failed.

    The framework adds what `on_event` returned to the event.
    """
    if event["RequestType"] == "Delete":
        return {"IsComplete": True}
    build = None
    if "BuildId" in event:
        codebuild = boto3.client("codebuild")
        build = codebuild.batch_get_builds(ids=[event["BuildId"]])["builds"][0]
        if build["buildStatus"] == "IN_PROGRESS":
            if time.time() < event["GiveUpAt"]:
                return {"IsComplete": False}
            codebuild.stop_build(id=build["id"])
            raise _failure(build, f"it was still running after {WAIT_SECONDS // 60} minutes")
    # Go by the output and not the status, since a build fails if another pushed the same tag first.
    attributes = _find(event["ResourceProperties"]["Output"])
    if attributes is not None:
        return {"IsComplete": True, "Data": attributes}
    if build is None:
        raise RuntimeError("The build's output was deleted during the deploy. Deploy again.")
    raise _failure(build, _cause(build))


def _check_flags(output: Event) -> None:
    """Raises if the image's llama-server lacks one of the flags.

    An unknown flag makes llama-server exit, which SageMaker notices only after twenty minutes.
    """
    record = boto3.client("s3").get_object(Bucket=output["Bucket"], Key=output["Provenance"])
    known = json.load(record["Body"])["flags"]
    for flag in output["Flags"]:
        if flag not in known:
            nearest = get_close_matches(flag, known, n=1)
            fix = f"did you mean {nearest[0]}?" if nearest else "remove it from chat.flags"
            raise RuntimeError(f"The pinned image's llama-server has no flag --{flag}; {fix}")


def _store(bucket: str, job: str) -> str:
    """Stores the job in S3 and returns its address.

    A job with many decisions is too long for a build's environment variables.
    """
    key = f"jobs/{hashlib.sha256(job.encode()).hexdigest()}.json"
    boto3.client("s3").put_object(Bucket=bucket, Key=key, Body=job.encode())
    return f"s3://{bucket}/{key}"


def _start(project: str, job: str, request_id: str) -> str:
    codebuild = boto3.client("codebuild")
    for pause in (0, *START_RETRY_SECONDS):
        time.sleep(pause)
        try:
            started = codebuild.start_build(
                projectName=project,
                environmentVariablesOverride=[{"name": "LOGITGATE_JOB", "value": job}],
                idempotencyToken=request_id,
            )
        except codebuild.exceptions.AccountLimitExceededException as error:
            refusal = error
        else:
            return str(started["build"]["id"])
    raise RuntimeError(
        f"CodeBuild will not start a build ({refusal}). Wait for other builds to end, or raise its "
        "quota of concurrently running builds for Linux/Small (ARM/Small for Graviton)."
    )


def _find(output: Event) -> dict[str, str] | None:
    """Returns the output's attributes, or None if it does not exist."""
    if "Keys" in output:
        return {} if all(_has_object(output["Bucket"], key) for key in output["Keys"]) else None
    tags = filter(None, [output.get("OtherTag"), output["Tag"]])
    digest = next(filter(None, (_digest(output["Repository"], tag) for tag in tags)), None)
    return {"Digest": digest} if digest else None


def _has_object(bucket: str, key: str) -> bool:
    try:
        boto3.client("s3").head_object(Bucket=bucket, Key=key)
    except ClientError as error:
        if error.response["Error"]["Code"] != "404":
            raise
        return False
    return True


def _digest(repository: str, tag: str) -> str | None:
    ecr = boto3.client("ecr")
    try:
        found = ecr.describe_images(repositoryName=repository, imageIds=[{"imageTag": tag}])
    except ecr.exceptions.ImageNotFoundException:
        return None
    image = found["imageDetails"][0]
    if (media_type := image.get("imageManifestMediaType")) != DOCKER_V2:
        raise RuntimeError(
            f"{repository}:{tag} has the manifest type {media_type}, and SageMaker takes only "
            "Docker v2. Delete that image and deploy again."
        )
    return str(image["imageDigest"])


def _cause(build: Event) -> str:
    """Returns why a build failed: the job's own error from the log, or else CodeBuild's."""
    if build["buildStatus"] == "SUCCEEDED":
        return "it ended without its output"
    for line in reversed(_log_tail(build.get("logs", {}))):
        if line.startswith(ERROR_PREFIX):
            return line.removeprefix(ERROR_PREFIX).strip()
    contexts = [
        context for phase in build.get("phases", []) for context in phase.get("contexts", [])
    ]
    return (
        "; ".join(filter(None, (item.get("message") for item in contexts))) or build["buildStatus"]
    )


def _log_tail(logs: Event) -> list[str]:
    if not (logs.get("groupName") and logs.get("streamName")):
        return []
    time.sleep(LOG_DELAY_SECONDS)  # The last lines reach CloudWatch after the build has ended.
    try:
        page = boto3.client("logs").get_log_events(
            logGroupName=logs["groupName"], logStreamName=logs["streamName"], limit=100
        )
    except ClientError:
        return []
    return [event["message"] for event in page["events"]]


def _failure(build: Event, cause: str) -> RuntimeError:
    # CloudFormation takes 4 KB in all, and the framework adds a stack trace.
    log = build.get("logs", {}).get("deepLink", "none was written")
    return RuntimeError(f"Build {build['id']} failed: {cause[:800]}. Log: {log}")
