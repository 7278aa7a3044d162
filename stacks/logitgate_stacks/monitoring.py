"""An environment's alarms, the topic that they go to, and its dashboard."""

from collections.abc import Sequence

from aws_cdk import CfnResource, NestedStack, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sns as sns
from constructs import Construct

from logitgate.aws import names
from logitgate.aws.instances import Hardware
from logitgate.manifest import Hosting
from logitgate.releases.watched import WatchedDecision
from logitgate_stacks import signals
from logitgate_stacks.chains import ALARM_CHAINS, Chains
from logitgate_stacks.decision_watch import DecisionWatch
from logitgate_stacks.endpoint import DecisionEndpoint, HostedEndpoint
from logitgate_stacks.metrics import LogMetrics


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
