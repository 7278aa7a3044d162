"""Each decision is watched on its own, from the adapter's log lines to an alarm that names it."""

import json
import math
from collections import Counter

import pytest
from aws_cdk import aws_cloudwatch as cloudwatch

from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.releases.monitoring import monthly_monitoring, watched
from logitgate_adapter.contract.decisions import Action
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.contract.wire import NamedRow
from logitgate_adapter.decider import Decider
from logitgate_stacks.monitoring import share_signal
from tests.support.aws_rules.cloudwatch import malformed_metric_math
from tests.support.aws_rules.shapes import check_shape
from tests.support.crowd import certify_crowd, write_crowd
from tests.support.log_patterns import metrics_of

SOUND, ADVISORY = "decision-7-d", "decision-20-d"
REVIEW_ALARM = f"logitgate-live/{SOUND}/review-share"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Twenty certified decisions and an advisory one, on two endpoints."""
    folder = write_crowd(tmp_path_factory.mktemp("teams") / "manifests", 2, 21)
    apply_changes(folder / f"decisions/team-2/{ADVISORY}.yaml", {"advisory": "true"})
    apply_changes(folder / "environments/live.yaml", {"gate": "false"})
    certify_crowd(folder, skill=9)
    return folder


@pytest.fixture(scope="module")
def assembly(synth, folder):
    return synth(folder)


def value_of(formula, counts):
    """Evaluates CloudWatch's metric math, in which a missing value counts as zero."""
    known = {"SUM": sum, "IF": lambda holds, value: value if holds else None}
    try:
        return eval(formula.replace("^", "**"), known | counts)
    except ZeroDivisionError:
        return None


def ringing(assembly, lines):
    """The names of the alarms on shares that an hour with these log lines trips."""
    stack, counts = "live/Endpoints", Counter()
    for name in assembly.resources(stack, "AWS::Logs::MetricFilter"):
        if (item := assembly.properties(stack, name[:-8]))["LogGroupName"].endswith("-e0"):
            namespace = item["MetricTransformations"][0]["MetricNamespace"]
            for line, times in Counter(lines).items():
                for datum in metrics_of([item], line):
                    counts[key_of({"Namespace": namespace, **datum})] += times
    kind = "AWS::CloudWatch::Alarm"
    alarms = [assembly.properties(stack, it[:-8]) for it in assembly.resources(stack, kind)]
    found = set()
    for alarm in [*alarms, *assembly.nested_resources("live", kind)]:
        if alarm["AlarmName"].endswith(("-share", "-shifted")):
            formula, *read = alarm["Metrics"]
            given = {it["Id"]: counts[key_of(it["MetricStat"]["Metric"])] for it in read}
            if (value_of(formula["Expression"], given) or 0) > alarm["Threshold"]:
                found.add(alarm["AlarmName"])
    return found


def key_of(metric):
    dimensions = sorted((it["Name"], it["Value"]) for it in metric.get("Dimensions", []))
    return metric["Namespace"], metric["MetricName"], *dimensions


def answers(name, count, shares, variant="production", **fields):
    lines = []
    for action, share in shares.items():
        telemetry = Telemetry(lines.append, variant=variant)
        named = {"name": name, "action": action, "counted_as": action} | fields
        telemetry.event("decision", margin=0.5, **named)
        lines += [lines.pop()] * round(count * share)
    return lines


def usual_hour(folder, but=None):
    return [
        line
        for it in watched(load_manifest(folder), "live")
        if (shares := it.expected()) and it.name != but
        for line in answers(it.name, 40, {"automate": 1 - sum(shares.values()), **shares})
    ]


def test_one_of_twenty_going_to_review_trips_an_alarm_that_names_it(assembly, folder):
    assert ringing(assembly, usual_hour(folder)) == set()
    hour = usual_hour(folder, but=SOUND) + answers(SOUND, 20, {"review": 1})
    assert ringing(assembly, hour) == {REVIEW_ALARM}


def test_the_guards_alarm_says_that_it_has_tightened_and_rolls_nothing_back(assembly, folder):
    def hour(held_back):
        shifted = answers(SOUND, held_back, {"review": 1}, counted_as="traffic_shifted")
        return usual_hour(folder) + answers(SOUND, 200, {"automate": 1}) + shifted

    name = f"logitgate-live/{SOUND}/traffic-shifted"
    assert (ringing(assembly, hour(2)), ringing(assembly, hour(30))) == (set(), {name})
    [alarm] = [
        it
        for it in assembly.nested_resources("live", "AWS::CloudWatch::Alarm")
        if it["AlarmName"] == name
    ]
    assert "has tightened" in alarm["AlarmDescription"]
    for key in assembly.resources("live/Endpoints", "AWS::SageMaker::Endpoint"):
        watched_by = json.dumps(assembly.properties("live/Endpoints", key[:-8])["DeploymentConfig"])
        assert "shifted" not in watched_by and "-share" not in watched_by


def test_a_shadow_and_an_advisory_decision_trip_nothing(assembly, folder):
    hour, reviewed = usual_hour(folder), (9000, {"review": 1})
    assert ringing(assembly, hour + answers(SOUND, *reviewed, variant="shadow")) == set()
    assert ringing(assembly, hour + answers(ADVISORY, *reviewed, advisory=True)) == set()
    assert "logitgate-live-e0-review-share" in ringing(assembly, hour + answers(SOUND, *reviewed))


def test_answers_from_before_a_decision_was_certified_trip_nothing(assembly, folder):
    decision = load_manifest(folder).decisions[SOUND].named(SOUND)
    row, result = NamedRow(id="1", state="s", name=SOUND), {"action": "review", "reason": ""}
    counted_as = Decider([decision], "L4").logged(row, result)["counted_as"]
    assert ringing(assembly, answers(SOUND, 38, {"review": 1})) >= {REVIEW_ALARM}
    earlier = answers(SOUND, 38, {"review": 1}, counted_as=counted_as)
    assert REVIEW_ALARM not in ringing(assembly, earlier)


def test_a_fleet_that_names_no_variant_is_productions(assembly):
    lines = [it.replace('"variant"', '"other"') for it in answers(SOUND, 20, {"review": 1})]
    assert "logitgate-live-e0-review-share" in ringing(assembly, lines)


def test_each_decision_has_a_graph_and_the_cost_counts_what_is_deployed(assembly, folder):
    [dashboard] = assembly.nested_resources("live", "AWS::CloudWatch::Dashboard")
    graphs = [it["properties"] for it in json.loads(dashboard["DashboardBody"])["widgets"]]
    assert [it["title"] for it in graphs] == list(load_manifest(folder).decisions)
    alarms = assembly.nested_resources("live", "AWS::CloudWatch::Alarm")
    for alarm in alarms:
        check_shape("cloudwatch", "PutMetricAlarm", alarm)
        assert not malformed_metric_math(alarm, None)
        assert alarm["AlarmActions"][0].endswith(":logitgate-live-alarms")
    metrics = sum(it[0] == "logitgate/live" for graph in graphs for it in graph["metrics"])
    read = sum(len(alarm["Metrics"]) - 1 for alarm in alarms)
    cost = monthly_monitoring(load_manifest(folder), "live")
    assert (len(alarms), cost) == (60, pytest.approx(3 + 0.3 * metrics + 0.1 * read))
    assert "Which team" not in "".join(path.read_text() for path in assembly.nested)


@pytest.mark.parametrize("predicted", [0, 0.05, 0.3, 0.5, 0.85, 0.97])
def test_chance_rarely_trips_an_alarm_and_reviewing_everything_does(predicted):
    counts = {it: cloudwatch.Metric(namespace="n", metric_name=it) for it in ("automate", "review")}
    signal = share_signal("door", Action.REVIEW, predicted, counts)

    def trips(reviewed, total):
        given = {"review": reviewed, "automate": total - reviewed}
        return value_of(signal.metric.expression, given) > signal.limit

    for total in (20, 50, 300):
        chance = sum(
            math.comb(total, it) * predicted**it * (1 - predicted) ** (total - it)
            for it in range(total + 1)
            if trips(it, total)
        )
        assert chance < 1e-4
    least = next(total for total in range(20, 1000) if trips(total, total))
    assert least <= {0.85: 120, 0.97: 600}.get(predicted, 20)
