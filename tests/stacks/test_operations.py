"""What an environment's keys for operations become in its templates."""

import json
import re

import pytest

from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.contract.telemetry import Telemetry
from tests.stacks.settings import KEY, OTHER_ACCOUNT
from tests.support.assembly import ACCOUNT
from tests.support.aws_rules.shapes import check_shape
from tests.support.log_patterns import metrics_of

STACK = "all/Endpoints"


def alarms(assembly, stack=STACK):
    found = assembly.resources(stack, "AWS::CloudWatch::Alarm")
    resolved = [assembly.properties(stack, name[:-8]) for name in found]
    return {it["AlarmName"].split("-", 2)[2]: it for it in resolved}


def queries(alarm):
    if "Metrics" not in alarm:
        return [alarm]
    return [it["MetricStat"]["Metric"] for it in alarm["Metrics"] if "MetricStat" in it]


def test_sagemaker_accepts_each_resource_by_its_own_model(everything):
    known = {"Digest": "sha256:" + "0" * 64, "Arn": f"arn:aws:iam::{ACCOUNT}:role/r"}
    known |= {"ModelName": "m", "EndpointConfigName": "c"}
    for name in ("arm", "chat"):
        for part, kind in (
            ("Model", "Model"),
            ("Config", "EndpointConfig"),
            ("Endpoint", "Endpoint"),
        ):
            given = everything.properties(STACK, f"Endpoint{name}{part}", known)
            given = {key: it for key, it in given.items() if "Retain" not in key}
            check_shape("sagemaker", f"Create{kind}", {f"{kind}Name": "generated", **given})


def test_an_update_bakes_under_alarms_that_see_the_new_fleet_alone(everything):
    for name, routing in {
        "arm": {"Type": "CANARY", "CanarySize": {"Type": "CAPACITY_PERCENT", "Value": 50}},
        "chat": {"Type": "ALL_AT_ONCE"},
    }.items():
        plan = everything.properties(STACK, f"Endpoint{name}Endpoint")["DeploymentConfig"]
        shift = plan["BlueGreenUpdatePolicy"]["TrafficRoutingConfiguration"]
        assert shift.items() >= routing.items()
        config = f"Endpoint{name}Config.EndpointConfigName"
        for watcher in plan["AutoRollbackConfiguration"]["Alarms"]:
            alarm = everything.properties(STACK, watcher["AlarmName"])
            fleet = {"Name": "EndpointConfigName", "Value": config}
            assert all(fleet in metric["Dimensions"] for metric in queries(alarm))
            assert alarm["AlarmName"].endswith(config)
            assert alarm["TreatMissingData"] == "notBreaching"
            assert alarm["EvaluationPeriods"] * 60 < 4 * 60 <= shift["WaitIntervalInSeconds"]


def test_each_class_of_failure_has_an_alarm_that_reaches_the_topic(everything):
    lasting = {name: it for name, it in alarms(everything).items() if "rollback" not in name}
    shares = [f"{name}-share" for name in ("automate", "review", "abstain", "low-margin")]
    arm = ["overload", "latency", "pool-fallback", "unknown-decision", "unknown-option", *shares]
    both = ["errors", "timeouts", "malformed"]
    assert lasting.keys() == {*(f"arm-{it}" for it in both + arm), *(f"chat-{it}" for it in both)}
    topic = f"arn:aws:sns:us-east-1:{ACCOUNT}:logitgate-all-alarms"
    for alarm in lasting.values():
        check_shape("cloudwatch", "PutMetricAlarm", alarm)
        assert alarm["AlarmActions"] == [topic]
    assert everything.properties("all/Storage", "StorageAlarmTopic")["TopicName"] in topic
    assert lasting["arm-automate-share"]["ComparisonOperator"] == "LessThanThreshold"
    assert alarms(everything, "next/Endpoints")["arm-errors"]["AlarmActions"][0].endswith(":pager")
    assert not everything.resources("next/Storage", "AWS::SNS::Topic")


def test_no_alarm_on_a_single_period_fills_in_late_data(everything):
    single = {name: it for name, it in alarms(everything).items() if it["EvaluationPeriods"] == 1}
    assert len(single) == 6 and "FILL" not in json.dumps(single)
    plain = single["arm-unknown-option"]
    assert (plain["MetricName"], plain["Statistic"], plain["Period"]) == (
        "UnknownOptions",
        "Sum",
        300,
    )


@pytest.mark.parametrize(
    ("kind", "counts"),
    [
        ("errors", {"e5xx": 1, "failed": 1}),
        ("overload", {"e5xx": 1, "failed": 1, "shed": 1}),
        ("timeouts", {"e5xx": 1, "failed": 1, "late": 1}),
        ("timeouts", {"failed": 1}),
        ("malformed", {"e4xx": 1, "failed": 1}),
    ],
)
def test_a_failed_request_counts_in_its_own_class_alone(everything, kind, counts):
    def percent(name):
        formula = alarms(everything)[f"arm-{name}"]["Metrics"][0]["Expression"]
        filled = re.sub(r"FILL\((\w+), 0\)", lambda key: str(counts.get(key[1], 0)), formula)
        return eval(filled, {"requests": 10})

    classes = ("errors", "overload", "timeouts", "malformed")
    assert {name: percent(name) for name in classes} == {it: 10 * (it == kind) for it in classes}


def test_the_filters_make_every_metric_that_an_alarm_reads_from_the_adapters_log(everything):
    lines = []
    telemetry = Telemetry(lines.append)
    for code in (Code.OVERLOADED, Code.DEADLINE_EXCEEDED, Code.UNKNOWN_DECISION):
        telemetry.failure(RequestError(code, ""))
    for action, reason in (("automate", ""), ("abstain", ""), ("review", "unknown_option")):
        telemetry.event("decision", action=action, reason=reason, margin=0.05 if reason else 0.5)
    filters = [
        it["Properties"] for it in everything.resources(STACK, "AWS::Logs::MetricFilter").values()
    ]
    made = [
        (it["MetricName"], it["Dimensions"]) for line in lines for it in metrics_of(filters, line)
    ]
    read = [metric for alarm in alarms(everything).values() for metric in queries(alarm)]
    ours = [metric for metric in read if metric["Namespace"] == "logitgate/logitgate-all-arm"]
    assert ours and all((it["MetricName"], it.get("Dimensions", [])) in made for it in ours)
    assert (made.count(("Decisions", [])), made.count(("LowMargins", []))) == (3, 1)


def test_the_dashboard_shows_use_beside_failures(everything):
    body = everything.properties(STACK, "MonitoringDashboard")["DashboardBody"]
    assert len(json.loads(body)["widgets"]) == 11
    assert all(f'"{part}Utilization"' in body for part in ("CPU", "Memory", "GPU", "GPUMemory"))


def test_a_key_reaches_all_that_takes_one_but_no_local_disk(everything):
    for name in ("Bucket", "GravitonRepository", "BuildLogs", "EndpointLogs", "AlarmTopic"):
        assert KEY in json.dumps(everything.properties("all/Storage", f"Storage{name}"))
    assert everything.properties(STACK, "EndpointarmConfig")["KmsKeyId"] == KEY
    assert "KmsKeyId" not in everything.properties(STACK, "EndpointchatConfig")
    assert ("kms:Decrypt", KEY) in everything.grants(STACK, "EndpointchatRoleDefaultPolicy")
    assert ("kms:GenerateDataKey", KEY) in everything.grants(STACK, "RecordRoleDefaultPolicy")


def test_every_role_is_bounded_and_every_model_is_tagged_and_in_the_vpc(everything):
    for stack in ("all/Storage", STACK):
        for name in everything.resources(stack, "AWS::IAM::Role"):
            boundary = everything.properties(stack, name[:-8])["PermissionsBoundary"]
            assert boundary == f"arn:aws:iam::{ACCOUNT}:policy/limits"
    model = everything.properties(STACK, "EndpointarmModel")
    assert {"Key": "team", "Value": "support"} in model["Tags"]
    assert (
        model["VpcConfig"]["SecurityGroupIds"] == ["sg-0000000a"]
        and model["EnableNetworkIsolation"]
    )
    assert not everything.properties("next/Endpoints", "EndpointarmModel")["EnableNetworkIsolation"]


def test_a_chat_endpoint_gets_the_stock_image_its_flags_and_bearer_tokens(everything):
    container = everything.properties(STACK, "EndpointchatModel")["PrimaryContainer"]
    assert container["Image"].endswith("/logitgate/all/cuda@StockcudaBuild.Digest")
    flags = {"CTX_SIZE": "8192", "EMBEDDINGS": "true", "PARALLEL": "2", "TOP_K": "5"}
    assert container["Environment"] == {
        "OPT_OUT_TRACKING": "true",
        **{f"SM_LLAMA_CPP_{flag}": value for flag, value in flags.items()},
    }
    arn = f"arn:aws:sagemaker:us-east-1:{ACCOUNT}:endpoint/logitgate-all"
    assert everything.grants(STACK, "EndpointarmInvoke") == {
        ("sagemaker:InvokeEndpoint", f"{arn}-arm")
    }
    assert ("sagemaker:CallWithBearerToken", "*") in everything.grants(STACK, "EndpointchatInvoke")


def test_downstream_only_copies_and_upstream_trusts_its_two_roles_alone(everything):
    projects = everything.resources("next/Endpoints", "AWS::CodeBuild::Project")
    assert [name[:-8] for name in projects] == ["BuildsCopy"]
    copier = everything.properties("next/Endpoints", "BuildsCopyRole")["RoleName"]
    policy = everything.properties("all/Storage", "StorageBucketPolicy")["PolicyDocument"]
    foreign = [it for it in policy["Statement"] if OTHER_ACCOUNT in str(it["Principal"])]
    assert [it["Condition"]["ArnEquals"]["aws:PrincipalArn"] for it in foreign] == [
        f"arn:aws:iam::{OTHER_ACCOUNT}:role/{name}" for name in (copier, "logitgate-next-pipeline")
    ]


def test_nothing_that_a_rollback_needs_expires(shipped):
    rules = shipped.properties("prod/Storage", "StorageBucket")["LifecycleConfiguration"]["Rules"]
    assert [it["Prefix"] for it in rules if "ExpirationInDays" in it] == ["jobs/", "batch/"]
    repositories = shipped.resources("prod/Storage", "AWS::ECR::Repository").values()
    assert not [it for it in repositories if "LifecyclePolicy" in it["Properties"]]
