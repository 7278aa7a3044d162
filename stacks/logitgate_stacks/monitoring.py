"""An environment's alarms and dashboards, for each endpoint and each decision, and their topic."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from aws_cdk import CfnResource, Duration, NestedStack, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sns as sns
from constructs import Construct

from logitgate.aws import names
from logitgate.aws.instances import Hardware
from logitgate.manifest import Hosting
from logitgate.releases.monitoring import WatchedDecision
from logitgate_adapter.contract.decisions import Action, Reason
from logitgate_adapter.decider import UNCERTIFIED
from logitgate_stacks import signals
from logitgate_stacks.chains import ALARM_CHAINS, Chains
from logitgate_stacks.endpoint import DecisionEndpoint, HostedEndpoint
from logitgate_stacks.signals import (
    LEAST_DECISIONS,
    LogMetrics,
    Signal,
    decision_metric,
    formula_metric,
)

TOLERANCE = 0.1
"""How far a share may lie above the predicted one, which is itself only an estimate."""
STANDARD_ERRORS = 3
"""How much of an hour's share is put down to chance. With fewer, 200 decisions would ring daily."""
SHIFTED_PERCENT = 2
"""The traffic guard's alarm ignores the few answers that it holds back by chance."""


class DecisionWatch(NestedStack):
    """Watches decisions across all the endpoints of an environment.

    It is a nested stack, so a rollback restores it together with the releases whose evidence set
    its limits. The alarms are nested once more, in two stacks, as 400 nearly fill a template.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        environment: str,
        decisions: Iterable[WatchedDecision],
        topic_arn: str,
    ) -> None:
        description = f"logitgate {environment}: the decisions' alarms and dashboard"
        super().__init__(scope, id, description=description, suppress_template_indentation=True)
        self._environment, self._topic_arn = environment, topic_arn
        self._chains = defaultdict[NestedStack, Chains](lambda: Chains(ALARM_CHAINS))
        cloudwatch.Dashboard(
            self,
            "Dashboard",
            dashboard_name=names.decisions_dashboard(environment, self.region),
            start="-P1D",
            widgets=[[self._watch(decision) for decision in decisions]],
        )

    @cached_property
    def _alarms(self) -> NestedStack:
        return NestedStack(self, "Alarms", suppress_template_indentation=True)

    @cached_property
    def _guard_alarms(self) -> NestedStack:
        stack = NestedStack(self, "GuardAlarms", suppress_template_indentation=True)
        stack.add_stack_dependency(self._alarms)  # CloudWatch would throttle the two together.
        return stack

    def _notify(self, stack: NestedStack, id: str, decision: str, signal: Signal) -> None:
        name = names.decision_alarm(self._environment, decision, signal.name)
        resource = signal.notify(Construct(stack, id), name, self._topic_arn, periods=1)
        # The stack's own tags reach its alarms, and 400 copies would not fit in the template.
        resource.add_property_deletion_override("Tags")
        self._chains[stack].add(resource)

    def _watch(self, decision: WatchedDecision) -> cloudwatch.GraphWidget:
        name, expected = decision.name, decision.expected()
        if not decision.actions:
            answers = decision_metric(self._environment, name, UNCERTIFIED)
            hourly = answers.with_(label="answers, none automated", period=Duration.hours(1))
            return cloudwatch.GraphWidget(title=name, left=[hourly], width=8)
        counts = {
            it.value: decision_metric(self._environment, name, it.value) for it in decision.actions
        }
        for action, share in expected.items():
            signal = share_signal(name, action, share, counts)
            self._notify(self._alarms, f"{name}-{action}", name, signal)
        if decision.guarded:
            shifted = decision_metric(self._environment, name, Reason.TRAFFIC_SHIFTED.value)
            signal = guard_signal(name, shifted, counts[Action.AUTOMATE])
            self._notify(self._guard_alarms, name, name, signal)
            counts[Reason.TRAFFIC_SHIFTED.value] = shifted
        return cloudwatch.GraphWidget(
            title=name,
            left=[_percentage(action, counts) for action in counts],
            left_y_axis=cloudwatch.YAxisProps(min=0, max=100, show_units=False),
            left_annotations=[
                cloudwatch.HorizontalAnnotation(
                    value=round(100 * share, 1), label=f"{action} in the evidence"
                )
                for action, share in expected.items()
            ],
            right=[formula_metric("answers", _total(counts), counts, minutes=60)],
            width=8,
        )


def share_signal(
    name: str, action: Action, predicted: float, counts: Mapping[str, cloudwatch.Metric]
) -> Signal:
    """Returns the signal that an hour's share of one action is clearly above the predicted one.

    The limit stays below 100% however high the prediction is. The share is first lowered by what
    chance explains, which is the more the fewer answers the hour has.
    """
    limit = predicted + min(TOLERANCE, (1 - predicted) / 2)
    chance = 100 * STANDARD_ERRORS * math.sqrt(limit * (1 - limit))
    total = _total(counts)
    share = f"100 * {action} / {total} - {chance:.1f} / {total} ^ 0.5"
    formula = f"IF({total} >= {LEAST_DECISIONS}, {share})"
    meaning = (
        f"More answers of {name} have the action {action} than the {predicted:.0%} that its "
        "evidence predicts. Run logitgate audit."
    )
    metric = formula_metric(action, formula, counts, minutes=60)
    return Signal(f"{action}-share", metric, round(100 * limit, 1), meaning)


def guard_signal(name: str, shifted: cloudwatch.Metric, automated: cloudwatch.Metric) -> Signal:
    """Returns the signal that the guard holds back answers that the certificate would automate."""
    counts = {"shifted": shifted, "automate": automated}
    metric = formula_metric("held back", f"100 * shifted / {_total(counts)}", counts, minutes=60)
    meaning = (
        f"The traffic guard of {name} has tightened its threshold, as the traffic is unlike its "
        "cases. Run logitgate sample, and then logitgate learn."
    )
    return Signal("traffic-shifted", metric, SHIFTED_PERCENT, meaning)


def _percentage(action: str, counts: Mapping[str, cloudwatch.Metric]) -> cloudwatch.IMetric:
    return formula_metric(f"{action}, %", f"100 * {action} / {_total(counts)}", counts, minutes=60)


def _total(counts: Iterable[str]) -> str:
    return f"SUM([{', '.join(counts)}])"


def alarm_topic(scope: Construct, environment: str, hosting: Hosting) -> str:
    """Returns the ARN of the alarm topic, and makes the topic unless `hosting` names one.

    The ARN is a literal, so another stack can use it without an export.
    """
    if hosting.alarm_topic:
        return hosting.alarm_topic
    stack, name, key = Stack.of(scope), names.alarm_topic(environment), hosting.kms_key
    topic = sns.Topic(
        scope,
        "AlarmTopic",
        topic_name=name,
        enforce_ssl=True,
        master_key=kms.Key.from_key_arn(scope, "AlarmKey", key) if key else None,
    )
    topic.add_to_resource_policy(
        iam.PolicyStatement(
            principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
            actions=["sns:Publish"],
            resources=[topic.topic_arn],
            conditions={"StringEquals": {"aws:SourceAccount": stack.account}},
        )
    )
    for address in dict.fromkeys(hosting.alarm_emails):
        email = sns.SubscriptionProtocol.EMAIL
        sns.Subscription(topic, address, topic=topic, protocol=email, endpoint=address)
    return stack.format_arn(service="sns", resource=name)


class Monitoring(Construct):
    """An environment's dashboard, and the alarms of each endpoint that is passed to `watch`."""

    def __init__(
        self, scope: Construct, id: str, *, environment: str, topic_arn: str, nested: bool = False
    ) -> None:
        """With `nested`, each endpoint's filters and alarms go in a nested stack of their own."""
        super().__init__(scope, id)
        self._environment, self._topic_arn = environment, topic_arn
        self._chains = Chains(ALARM_CHAINS)
        # Those stacks share a parent, so that together they take one resource of this stack.
        self._nest = NestedStack(self, "Endpoints") if nested else None
        # Dashboard names are global, so this one includes the region.
        name = f"logitgate-{environment}-{Stack.of(self).region}"
        self.dashboard = cloudwatch.Dashboard(self, "Dashboard", dashboard_name=name)

    def watch(self, id: str, endpoint: HostedEndpoint) -> None:
        name, limits = endpoint.endpoint_name, endpoint.alarms
        scope = NestedStack(self._nest, id) if self._nest else Construct(self, f"Watch-{id}")
        adapter = isinstance(endpoint, DecisionEndpoint)
        named = bool(endpoint.release.content.decisions)
        component = bool(endpoint.component)
        if adapter:
            metrics = LogMetrics(
                scope, "Metrics", endpoint_name=name, named=named, component=component
            )
            if named:
                metrics.count_each_decision(self._environment)
        failures = list(signals.failure_signals(name, limits, adapter=adapter, component=component))
        lasting = [*failures]
        if limits.latency_ms:
            lasting.append(signals.latency_signal(name, limits.latency_ms, component=component))
        if len(endpoint.instances) > 1:
            lasting.append(signals.fallback_signal(name, endpoint.instances, component=component))
        shares = list(signals.share_signals(name, limits)) if named else []
        at_once = [signal for signal in shares if signal.limit]
        at_once += signals.mismatch_signals(name) if named else []
        alarms = [self._alarm(scope, name, signal, periods=3) for signal in lasting]
        alarms += [self._alarm(scope, name, signal, periods=1) for signal in at_once]
        self._chains.add(*(it for it in scope.node.find_all() if isinstance(it, CfnResource)))
        self.dashboard.add_widgets(
            cloudwatch.AlarmStatusWidget(title=name, alarms=alarms, width=24, height=3)
        )
        self.dashboard.add_widgets(*_graphs(endpoint, failures, shares))

    def watch_decisions(self, decisions: Sequence[WatchedDecision]) -> None:
        """Gives each decision its own alarms and graph. Call it once, with all of them."""
        if decisions:
            DecisionWatch(
                self,
                "Decisions",
                environment=self._environment,
                decisions=decisions,
                topic_arn=self._topic_arn,
            )

    def _alarm(
        self, scope: Construct, endpoint: str, signal: signals.Signal, *, periods: int
    ) -> cloudwatch.IAlarm:
        # CloudFormation makes an alarm in its new stack before it deletes the one in the old, so
        # the two need different names.
        name = f"{endpoint}{'.' if self._nest else '-'}{signal.name}"
        signal.notify(scope, name, self._topic_arn, periods=periods)
        # Referring to it by name needs no output of a nested stack, which may have only 200.
        return cloudwatch.Alarm.from_alarm_name(scope, f"Named-{signal.name}", name)


def _graphs(
    endpoint: HostedEndpoint, failures: Sequence[signals.Signal], shares: Sequence[signals.Signal]
) -> list[cloudwatch.GraphWidget]:
    pools = endpoint.instances if len(endpoint.instances) > 1 else ()
    by_type = [endpoint.metric("Invocations", {"InstanceType": it}, label=it) for it in pools]
    parts = ["CPU", "Memory"]
    if endpoint.release.image.hardware is Hardware.CUDA:
        parts += ["GPU", "GPUMemory"]
    graphs: dict[str, Sequence[cloudwatch.IMetric]] = {
        "Requests": [endpoint.metric_invocations(), *by_type],
        "Failures, % of requests": [signal.metric for signal in failures],
        "Latency, microseconds": [endpoint.metric_latency(statistic=it) for it in ("p50", "p95")],
        "Use, %" if endpoint.component else "Use, % (CPU: of one core)": [
            endpoint.metric(f"{part}Utilization") for part in parts
        ],
        "Named decisions, %": [signal.metric for signal in shares],
    }
    shown = {title: metrics for title, metrics in graphs.items() if metrics}
    return [
        cloudwatch.GraphWidget(title=title, left=metrics, width=24 // len(shown))
        for title, metrics in shown.items()
    ]
