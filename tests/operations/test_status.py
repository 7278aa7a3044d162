import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from logitgate.aws.account import AccountError
from logitgate.errors import InputError
from logitgate.operations.status import status
from tests.support.account import CPU, G6, G6E
from tests.support.scripted import DECISION


def test_the_table_has_each_release_the_pools_that_it_got_and_its_cost(account, logitgate):
    gpu = {"runtime": "cuda", "instances": [G6E, G6]}
    account.environment(endpoints={"gpu": gpu, "cpu": {}, "new": {}})
    account.deploy("gpu", {G6E: 0, G6: 2})
    account.deploy("cpu", {CPU: 1}, release="older")
    done = logitgate("status", "dev")
    _, gpu, fallback, cpu, stale, new, *_ = done.stdout.splitlines()
    assert done.returncode == 0
    assert gpu.split()[:2] + gpu.split()[3:] == ["dev/gpu", "InService", "2", G6, "$54.08"]
    assert re.search(f"{G6E}.*capacity.*{G6}", fallback)
    assert cpu.split()[2:] == ["older", "1", CPU, "$5.14"] and "or rolled back" in stale
    assert new.split() == ["dev/new", "NotDeployed"]


def test_it_says_how_many_answers_the_traffic_guard_holds_back(account, logitgate, aws):
    (account.folder / "decisions").mkdir()
    (account.folder / "decisions/route-ticket.yaml").write_text(
        DECISION.replace("cases: route.csv", "")
    )
    account.deploy("cpu", {CPU: 1})
    assert "guard" not in logitgate("status", "dev").stdout
    dimensions = {"name": "route-ticket", "counted_as": "traffic_shifted"}
    usual = {
        "MetricName": "Answers",
        "Dimensions": [{"Name": a, "Value": b} for a, b in dimensions.items()],
    }
    data = [
        usual | {"Value": count, "Timestamp": datetime.now(UTC) - timedelta(minutes=age)}
        for age, count in ((5, 30), (50, 12), (300, 100), (2000, 7))
    ]
    aws.client("cloudwatch").put_metric_data(Namespace="logitgate/dev", MetricData=data)
    assert re.search("guard of route-ticket sent 42 .* 142 ", logitgate("status", "dev/cpu").stdout)
    assert status(account.folder)[0].held_back == {"route-ticket": 42}


def test_an_environment_in_another_account_is_unknown_and_hides_no_other(account, logitgate):
    account.environment("prod", account="111111111111")
    account.deploy("cpu", {CPU: 1})
    done = logitgate("status", "--json")
    dev, prod = json.loads(done.stdout)["endpoints"]
    assert (done.returncode, prod["status"]) == (3, "Unknown") and "AWS_PROFILE" in prod["notes"][0]
    assert (dev["release"], dev["pools"]) == (dev["expected_release"], {CPU: 1})


def test_a_failed_endpoint_of_another_app_exits_1_with_no_manifest(account, logitgate, tmp_path):
    failure = {"EndpointStatus": "Failed", "FailureReason": "\x1b[2Jno capacity"}
    account.sagemaker.add("Triage", {"ml.m5.large": 1}, release="r1", **failure)
    done = logitgate("status", "Triage", "--manifests", tmp_path / "absent")
    assert done.returncode == 1 and "r1" in done.stdout and "no price" in done.stdout
    assert "no capacity" in done.stdout and "\x1b" not in done.stdout


def test_forgotten_endpoints_are_listed_under_their_own_environment(account):
    account.environment("dev-eu")
    for name in ("dev-candidate-1", "dev-eu-cpu", "dev-eu-old"):
        account.sagemaker.add(f"logitgate-{name}", {CPU: 1})
    listed = [row.endpoint for row in status(account.folder)]
    assert sorted(listed) == [
        "dev-eu/cpu",
        "dev/cpu",
        "logitgate-dev-candidate-1",
        "logitgate-dev-eu-old",
    ]
    assert [row.endpoint for row in status(account.folder, "dev")][1:] == [
        "logitgate-dev-candidate-1"
    ]
    assert [row.endpoint for row in status(account.folder, "dev/cpu")] == ["dev/cpu"]


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("Dev", 'nor an endpoint in us-east-1; did you mean "dev"?'),
        ("dev/cpus", 'did you mean "dev/cpu"?'),
        ("dev/", "is not in the manifest"),
        ("prod/cpu", '"prod" is not an environment'),
        ("a b", "names no environment or endpoint"),
    ],
)
def test_a_wrong_name_is_bad_input(account, reference, message):
    with pytest.raises(InputError) as error:
        status(account.folder, reference)
    assert message in str(error.value)


def test_a_mistyped_environment_is_named_before_missing_credentials(account, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(InputError, match='did you mean "dev"'):
        status(account.folder, "devv")
    with pytest.raises(AccountError, match="check AWS_PROFILE"):
        status(account.folder, "Triage")
