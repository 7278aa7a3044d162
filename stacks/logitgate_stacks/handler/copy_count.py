"""The custom resource that reads how many copies an inference component has, before its update.

Its properties are `Name`, `Most` and `Model`. The last only makes it run for each new model.
"""

import time
from typing import Any

import boto3
from botocore.exceptions import ClientError

POLL_SECONDS, POLLS = 10, 26
"""The function is given five minutes."""


def on_event(event: dict[str, Any], context: object = None) -> dict[str, Any]:
    if event["RequestType"] == "Delete":
        return {}
    properties = event["ResourceProperties"]
    # SageMaker creates no component without a copy, and an update without one tries nothing.
    count = max(1, _desired_at_rest(properties["Name"]))
    return {"Data": {"Copies": min(count, int(properties["Most"]))}}


def _desired_at_rest(name: str) -> int:
    """Waits for a component that is falling asleep, as SageMaker would refuse to update it."""
    sagemaker = boto3.client("sagemaker")
    for _ in range(POLLS):
        try:
            found = sagemaker.describe_inference_component(InferenceComponentName=name)
        except ClientError as error:
            if error.response["Error"]["Code"] != "ValidationException":
                raise
            return 0  # It has not been created yet.
        if found["InferenceComponentStatus"] != "Updating":
            break
        time.sleep(POLL_SECONDS)
    return int(found.get("RuntimeConfig", {}).get("DesiredCopyCount", 0))
