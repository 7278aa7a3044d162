"""An endpoint's CloudWatch metrics: SageMaker's own, and those made from the adapter's log."""

from typing import Any

from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_logs as logs
from constructs import Construct

from logitgate.aws import names

LOW_MARGIN = 0.1
"""A margin is low if the two best options' probabilities differ by less than this."""

_DECISION = '$.event = "decision"'
_NAMED = '$.action = "*"'
# Each metric's pattern, and the field that is its dimension.
_FILTERS = {
    "Decisions": (_DECISION, None),
    "Failures": ('$.event = "failure" && $.code = "*"', "code"),
}
_NAMED_FILTERS = {
    "Actions": (f"{_DECISION} && {_NAMED}", "action"),
    "LowMargins": (f"{_DECISION} && $.margin < {LOW_MARGIN}", None),
    "UnknownOptions": (f'{_DECISION} && $.reason = "unknown_option"', None),
}


def service_metric(
    endpoint_name: str, name: str, dimensions: dict[str, str] | None = None, **options: Any
) -> cloudwatch.Metric:
    """Returns one of SageMaker's metrics for an endpoint.

    Pass the literal name. An attribute of the endpoint would make it and its alarms a cycle.
    """
    host = name.endswith("Utilization")
    return cloudwatch.Metric(
        namespace="/aws/sagemaker/Endpoints" if host else "AWS/SageMaker",
        metric_name=name,
        dimensions_map={"EndpointName": endpoint_name, "VariantName": names.VARIANT}
        | (dimensions or {}),
        **{"statistic": "Average" if host else "Sum", **options},
    )


def log_metric(
    endpoint_name: str, name: str, dimensions: dict[str, str] | None = None, **options: Any
) -> cloudwatch.Metric:
    """Returns one of the metrics that `LogMetrics` makes from the adapter's log."""
    return cloudwatch.Metric(
        namespace=_namespace(endpoint_name),
        metric_name=name,
        dimensions_map=dimensions,
        **{"statistic": "Sum", **options},
    )


class LogMetrics(Construct):
    """Filters that turn the adapter's log into metrics, so the container needs no network.

    The log group must already exist.
    """

    def __init__(self, scope: Construct, id: str, *, endpoint_name: str, named: bool) -> None:
        super().__init__(scope, id)
        kind = logs.CfnMetricFilter
        for name, (pattern, field) in (_FILTERS | (_NAMED_FILTERS if named else {})).items():
            metric = kind.MetricTransformationProperty(
                metric_namespace=_namespace(endpoint_name),
                metric_name=name,
                metric_value="1",
                dimensions=[kind.DimensionProperty(key=field, value=f"$.{field}")]
                if field
                else None,
            )
            kind(
                self,
                name,
                log_group_name=names.endpoint_log_group(endpoint_name),
                filter_pattern=f"{{ {pattern} }}",
                metric_transformations=[metric],
            )


def _namespace(endpoint_name: str) -> str:
    return f"{names.METRIC_NAMESPACE}/{endpoint_name}"
