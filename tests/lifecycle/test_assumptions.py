"""`smoke --all` on accounts in which AWS does, and does not, behave as logitgate assumes."""

import json
import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from logitgate.aws.account import Aws
from logitgate.cli import app
from logitgate.errors import LogitgateError
from logitgate.operations.assumptions.catalog import ASSUMPTIONS
from logitgate.operations.assumptions.redaction import redact
from logitgate.promotion import throwaway
from tests.lifecycle.site import CANDIDATE, OTHER_TYPE, TYPE, VPC, KilledError
from tests.rehearsal.cloud.endpoint_resource import LENIENT, STRICT
from tests.support.account import create_key
from tests.support.aws_rules import table
from tests.support.processes import ROOT

SECRET = "hunter2-of-acme"
POOLS = {"instances": [TYPE, OTHER_TYPE]}
SCALES = {"scaling": {"max": 3}}
slow = pytest.mark.rehearsal


def survey(site, *target):
    """Returns what each assumption came to, and checks what every report must be like."""
    site.sign_in(admin=True)
    report = site.folder.parent / "report.md"
    options = ["--all", "--wait=0", "--json", f"--report={report}", f"--manifests={site.folder}"]
    done = CliRunner().invoke(app, ["smoke", *target, *options], catch_exceptions=False)
    found = {it["name"]: it["state"] for it in json.loads(done.stdout)["assumptions"]}
    assert "unknown" not in found.values(), done.stdout
    assert done.exit_code == 1 or "refuted" not in found.values()
    text = report.read_text()
    assert not re.search(f"{SECRET}|{site.place.account}|arn:|logitgate-dev|subnet-", text)
    assert all(f"**{name}**" in text for name in found)
    return found


def with_state(state, found):
    return {name for name, it in found.items() if it == state}


def refuse(monkeypatch, subject, message, when=lambda request: True):
    """Gives AWS a rule that the table lacks."""
    rule = table.Rule(
        name="surprise",
        subjects=(subject,),
        broken=lambda request, _: when(request),
        code="ValidationException",
        message=f"{message} for arn:aws:iam::123456789012:role/{SECRET}",
        source="",
        example={},
        seeing={},
    )
    monkeypatch.setattr(table, "RULES", [rule, *table.RULES])


def without_rule(monkeypatch, name):
    monkeypatch.setattr(table, "RULES", [it for it in table.RULES if it.name != name])


def try_to(action):
    with suppress(LogitgateError, KilledError):
        action()


def test_the_manual_has_every_assumption():
    rows = [f"| `{it.name}` | {it.claim} | {it.shown_by} |" for it in ASSUMPTIONS]
    assert "\n".join(rows) in (ROOT / "docs/first-deploy.md").read_text()


@given(st.from_regex(r"[A-Za-z0-9/+=:@.-]{3,40}\d\d", fullmatch=True), st.sampled_from(" '\"(\n"))
def test_a_report_keeps_known_words_and_no_secret(secret, beside):
    if secret.lower() not in ("ml.g4dn.xlarge", "avx512", "aarch64", "x86_64"):
        kept = redact(f"User {beside}{secret}{beside} is not authorized: kms:CreateGrant")
        assert kept == "User _ is not authorized kms:CreateGrant"


def test_an_account_in_which_nothing_has_happened_shows_nothing(site):
    site.add("a")
    site.save()
    assert set(survey(site).values()) == {"not seen"}


@slow
@pytest.mark.parametrize(
    ("reading", "held", "refuted"),
    [
        (STRICT, "update-waits alarm-reverts config-in-use", "forced-alarm"),
        (replace(LENIENT, notices=True), "alarm-reverts config-in-use forced-alarm", ""),
        (LENIENT, "update-waits", ""),
    ],
    ids=str,
)
def test_an_eventful_account_under_each_reading_of_aws(site, reading, held, refuted):
    site.cloud.engine.hardware = "x86_64 AMX_INT8 AMX_GRANTED"
    site.cloud.cloudformation.reading = reading
    key = create_key(site.cloud.client("kms", site.place))
    site.keys |= {"kms_key": key, "tags": {"team": SECRET}}
    site.add("a", **POOLS, **SCALES)
    site.add("gpu", runtime="cuda", instances=["ml.g6.xlarge"])
    site.cloud.sagemaker.sold_out.add(TYPE)
    site.promote()
    site.endpoint("a").scale(2)
    site.pin("a", "second")
    site.promote()
    site.rollback()
    site.pin("a", "slow")
    site.cloud.alarms.ringing = lambda _: True
    try_to(site.promote)
    site.cloud.alarms.ringing = lambda _: False
    site.pin("a", "bad")
    site.when(lambda: (coming := site.endpoint("a").coming) and coming.container, site.rollback)
    try_to(site.promote)
    site.pin("a")
    site.save()
    found = survey(site, "dev")
    expected = {"image-x86", "iam", "kms", "retain-on-create", "volume-with-pools", "later-pool"}
    expected |= {"cuda-g6", "scaling", "scaled-update", "busy-endpoint", "rollback-alarms"}
    assert with_state("held", found) >= expected | set(held.split())
    assert with_state("refuted", found) == set(refuted.split())


@slow
@pytest.mark.parametrize(
    ("name", "keys", "subject", "message"),
    [
        ("image-x86", {}, "Custom::LogitgateBuild", "Build failed"),
        ("iam", {}, "sagemaker:CreateModel", "AccessDenied"),
        ("kms", {}, "sagemaker:CreateEndpoint", "The KMS key is disabled"),
        ("vpc", {}, "sagemaker:CreateEndpoint", "Cannot create a network interface"),
        ("retain-on-create", SCALES, "AWS::SageMaker::Endpoint", "RetainAllVariantProperties"),
        ("volume-with-pools", POOLS, "sagemaker:CreateEndpointConfig", "VolumeSizeInGB"),
        ("later-pool", POOLS, "sagemaker:CreateEndpoint", f"No compute capacity of {TYPE}"),
        ("scaling", SCALES, "application-autoscaling:PutScalingPolicy", "No such metric"),
        (
            "cuda-g4dn",
            {"runtime": "cuda", "instances": ["ml.g4dn.xlarge"]},
            "sagemaker:CreateEndpoint",
            "CannotStartContainerError",
        ),
    ],
    ids=lambda it: it if isinstance(it, str) and it.islower() else "",
)
def test_a_refusal_of_a_first_deploy_refutes_its_assumption_alone(
    site, monkeypatch, name, keys, subject, message
):
    site.add("a", **keys)
    site.keys["vpc"] = VPC
    refuse(monkeypatch, subject, message)
    try_to(site.cdk_deploy)
    assert with_state("refuted", survey(site)) == {name}


@slow
def test_a_later_success_outweighs_the_owners_own_mistake(site, monkeypatch):
    site.add("a")
    with monkeypatch.context() as patch:
        refuse(patch, "sagemaker:CreateModel", "AccessDenied")
        try_to(site.cdk_deploy)
    site.cdk_deploy()
    assert survey(site)["iam"] == "held"


@slow
@pytest.mark.parametrize("refused", [True, False])
def test_what_doctor_fails_is_settled_by_deploying_it_anyway(site, monkeypatch, refused):
    if not refused:
        without_rule(monkeypatch, "new_types_for_a_variant_that_scales")
        without_rule(monkeypatch, "fleet_past_the_quota")
    keys = site.add("a", **SCALES)
    site.cdk_deploy()
    keys |= POOLS
    try_to(site.cdk_deploy)
    site.stack_client().mend()
    site.cloud.quotas[f"{OTHER_TYPE} for endpoint usage"] = 0
    if refused:
        keys["instances"] = [TYPE]
        site.add("b", **POOLS)
        refuse(monkeypatch, "sagemaker:CreateEndpoint", "The service limit is 0 instances")
        try_to(site.cdk_deploy)
    found = survey(site)
    assert {found["scaled-pools"], found["pool-quota"]} == {"held" if refused else "refuted"}


@slow
def test_an_alarm_that_reverts_a_rollback_is_reported(site):
    site.add("a")
    site.promote()
    site.pin("a", "bad")
    site.promote()
    site.cloud.alarms.ringing = lambda _: True
    try_to(site.rollback)
    assert with_state("refuted", survey(site)) == {"rollback-alarms"}


@slow
@pytest.mark.parametrize("works", [True, False])
def test_the_records_of_a_running_endpoint(site, works):
    """What AMX, the fleet's metrics and an alarm's action look like, working and not."""
    site.cloud.engine.hardware = "x86_64 AMX_INT8 AMX_GRANTED" if works else "x86_64 AMX_REFUSED"
    site.add("a", instances=["ml.c7i.xlarge"])
    site.cdk_deploy()
    endpoint, cloudwatch = site.endpoint("a"), site.cloud.client("cloudwatch", site.place)
    endpoint.created -= 3600
    named = {"EndpointName": endpoint.name, "VariantName": "AllTraffic"}
    named |= {"EndpointConfigName": site.configs()["a"]} if works else {}
    datum = {"MetricName": "Invocations", "Value": 1}
    datum["Dimensions"] = [{"Name": key, "Value": it} for key, it in named.items()]
    datum["Timestamp"] = datetime.now(UTC) - timedelta(minutes=20)
    cloudwatch.put_metric_data(Namespace="AWS/SageMaker", MetricData=[datum])
    alarm = next(it for it in cloudwatch.describe_alarms()["MetricAlarms"] if it["AlarmActions"])
    summary = f"{'Successfully executed' if works else 'Failed to execute'} action {SECRET}"
    item = {"HistoryItemType": "Action", "HistorySummary": summary, "Timestamp": time.time()}
    site.cloud.alarms.items[site.place, alarm["AlarmName"]].append(item)
    found = survey(site)
    states = {found[name] for name in ("amx", "fleet-metrics", "alarm-topic")}
    assert states == {"held" if works else "refuted"}


@slow
@pytest.mark.parametrize(("threads", "state"), [(8, "held"), (4, "refuted")])
def test_the_records_of_an_endpoint_that_has_slept(site, threads, state):
    site.runtimes["graviton"], site.cloud.engine.threads = site.runtimes["cpu"], threads
    site.add("a", runtime="graviton", instances=["ml.c7g.2xlarge"], scaling={"min": 0})
    site.cdk_deploy()
    site.cloud.clock.advance(3600)
    item = {"HistoryItemType": "Action", "HistorySummary": "Failed", "Timestamp": time.time()}
    for alarm in ("wake", "idle"):  # Scaling refuses either while the component changes.
        site.cloud.alarms.items[site.place, f"logitgate-dev-a/{alarm}"].append(item)
    found = survey(site)
    assert (found["idle-sleep"], found["copy-cores"]) == ("held", state)
    assert found["alarm-topic"] == "not seen"


@slow
@pytest.mark.parametrize("works", [True, False])
def test_what_a_killed_candidate_leaves(site, monkeypatch, works):
    ec2 = site.cloud.client("ec2", site.place)
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnets = []
    for n, letter in enumerate("ab"):  # SageMaker needs two zones, and moto would pick at random.
        zone = site.place.region + letter
        made = ec2.create_subnet(VpcId=vpc, CidrBlock=f"10.0.{n}.0/24", AvailabilityZone=zone)
        subnets.append(made["Subnet"]["SubnetId"])
    group = ec2.create_security_group(VpcId=vpc, GroupName="g", Description="g")["GroupId"]
    site.keys["vpc"] = {"subnets": subnets, "security_groups": [group]}
    site.add("a")
    site.save()
    site.sign_in()
    site.when(lambda: site.status("candidate-0123abcd") == "Creating", site.kill)
    try_to(throwaway.deployed(Aws(), site.folder, CANDIDATE, print).__enter__)
    with monkeypatch.context() as patch:
        if not works:
            refuse(patch, "cloudformation:DeleteStack", "No")
            ec2.create_network_interface(
                SubnetId=subnets[0], Groups=[group], Description="[DO NOT DELETE] SageMaker"
            )
        site.cloud.clock.advance(9.5 * 3600)
    site.sign_in()
    if stack := site.cloud.cloudformation.stacks.get((site.place, CANDIDATE.name)):
        stack.start_delete()
        site.cloud.clock.advance(1200)
    found = survey(site)
    states = {found["candidate-expires"], found["interfaces-removed"]}
    assert states == {"held" if works else "refuted"}
