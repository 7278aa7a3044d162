"""The custom resource that gives endpoints' log groups a retention, and removes them at the end.

SageMaker makes a group that never expires, and may make it again after a delete, so a
CloudFormation LogGroup could collide with it. Properties: `Names`, `Days`, `Retain`, `Key`.

Only a custom resource sees a stack's earlier settings, so this one also fails an update in which
`Retain` goes from "true" to "unset". That would leave the whole storage to be deleted unasked.
"""

from contextlib import suppress
from typing import Any

import boto3


def on_event(event: dict[str, Any], context: object = None) -> dict[str, Any]:
    if _ends_retention_unasked(event):
        raise RuntimeError(
            "This would let cdk destroy delete the history, models and images, which are retained "
            "now. Write retain: true in the environment's file to keep them, or retain: false."
        )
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


def _ends_retention_unasked(event: dict[str, Any]) -> bool:
    before = event.get("OldResourceProperties", {}).get("Retain")
    if (before, event["ResourceProperties"]["Retain"]) != ("true", "unset"):
        return False
    # The rollback of a failed update that began the retention sends the same event.
    [stack] = boto3.client("cloudformation").describe_stacks(StackName=event["StackId"])["Stacks"]
    return "ROLLBACK" not in stack["StackStatus"]
