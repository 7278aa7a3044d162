"""Schedules, and what follows an endpoint that scales to zero."""

import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from logitgate.ci.stacks import fleet_changes
from logitgate.manifest import Scaling, load_manifest
from logitgate.releases.limits import stack_size
from logitgate_stacks.fleet import scheduled_actions
from tests.stacks.settings import FILES

STACK, IDLE = "nap/Endpoints", "logitgate-nap-idle"
DAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
PERIODS = st.tuples(
    st.sets(st.sampled_from(DAYS), min_size=1),
    st.integers(0, 1439),
    st.integers(1, 1439),
    st.integers(1, 8),
)


def clock(minute):
    return f"{minute // 60 % 24}:{minute % 60:02}"


@given(st.lists(PERIODS, min_size=1, max_size=8))
@settings(max_examples=25)
def test_the_cron_actions_give_each_minute_its_highest_minimum(periods):
    busy = [
        {"days": sorted(days), "start": clock(start), "end": clock(start + length), "min": least}
        for days, start, length, least in periods
    ]
    actions = scheduled_actions(Scaling(min=0, schedule={"time_zone": "UTC", "busy": busy}))
    assert len(actions) <= 200
    fired = {}
    for action in actions:
        minute, hours, _, _, days, _ = action.schedule.removeprefix("cron(").split()
        for day in days.split(","):
            for hour in hours.split(","):
                moment = DAYS.index(day) * 1440 + int(hour) * 60 + int(minute)
                assert moment not in fired
                fired[moment] = action.scalable_target_action.min_capacity
    spans = [
        (DAYS.index(day) * 1440 + start, length, least)
        for days, start, length, least in periods
        for day in days
    ]
    held, since = fired[max(fired)], max(fired) - 10_080
    for now in range(10_080):
        held, since = (fired[now], now) if now in fired else (held, since)
        active = [least for start, length, least in spans if (now - start) % 10_080 < length]
        assert held == max(active, default=0)
        assert not held or now - since < 60  # A deploy loses under an hour of a period.


def test_a_schedule_is_in_its_zone_and_sets_the_maximum_if_none_is_given(everything):
    target = everything.properties(STACK, "EndpointidleScalableTarget")
    assert (target["MinCapacity"], target["MaxCapacity"]) == (0, 1)
    assert {
        (it["Schedule"], it["Timezone"], it["ScalableTargetAction"]["MinCapacity"])
        for it in target["ScheduledActions"]
    } == {
        ("cron(30 7 ? * MON,TUE,WED,THU,FRI *)", "Europe/Berlin", 1),
        ("cron(0 8,9,10,11,12,13,14,15,16,17 ? * MON,TUE,WED,THU,FRI *)", "Europe/Berlin", 1),
        ("cron(0 18 ? * MON,TUE,WED,THU,FRI *)", "Europe/Berlin", 0),
    }


def test_logs_metrics_and_the_grant_follow_the_component(everything):
    resources = everything.templates[STACK]["Resources"]
    watching = json.dumps([it for name, it in resources.items() if "Watchidle" in name])
    assert "InferenceComponentName" in watching and "VariantName" not in watching
    group = f"/aws/sagemaker/InferenceComponents/{IDLE}"
    assert group in watching and "/aws/sagemaker/Endpoints" not in watching
    granted = {arn.rpartition(":")[2] for _, arn in everything.grants(STACK, "EndpointidleInvoke")}
    assert granted == {f"endpoint/{IDLE}", f"inference-component/{IDLE}"}
    [logs] = everything.resources("nap/Storage", "Custom::LogitgateLogs").values()
    [builds] = everything.resources("nap/Storage", "AWS::Logs::LogGroup").values()
    assert group in logs["Properties"]["Names"]
    assert (logs["Properties"]["Days"], builds["Properties"]["RetentionInDays"]) == ("90", 90)


def test_a_later_pool_under_a_component_raises_the_alarm(everything):
    alarm = everything.properties(STACK, "MonitoringWatchidlepoolfallback")
    [counted] = [it["MetricStat"]["Metric"] for it in alarm["Metrics"] if "MetricStat" in it]
    dimensions = {it["Name"]: it["Value"] for it in counted["Dimensions"]}
    later = FILES["environments/nap.yaml"]["endpoints"]["idle"]["instances"][1]
    assert dimensions == {"InferenceComponentName": IDLE, "InstanceType": later}


def test_the_summary_tells_a_roll_from_a_change_that_would_be_refused(everything):
    def after(prefix, edit):
        template = copy.deepcopy(base := everything.templates[STACK])
        [found] = [it for name, it in template["Resources"].items() if name[:-8] == prefix]
        edit(found["Properties"])
        changes = fleet_changes({STACK: base}, {STACK: template})
        return changes.replaced, changes.refused

    rolled = after("EndpointidleModel", lambda it: it["PrimaryContainer"].update(Image="new"))
    assert rolled == (["nap/idle"], [])
    for prefix, edit in (
        ("EndpointidleConfig", lambda it: it["ProductionVariants"][0]["InstancePools"].pop()),
        ("EndpointidleComponent", lambda it: it.pop("InferenceComponentName")),
    ):
        assert after(prefix, edit) == ([], ["nap/idle"])


def test_the_estimate_of_its_size_counts_what_wakes_it(everything):
    size = stack_size(load_manifest(everything.manifests), "nap", nested=False)
    made = everything.templates[STACK]["Resources"]
    assert (
        0 <= size.resources - len(made) <= 8
        and everything.paths[STACK].stat().st_size <= size.bytes
    )
