"""The names of what an environment deploys. They never change, so anything may rely on them."""

VARIANT = "AllTraffic"
"""Every endpoint's one variant."""
METRIC_NAMESPACE = "logitgate"
"""Of the metrics that filters make from an endpoint's log: `logitgate/ENDPOINT_NAME`."""
RELEASE_TAG = "logitgate:release"
"""On an endpoint's SageMaker model."""
GATE_OVERRIDE, GATE_REASON = "GateOverride", "GateReason"
"""The parameters of an endpoints stack whose gate is shut."""


def stack_name(environment: str, part: str) -> str:
    return f"logitgate-{environment}-{part}"


def endpoint_name(environment: str, endpoint: str) -> str:
    return f"logitgate-{environment}-{endpoint}"


def bucket_name(environment: str, account: str, region: str) -> str:
    return f"logitgate-{environment}-{account}-{region}"


def repository_name(environment: str, hardware: str) -> str:
    return f"logitgate/{environment}/{hardware}"


def endpoint_log_group(endpoint_name: str) -> str:
    """SageMaker's choice."""
    return f"/aws/sagemaker/Endpoints/{endpoint_name}"


def copy_role(environment: str, region: str) -> str:
    """Upstream trusts it by this name, before it exists."""
    return f"logitgate-{environment}-copy-{region}"


def pipeline_role(environment: str) -> str:
    return f"logitgate-{environment}-pipeline"


def alarm_topic(environment: str) -> str:
    return f"logitgate-{environment}-alarms"


def parameter_name(environment: str, endpoint: str, key: str) -> str:
    """In Parameter Store."""
    return f"/logitgate/{environment}/{endpoint}/{key}"


def candidate(run_id: str) -> str:
    """Of both the stack and the endpoint that certify one instance type."""
    return f"candidate-{run_id}"
