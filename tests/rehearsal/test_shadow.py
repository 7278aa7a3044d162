"""The story of the shadows in docs/promote.md, in a gated environment and with real containers."""

import json

import pytest

from logitgate.aws import names
from tests.rehearsal.project import ONE, OTHER_TYPE

pytestmark = pytest.mark.rehearsal

ENDPOINT, REQUESTS = names.endpoint_name("trial", "cpu"), 140


def edit_endpoint(project, **keys):
    project.edit("environments/trial.yaml", endpoints={"cpu": keys})


def try_on_live_traffic(project, cloud, model, *, status):
    """Every right answer is `open`. Returns what `compare --shadow` reports."""
    edit_endpoint(project, shadow={"model": model, "percent": 50, "instance": OTHER_TYPE})
    assert "gate: passed" in project.logitgate("trial", "promote", "trial")
    ids = [f"{model}-{number}" for number in range(REQUESTS)]
    for number, id in enumerate(ids):
        row = {"id": id, "name": "door", "state": f"private{number}"}
        result = project.ask("trial", {"decision": row})["result"]
        answer = (result["model"]["name"], result["choice"], result["action"])
        assert answer == ("decider", "open", "automate")
    cloud.sagemaker.ship_logs(ONE, ENDPOINT, last=REQUESTS)
    outcomes = project.folder / "outcomes.csv"
    outcomes.write_text("id,label\n" + "".join(f"{id},open\n" for id in ids))
    arguments = ["compare", "--shadow", "trial/cpu", f"--outcomes={outcomes}", "--json"]
    output = project.logitgate("trial", *arguments, status=status)
    assert "private" not in output
    return json.loads(next(line for line in output.splitlines() if line.startswith("{")))


def test_a_worse_shadow_reaches_no_caller_and_no_metric_and_fails(project, cloud, tiny):
    for name, logits in {"decider": (12, 6), "worse": (6, 12), "equal": (11, 6)}.items():
        project.pin(tiny(*logits), name=name)
    project.environment("trial", ONE, gate="true")
    project.add_door()
    project.logitgate("trial", "certify", "--all", "--each-pool", "--in", "trial")
    assert try_on_live_traffic(project, cloud, "worse", status=1)["verdict"] == "fail"

    cloudwatch = cloud.client("cloudwatch", ONE)
    alarms = cloudwatch.describe_alarms(AlarmNamePrefix="logitgate-trial/door/")["MetricAlarms"]
    [alarm] = [it for it in alarms if "review" in it["AlarmName"]]
    read = [it["MetricStat"]["Metric"] for it in alarm["Metrics"] if "MetricStat" in it]
    made = cloudwatch.list_metrics(Namespace="logitgate/trial")["Metrics"]
    actions = {
        it["Value"] for metric in made for it in metric["Dimensions"] if it["Name"] == "counted_as"
    }
    assert actions == {"automate"}, "the shadow has no evidence, so it would count as uncertified"
    assert sorted(map(str, made[0]["Dimensions"])) in [
        sorted(map(str, it["Dimensions"])) for it in read
    ]
    assert OTHER_TYPE in project.logitgate("trial", "status", "trial")


def test_an_equal_shadow_passes(project, cloud):
    assert try_on_live_traffic(project, cloud, "equal", status=0)["verdict"] == "pass"


def test_promoting_the_shadow_is_one_line_behind_the_gate(project, cloud):
    edit_endpoint(project, model="equal")
    assert "the gate stops trial" in project.logitgate("trial", "promote", "trial", status=1)
    project.logitgate("trial", "certify", "--all", "--each-pool", "--in", "trial")
    project.logitgate("trial", "promote", "trial")
    result = project.ask("trial", {"decision": {"id": "1", "name": "door", "state": "d1"}})[
        "result"
    ]
    assert (result["model"]["name"], result["action"]) == ("equal", "automate")
    assert not cloud.sagemaker.endpoints[ONE, ENDPOINT].fleet.shadow
