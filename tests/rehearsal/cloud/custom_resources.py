"""Runs a custom resource's handlers from their uploaded code, each in its own role."""

import builtins
import json
import sys
import time
import uuid
from functools import partial
from types import SimpleNamespace

from tests.rehearsal.cloud.calls import RefusalError
from tests.rehearsal.cloud.codebuild import unzip

_LONGEST_POLL_SECONDS = 15


def send(stack, resource, request_type, old=None):
    """Does what the CDK's provider framework does, and yields for as long as the handlers slept."""
    cloud, place, given = stack.cloud, stack.place, resource.properties
    if resource.kind == "Custom::S3AutoDeleteObjects":
        if request_type == "Delete":
            _auto_delete(cloud.client("s3", place), given["BucketName"])
        return
    if request_type == "Update" and old.properties["ServiceToken"] != given["ServiceToken"]:
        raise RefusalError("Failed", "Modifying service token is not allowed.")
    variables = cloud.functions[given["ServiceToken"]]["Environment"]["Variables"]
    keys = [f"USER_{step}_FUNCTION_ARN" for step in ("ON_EVENT", "IS_COMPLETE")]
    on_event, *polls = (
        _Function(cloud, place, cloud.functions[variables[key]]) for key in keys if key in variables
    )
    event = {
        "RequestType": request_type,
        "RequestId": str(uuid.uuid4()),
        "StackId": stack.id,
        "ResourceProperties": as_text(given),
    }
    if request_type == "Update":
        event["OldResourceProperties"] = as_text(old.properties)
    event |= on_event(event)
    while polls and not (event := event | polls[0](event))["IsComplete"]:
        time.sleep(0.5)  # A build takes real time, during which the clock stands still.
    # A new id means a replacement. CloudFormation deletes the old resource, though later than this.
    before = resource.attributes.get("PhysicalResourceId")
    if request_type == "Update" and event.get("PhysicalResourceId", before) != before:
        gone = {"RequestType": "Delete", "ResourceProperties": event["OldResourceProperties"]}
        on_event(event | gone | {"PhysicalResourceId": before})
    resource.attributes["PhysicalResourceId"] = event.get("PhysicalResourceId", before)
    resource.attributes |= event.get("Data") or {}
    yield from cloud.clock.pause(1 + on_event.slept)


def _auto_delete(s3, bucket):
    """Does what the CDK's own handler does, which is for Node: it empties a tagged bucket."""
    tags = s3.get_bucket_tagging(Bucket=bucket)["TagSet"]
    if {"Key": "aws-cdk:auto-delete-objects", "Value": "true"} in tags:
        for item in s3.list_objects_v2(Bucket=bucket).get("Contents", []):
            s3.delete_object(Bucket=bucket, Key=item["Key"])


class _Function:
    """A Lambda function, which can import the standard library and boto3 and nothing else."""

    def __init__(self, cloud, place, settings):
        self._clock, self._settings = cloud.clock, settings
        self.slept = self._polled = 0
        bucket, key = settings["Code"]["S3Bucket"], settings["Code"]["S3Key"]
        if not (folder := cloud.folder / "functions" / key).exists():
            unzip(cloud, place, bucket, key, folder)
        module, function = settings["Handler"].split(".")
        self._modules = {
            "boto3": SimpleNamespace(
                client=partial(cloud.client, place=place, role=settings["Role"])
            ),
            "time": SimpleNamespace(time=time.time, sleep=self._sleep),
        }
        names = {"__name__": module, "__builtins__": vars(builtins) | {"__import__": self._import}}
        path = folder / f"{module}.py"
        exec(compile(path.read_bytes(), path, "exec"), names)
        self._handler = names[function]

    def __call__(self, event):
        self.slept = self._polled = 0
        try:
            return json.loads(json.dumps(self._handler(json.loads(json.dumps(event)), None)))
        except Exception as error:
            raise RefusalError("Failed", f"{type(error).__name__}: {error}") from None

    def _sleep(self, seconds):
        """A short sleep is between two polls, so time passes at once. The stack stands still."""
        if seconds <= _LONGEST_POLL_SECONDS:
            self._polled += seconds
            self._clock.sleep(seconds)
        else:
            self.slept += seconds
        if self.slept + self._polled >= self._settings["Timeout"]:
            raise TimeoutError("Task timed out")

    def _import(self, name, *arguments):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "boto3", "botocore"}:
            raise ModuleNotFoundError(name)
        return self._modules.get(name) or __import__(name, *arguments)


def as_text(value):
    """CloudFormation hands every number and boolean over as a string."""
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_text, value))
    return value if isinstance(value, str) else json.dumps(value)
