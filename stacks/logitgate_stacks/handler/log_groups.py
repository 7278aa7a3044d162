"""The custom resource that gives endpoints' log groups a retention, and removes them at the end.

SageMaker makes a group that never expires, and may make it again after a delete, so a
CloudFormation LogGroup could collide with it. Properties: `Names`, `Days`, `Retain`, `Key`.
"""

from contextlib import suppress
from typing import Any

import boto3


def on_event(event: dict[str, Any], context: object = None) -> dict[str, Any]:
    # An update leaves a removed endpoint's group to expire, as that endpoint is still running.
    logs, properties = boto3.client("logs"), event["ResourceProperties"]
    for name in properties["Names"]:
        if event["RequestType"] != "Delete":
            with suppress(logs.exceptions.ResourceAlreadyExistsException):
                logs.create_log_group(logGroupName=name)
            logs.put_retention_policy(logGroupName=name, retentionInDays=int(properties["Days"]))
            if "Key" in properties:
                logs.associate_kms_key(logGroupName=name, kmsKeyId=properties["Key"])
        elif properties["Retain"] != "true":
            with suppress(logs.exceptions.ResourceNotFoundException):
                logs.delete_log_group(logGroupName=name)
    return {}
