"""Waits for a request's log line and metrics to appear in CloudWatch."""

import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from logitgate.aws import names
from logitgate.aws.account import Aws, Json
from logitgate.operations.findings import CheckResult, failed, ok, unknown
from logitgate_adapter.contract.telemetry import Variant

OVERDUE_SECONDS = 300
"""After this long, a missing trace is a failure. After a shorter wait, it proves nothing."""
POLL_SECONDS = 10
LEAST_GPU_MEMORY_PERCENT = 1
_CLOCK_SKEW = timedelta(minutes=1)
_SHADOWS_MARK = f'"variant": "{Variant.SHADOW}"'


class Traces:
    """The checks that one request has left its traces in CloudWatch. They share one deadline."""

    def __init__(
        self,
        aws: Aws,
        endpoint: str,
        sent: datetime,
        wait_seconds: float,
        *,
        component: bool = False,
    ) -> None:
        self._aws, self._endpoint, self._wait_seconds = aws, endpoint, wait_seconds
        self._since = sent.replace(second=0, microsecond=0) - _CLOCK_SKEW
        self._deadline = time.monotonic() + wait_seconds
        self._component = component
        self._variant = names.metric_dimensions(endpoint, component=component)

    def log_line(self, row_id: str | None) -> Iterator[CheckResult]:
        """Waits for production's line of this row or, without an id, for any since the request."""
        group = names.endpoint_log_group(self._endpoint, component=self._component)
        query = {"logGroupName": group, "startTime": int(self._since.timestamp() * 1000)}
        if row_id:
            query["filterPattern"] = f'"{row_id}"'

        def found() -> bool:
            # A page may be empty and still have a next one.
            page = self._aws.find("logs", "filter_log_events", **query) or {}
            while not _has_own_line(page) and (token := page.get("nextToken")):
                page = self._aws.call("logs", "filter_log_events", **query, nextToken=token)
            return _has_own_line(page)

        what = f"{'the decision' if row_id else 'a new line'} in {group}"
        yield self._await(what, found, "check that the endpoint's role may write its log")

    def metrics(self, *, decisions: bool) -> Iterator[CheckResult]:
        yield self._await(
            "Invocations in AWS/SageMaker",
            lambda: self._peak("AWS/SageMaker", "Invocations", "Sum", self._variant) > 0,
            "check CloudWatch's health in this region",
        )
        if self._component:
            memory = (names.usage_namespace(component=True), "MemoryUtilizationNormalized")
            yield self._await(
                "the copy's use of memory",
                lambda: self._peak(*memory, "Maximum", self._variant) > 0,
                "report this, since the endpoint cannot fall asleep without that metric",
            )
        if decisions:
            namespace = f"{names.METRIC_NAMESPACE}/{self._endpoint}"
            yield self._await(
                f"Decisions in {namespace}",
                lambda: self._peak(namespace, "Decisions", "Sum", {}) > 0,
                "check the metric filters of the endpoint's log group",
            )

    def gpu_memory(self) -> Iterator[CheckResult]:
        name = "GPUMemoryUtilization" + "Normalized" * self._component
        metric = (names.usage_namespace(component=self._component), name, "Maximum", self._variant)
        yield self._await(
            "the GPU's memory in use",
            lambda: self._peak(*metric) >= LEAST_GPU_MEMORY_PERCENT,
            "read the start of the endpoint's log, since the model may be on the CPU",
        )

    def _peak(self, namespace: str, name: str, statistic: str, dimensions: dict[str, str]) -> float:
        reply = self._aws.call(
            "cloudwatch",
            "get_metric_statistics",
            Namespace=namespace,
            MetricName=name,
            Dimensions=[{"Name": key, "Value": value} for key, value in dimensions.items()],
            StartTime=self._since,
            EndTime=datetime.now(UTC) + _CLOCK_SKEW,
            Period=60,
            Statistics=[statistic],
        )
        return float(max((point[statistic] for point in reply["Datapoints"]), default=0))

    def _await(self, what: str, arrived: Callable[[], bool], fix: str) -> CheckResult:
        while not arrived():
            if (left := self._deadline - time.monotonic()) <= 0:
                cause = f"CloudWatch did not show {what} within {self._wait_seconds:g} s"
                if self._wait_seconds < OVERDUE_SECONDS:
                    return unknown(cause, f"pass --wait {OVERDUE_SECONDS}")
                return failed(cause, fix)
            time.sleep(min(POLL_SECONDS, left))
        return ok(f"CloudWatch shows {what}")


def _has_own_line(page: Json) -> bool:
    return any(_SHADOWS_MARK not in event["message"] for event in page.get("events", []))
