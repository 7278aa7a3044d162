"""The names of what an environment deploys. They never change, so anything may rely on them."""

import re

VARIANT = "AllTraffic"
"""The name of the single production variant that every endpoint has."""
SHADOW_VARIANT = "Shadow"
METRIC_NAMESPACE = "logitgate"
"""The metrics made from an endpoint's log are in the namespace `logitgate/ENDPOINT_NAME`."""
ANSWERS_METRIC = "Answers"
RELEASE_TAG = "logitgate:release"
"""The tag on an endpoint's SageMaker model that holds the id of its release."""
FLEET_TAG = "logitgate:fleet"
"""The tag on an endpoint's SageMaker model that holds the id of its fleet's settings."""
TRANSFORM_LOG_GROUP = "/aws/sagemaker/TransformJobs"
"""The log group of every Batch Transform job in an account and region, which SageMaker dictates."""
GATE_OVERRIDE, GATE_REASON = "GateOverride", "GateReason"
"""The names of the parameters that an endpoints stack has while its gate is shut."""


def stack_name(environment: str, part: str) -> str:
    return f"logitgate-{environment}-{part}"


def endpoint_name(environment: str, endpoint: str) -> str:
    return f"logitgate-{environment}-{endpoint}"


def bucket_name(environment: str, account: str, region: str) -> str:
    return f"logitgate-{environment}-{account}-{region}"


def repository_name(environment: str, hardware: str) -> str:
    return f"logitgate/{environment}/{hardware}"


def endpoint_log_group(endpoint_name: str, *, component: bool = False) -> str:
    """Returns the name of an endpoint's log group, which SageMaker dictates.

    An endpoint that scales to zero serves through an inference `component` of the same name.
    """
    return f"{usage_namespace(component=component)}/{endpoint_name}"


def usage_namespace(*, component: bool) -> str:
    """Returns the namespace of SageMaker's metrics on the use of CPU, GPU and memory."""
    return f"/aws/sagemaker/{'InferenceComponents' if component else 'Endpoints'}"


def metric_dimensions(endpoint_name: str, *, component: bool) -> dict[str, str]:
    """Returns the dimensions under which SageMaker reports an endpoint's metrics."""
    if component:
        return {"InferenceComponentName": endpoint_name}
    return {"EndpointName": endpoint_name, "VariantName": VARIANT}


def scalable_resource(endpoint_name: str, *, component: bool) -> str:
    """Returns the id by which Application Auto Scaling knows an endpoint's fleet."""
    if component:
        return f"inference-component/{endpoint_name}"
    return f"endpoint/{endpoint_name}/variant/{VARIANT}"


def copy_role(environment: str, region: str) -> str:
    """Returns the name of the role that copies models and images from upstream.

    The upstream environment trusts the role by this name, even before the role exists.
    """
    return f"logitgate-{environment}-copy-{region}"


def pipeline_role(environment: str) -> str:
    return f"logitgate-{environment}-pipeline"


def build_role(environment: str, job: str) -> str:
    """Returns the name of the role of a CodePipeline build, which the pipeline role trusts."""
    return f"logitgate-{environment}-{job}-build"


def alarm_topic(environment: str) -> str:
    return f"logitgate-{environment}-alarms"


def rollback_alarm(endpoint_name: str, config: str, signal: str = "rollback-errors") -> str:
    """Returns the name of an alarm that makes SageMaker revert the update to this config."""
    return f"{endpoint_name}-{signal}-{config}"


def wake_alarm(endpoint_name: str) -> str:
    return f"{endpoint_name}/wake"


def idle_alarm(endpoint_name: str) -> str:
    return f"{endpoint_name}/idle"


def decision_alarm(environment: str, decision: str, signal: str) -> str:
    """Returns the name of a decision's alarm. The slashes set it apart from an endpoint's."""
    return f"logitgate-{environment}/{decision}/{signal}"


def decisions_dashboard(environment: str, region: str) -> str:
    return f"logitgate-{environment}-{region}_decisions"


def parameter_name(environment: str, endpoint: str, key: str) -> str:
    """Returns the name of one of an endpoint's values in SSM Parameter Store."""
    return f"/logitgate/{environment}/{endpoint}/{key}"


def batch_job_stem(endpoint_name: str) -> str:
    """Returns how the name of each of an endpoint's Batch Transform jobs begins."""
    return endpoint_name[:40].rstrip("-")


def is_batch_job(name: str, endpoint_name: str) -> bool:
    """Says whether a name is that stem, followed by a date, a time and four random characters."""
    stem = re.escape(batch_job_stem(endpoint_name))
    return bool(re.fullmatch(rf"{stem}-\d{{8}}-\d{{6}}-[0-9a-f]{{4}}", name))


def candidate(run_id: str) -> str:
    """Returns the last part of a candidate's name, which its stack and its endpoint share."""
    return f"candidate-{run_id}"
