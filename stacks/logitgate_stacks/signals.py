"""An endpoint's CloudWatch metrics, which of them are watched, and when each is a problem."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aws_cdk import Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_logs as logs
from constructs import Construct

from logitgate.aws import names
from logitgate.manifest import Alarms
from logitgate.manifest.scaling import IDLE_MINUTES
from logitgate_adapter.contract.decisions import Action
from logitgate_adapter.contract.errors import Code
from logitgate_adapter.contract.telemetry import Variant

LOW_MARGIN = 0.1
"""A margin is low if the two best options' probabilities differ by less than this."""

_DECISION = '$.event = "decision"'
_NAMED = f'{_DECISION} && $.action = "*"'
_PRODUCTION = f'($.variant NOT EXISTS || $.variant = "{Variant.PRODUCTION}")'
"""A fleet that an earlier logitgate deployed names no variant, and serves during the upgrade."""
_NOT_ADVISORY = "$.advisory NOT EXISTS"
"""An advisory decision is never automated, so it would spoil an endpoint's shares for the rest."""
# Each metric's pattern, and the fields that are its dimensions.
_FILTERS: dict[str, tuple[str, list[str]]] = {
    "Decisions": (_DECISION, []),
    "Failures": ('$.event = "failure" && $.code = "*"', ["code"]),
}
_NAMED_FILTERS: dict[str, tuple[str, list[str]]] = {
    "Actions": (f"{_NAMED} && {_NOT_ADVISORY}", ["action"]),
    "LowMargins": (f"{_DECISION} && $.margin < {LOW_MARGIN} && {_NOT_ADVISORY}", []),
    "UnknownOptions": (f'{_DECISION} && $.reason = "unknown_option"', []),
}

DECISION_LATENCY_MS = 30_000
"""Half of what SageMaker allows a request."""
LEAST_DECISIONS = 20
"""An hour with fewer decisions than this is too small a sample for the alarms on shares."""
IDLE_PERIODS = IDLE_MINUTES // 5

_COUNTS = {
    "requests": "Invocations",
    "failed": "InvocationModelErrors",
    "e4xx": "Invocation4XXErrors",
    "e5xx": "Invocation5XXErrors",
}
_CODES = {"shed": Code.OVERLOADED, "late": Code.DEADLINE_EXCEEDED}


def service_metric(
    endpoint_name: str,
    name: str,
    dimensions: dict[str, str] | None = None,
    *,
    component: bool = False,
    **options: Any,
) -> cloudwatch.Metric:
    """Returns one of SageMaker's metrics for an endpoint, or for its inference `component`.

    Pass the literal name. An attribute of the endpoint would make it and its alarms a cycle.
    """
    host = name.endswith("Utilization")
    return cloudwatch.Metric(
        namespace=names.usage_namespace(component=component) if host else "AWS/SageMaker",
        metric_name=f"{name}Normalized" if host and component else name,
        dimensions_map=names.metric_dimensions(endpoint_name, component=component)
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


def decision_metric(environment: str, decision: str, counted_as: str) -> cloudwatch.Metric:
    """Returns the count of a decision's answers with one action, over all of its endpoints.

    A decision that is not certified has all its answers counted as "uncertified", and a review that
    the traffic guard causes is counted as "traffic_shifted".
    """
    return log_metric(
        environment, names.ANSWERS_METRIC, {"name": decision, "counted_as": counted_as}
    )


class LogMetrics(Construct):
    """Filters that turn the adapter's log into metrics, so the container needs no network.

    They leave out the lines of a shadow. The log group must already exist.
    """

    def __init__(
        self, scope: Construct, id: str, *, endpoint_name: str, named: bool, component: bool = False
    ) -> None:
        super().__init__(scope, id)
        self._group = names.endpoint_log_group(endpoint_name, component=component)
        for name, (pattern, fields) in (_FILTERS | (_NAMED_FILTERS if named else {})).items():
            self._filter(_namespace(endpoint_name), name, pattern, fields)

    def count_each_decision(self, environment: str) -> None:
        """Adds this endpoint's answers to the metrics that `decision_metric` returns."""
        pattern = f'{_DECISION} && $.name = "*" && $.counted_as = "*"'
        self._filter(_namespace(environment), names.ANSWERS_METRIC, pattern, ["name", "counted_as"])

    def _filter(self, namespace: str, name: str, pattern: str, fields: Sequence[str]) -> None:
        kind = logs.CfnMetricFilter
        metric = kind.MetricTransformationProperty(
            metric_namespace=namespace,
            metric_name=name,
            metric_value="1",
            dimensions=[kind.DimensionProperty(key=it, value=f"$.{it}") for it in fields] or None,
        )
        kind(
            self,
            name,
            log_group_name=self._group,
            filter_pattern=f"{{ {pattern} && {_PRODUCTION} }}",
            metric_transformations=[metric],
        )


def _namespace(owner: str) -> str:
    return f"{names.METRIC_NAMESPACE}/{owner}"


@dataclass(frozen=True)
class Signal:
    """A metric with the limit past which it raises an alarm."""

    name: str
    metric: cloudwatch.MathExpression | cloudwatch.Metric
    limit: float
    meaning: str
    """The alarm's description, which says what has happened and what to do."""
    below: bool = False
    unbroken: bool = False
    """Whether every period must be past the limit."""

    def alarm(self, scope: Construct, name: str, *, periods: int = 3) -> cloudwatch.Alarm:
        """Creates an alarm that trips when two of the `periods` are past the limit.

        If `periods` is 1, one is enough. Such a signal must not use FILL, which would put a zero
        in the newest period whenever data is late, and so pin the alarm. Missing data never trips
        an alarm.
        """
        operator = cloudwatch.ComparisonOperator
        return cloudwatch.Alarm(
            scope,
            self.name,
            alarm_name=name,
            alarm_description=self.meaning,
            metric=self.metric,
            threshold=self.limit,
            comparison_operator=operator.LESS_THAN_THRESHOLD
            if self.below
            else operator.GREATER_THAN_THRESHOLD,
            evaluation_periods=periods,
            datapoints_to_alarm=periods if self.unbroken else min(2, periods),
            treat_missing_data=cloudwatch.TreatMissingData.NOT_BREACHING,
        )

    def notify(
        self, scope: Construct, name: str, topic_arn: str, *, periods: int
    ) -> cloudwatch.CfnAlarm:
        """Creates the alarm, and has it notify a topic or set off a scaling policy."""
        resource = self.alarm(scope, name, periods=periods).node.default_child
        assert isinstance(resource, cloudwatch.CfnAlarm)
        resource.alarm_actions = [topic_arn]
        return resource


def rollback_signals(endpoint: str, config: str, limits: Alarms) -> Iterator[Signal]:
    """Yields the signals that roll an update back. Bad input is no error, but a full queue is.

    They watch only the new fleet, or the old fleet's errors would abort the update that fixes them.
    """
    fleet = {"EndpointConfigName": config}
    counts = {key: service_metric(endpoint, name, fleet) for key, name in _COUNTS.items()}
    formula = "100 * MAX([FILL(e5xx, 0), FILL(failed, 0) - FILL(e4xx, 0)]) / requests"
    errors = formula_metric("errors", formula, counts, minutes=1)
    yield Signal("rollback-errors", errors, limits.error_percent, "The new fleet fails requests.")
    if limits.latency_ms:
        latency = _latency(endpoint, fleet, minutes=1)
        yield Signal("rollback-latency", latency, limits.latency_ms, "The new fleet is too slow.")


def failure_signals(
    endpoint: str, limits: Alarms, *, adapter: bool, component: bool = False
) -> Iterator[Signal]:
    """Yields a signal for each kind of failure, as a percentage of requests.

    Only the adapter's log can tell overloaded and late requests from other server errors.
    """
    counts = {
        key: service_metric(endpoint, name, component=component) for key, name in _COUNTS.items()
    }
    codes = _CODES if adapter else {}
    counts |= {
        key: log_metric(endpoint, "Failures", {"code": it.value}) for key, it in codes.items()
    }

    def share(name: str, plus: Sequence[str], minus: Sequence[str], meaning: str) -> Signal:
        terms = [[f"FILL({key}, 0)" for key in keys if key in counts] for keys in (plus, minus)]
        formula = f"100 * ({' - '.join([' + '.join(terms[0]), *terms[1]])}) / requests"
        used = {key: counts[key] for key in ("requests", *plus, *minus) if key in counts}
        return Signal(name, formula_metric(name, formula, used), limits.error_percent, meaning)

    yield share("errors", ["e5xx"], ["shed", "late"], "The server fails requests. Read its log.")
    late = "Requests get no answer in time. Shorten them, or use a faster instance type."
    yield share("timeouts", ["failed", "late"], ["e4xx", "e5xx"], late)
    yield share("malformed", ["e4xx"], [], "A caller sends requests that the server refuses.")
    if adapter:
        yield share("overload", ["shed"], [], "Requests are shed. Raise scaling.min or max.")


def latency_signal(endpoint: str, limit_ms: int, *, component: bool = False) -> Signal:
    meaning = "Answers are slow. Add instances, or use a faster type."
    return Signal("latency", _latency(endpoint, component=component), limit_ms, meaning)


def wake_signal(endpoint: str) -> Signal:
    refused = service_metric(
        endpoint, "NoCapacityInvocationFailures", component=True, period=Duration.minutes(1)
    )
    return Signal("wake", refused, 0, "A request found the endpoint asleep. This wakes it.")


def idle_signal(endpoint: str) -> Signal:
    """Returns the signal that a copy runs and that nobody calls it.

    A component that has never been called reports no requests at all, not even a zero. So its use
    of memory marks the periods that count. The others have no value, and the alarm therefore rests
    while the endpoint sleeps or waits for an instance.
    """
    metrics = {
        key: service_metric(endpoint, name, component=True)
        for key, name in (
            ("memory", "MemoryUtilization"),
            ("served", "Invocations"),
            ("refused", "NoCapacityInvocationFailures"),
        )
    }
    requests = "FILL(served, 0) + FILL(refused, 0)"
    formula = f"IF(FILL(memory, 0) + {requests} > 0, {requests})"
    meaning = "Nobody calls the endpoint. This puts it to sleep, and is not a fault."
    metric = formula_metric("requests while awake", formula, metrics)
    return Signal("idle", metric, 1, meaning, below=True, unbroken=True)


def fallback_signal(endpoint: str, instances: Sequence[str], *, component: bool) -> Signal:
    """Returns the signal that a pool other than the first is serving requests."""
    pools = {
        f"pool{rank}": service_metric(
            endpoint, "Invocations", {"InstanceType": name}, component=component
        )
        for rank, name in enumerate(instances[1:], start=2)
    }
    requests = formula_metric("requests on later pools", f"SUM([{', '.join(pools)}])", pools)
    meaning = f"{instances[0]} had no capacity, so a later type serves. See logitgate status."
    return Signal("pool-fallback", requests, 0, meaning)


def share_signals(endpoint: str, limits: Alarms) -> Iterator[Signal]:
    """Yields the shares of an hour's named decisions that had each action or a low margin."""
    actions = {it.value: log_metric(endpoint, "Actions", {"action": it.value}) for it in Action}
    total = f"SUM([{', '.join(actions)}])"
    drift = "The cases may have drifted from the evidence. Run logitgate audit."
    for name, key, limit in (
        ("automate", "automate", limits.automate_percent),
        ("review", "review", limits.review_percent),
        ("abstain", "abstain", limits.abstain_percent),
        ("low-margin", "close", limits.low_margin_percent),
    ):
        used = actions if key in actions else {**actions, key: log_metric(endpoint, "LowMargins")}
        # CloudWatch's arithmetic counts a missing value as zero.
        formula = f"IF({total} >= {LEAST_DECISIONS}, 100 * {key} / {total})"
        metric = formula_metric(name, formula, used, minutes=60)
        yield Signal(f"{name}-share", metric, limit or 0, drift, below=name == "automate")


def mismatch_signals(endpoint: str) -> Iterator[Signal]:
    """Yields the signals that a caller and the release disagree about a decision or an option."""
    decisions = log_metric(endpoint, "Failures", {"code": Code.UNKNOWN_DECISION.value})
    options = log_metric(endpoint, "UnknownOptions")
    for name, count, meaning in (
        ("unknown-decision", decisions, "A caller names a decision that this release lacks."),
        ("unknown-option", options, "A caller does not know an option. Update the caller."),
    ):
        yield Signal(name, count, 0, meaning)


def _latency(
    endpoint: str, fleet: dict[str, str] | None = None, minutes: int = 5, *, component: bool = False
) -> cloudwatch.MathExpression:
    micros = service_metric(endpoint, "ModelLatency", fleet, component=component, statistic="p95")
    return formula_metric("p95 in ms", "micros / 1000", {"micros": micros}, minutes)


def formula_metric(
    label: str, formula: str, metrics: Mapping[str, cloudwatch.Metric], minutes: int = 5
) -> cloudwatch.MathExpression:
    return cloudwatch.MathExpression(
        label=label, expression=formula, using_metrics=metrics, period=Duration.minutes(minutes)
    )
