"""The alarms and the dashboard that watch each decision on its own."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

from aws_cdk import Duration, NestedStack
from aws_cdk import aws_cloudwatch as cloudwatch
from constructs import Construct

from logitgate.aws import names
from logitgate.releases.watched import WatchedDecision
from logitgate_adapter.decider import UNCERTIFIED
from logitgate_adapter.decisions import Action
from logitgate_stacks.chains import ALARM_CHAINS, Chains
from logitgate_stacks.metrics import decision_metric
from logitgate_stacks.signals import LEAST_DECISIONS, Signal, formula_metric

TOLERANCE = 0.1
"""How far a share may lie above the predicted one, which is itself only an estimate."""
STANDARD_ERRORS = 3
"""How much of an hour's share is put down to chance. With fewer, 200 decisions would ring daily."""


class DecisionWatch(NestedStack):
    """Watches decisions across all the endpoints of an environment.

    It is a nested stack, so a rollback restores it together with the releases whose evidence set
    its limits. The alarms are nested once more, as 400 of them nearly fill a template.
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
        self._chains = Chains(ALARM_CHAINS)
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
            scope = Construct(self._alarms, f"{name}-{action}")
            signal = share_signal(name, action, share, counts)
            alarm_name = names.decision_alarm(self._environment, name, signal.name)
            resource = signal.notify(scope, alarm_name, self._topic_arn, periods=1)
            # The stack's own tags reach its alarms, and 400 copies would not fit in the template.
            resource.add_property_deletion_override("Tags")
            self._chains.add(resource)
        return cloudwatch.GraphWidget(
            title=name,
            left=[_percentage(action, counts) for action in decision.actions],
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


def _percentage(action: Action, counts: Mapping[str, cloudwatch.Metric]) -> cloudwatch.IMetric:
    return formula_metric(f"{action}, %", f"100 * {action} / {_total(counts)}", counts, minutes=60)


def _total(counts: Iterable[str]) -> str:
    return f"SUM([{', '.join(counts)}])"
