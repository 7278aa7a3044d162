"""What doctor, status, smoke and promote's verification make of a shadow."""

import json
import re

import pytest

from logitgate.aws.account import Aws
from logitgate.aws.live import instances_held
from logitgate.operations.checks import capacity
from logitgate.operations.checks.deploy import Deploy
from logitgate.operations.selection import select
from logitgate.operations.smoke import smoke
from logitgate.promotion.verify import verify
from logitgate.releases.served import planned
from tests.support.account import COMMIT, CPU, G5, G6
from tests.support.messages import line_with, numbers
from tests.support.scripted import DECISION

GPU = {"runtime": "cuda", "instances": [G6]}
SHADOW = {"model": "new", "percent": 29}


@pytest.fixture
def edit(account):
    """Writes dev with one endpoint, which has this shadow."""
    account.pin_another("new", prompt="direct-options-v1")
    account.pin_another("newer", prompt="direct-options-v1", sha256="b" * 64)

    def edit(shadow, **keys):
        keys |= {"shadow": shadow} if shadow else {}
        account.environment(endpoints={"gpu": GPU | keys})

    return edit


@pytest.mark.parametrize(
    ("before", "after", "keys", "starting"),
    [
        (SHADOW, SHADOW, {}, [0, 0]),
        (None, {"model": "m"}, {}, [0]),
        (None, SHADOW, {}, [1, 1]),
        (SHADOW, None, {}, [1, 0]),
        (SHADOW, SHADOW, {"model": "new"}, [1, 0]),
        (SHADOW, SHADOW | {"percent": 30}, {}, [1, 1]),
        (SHADOW, SHADOW | {"instance": G5}, {}, [1, 1]),
        (SHADOW, SHADOW | {"model": "newer"}, {}, [1, 1]),
    ],
)
def test_any_change_of_the_shadow_replaces_both_fleets(
    account, edit, before, after, keys, starting
):
    edit(before)
    account.deploy("gpu", {G6: 1})
    edit(after, **keys)
    assert [it.starting for it in Deploy(account.manifest, "dev", Aws()).demands()] == starting


def test_quotas_count_our_shadow_and_those_of_other_endpoints(account, edit):
    edit(SHADOW)
    other = account.sagemaker.add("Other", {CPU: 1})
    account.add_shadow("Other", G6)
    coming = [{"VariantName": "Shadow", "InstanceType": G6, "CurrentInstanceCount": 2}]
    other["PendingDeploymentSummary"] = {
        "EndpointConfigName": "next",
        "ShadowProductionVariants": coming,
    }
    assert instances_held(Aws(), "Other") == {CPU: 1, G6: 3}
    account.quotas.applied["sagemaker"][f"{G6} for endpoint usage"] = 4
    short, _ = capacity.check_instance_quotas(Deploy(account.manifest, "dev", Aws()))
    assert G6 in short.message and (short.state, numbers(short.message)) == ("failed", [4, 3, 5])


def test_doctor_checks_a_shadow_even_downstream_and_prices_it_apart(account, edit, logitgate):
    account.pin_another("new", source=f"hf://org/repo@{COMMIT}/absent.gguf")
    (account.folder / "decisions").mkdir()
    (account.folder / "decisions/route.yaml").write_text(DECISION.replace("cases: route.csv", ""))
    edit(None)
    endpoints = {"gpu": GPU | {"shadow": SHADOW | {"instance": G5}}}
    account.environment("prod", promote_from="dev", endpoints=endpoints)
    account.prices.regions[G5].remove("us-east-1")
    done = logitgate("doctor", "prod")
    failed = [line.split()[1:3] for line in done.stdout.splitlines() if line.startswith("failed")]
    assert failed == [["region", "us-east-1"], ["model", "new"]]
    assert "shadow.instance" in done.stdout
    assert re.search("^ok +disk +gpu's shadow", done.stdout, re.MULTILINE)
    assert "gpu: $822 a month\n  gpu's shadow: $1,028 a month\n  together: $1,850" in done.stdout
    assert numbers(line_with(done.stdout, "dashboard")) == [3.30]


def test_doctor_counts_the_shadow_of_an_endpoint_that_it_is_given_by_name(account, logitgate):
    account.sagemaker.add("Triage", {G6: 1}, release="r1")
    account.add_shadow("Triage", G6)
    found = json.loads(logitgate("doctor", "Triage", "--json").stdout)
    [quota] = [it for it in found["findings"] if it["check"] == "quota" and G6 in it["message"]]
    assert (quota["state"], numbers(quota["message"])) == ("ok", [8, 2, 4])
    assert found["shadows_usd_per_month"] == {"Triage": [822.49] * 2}
    assert found["usd_per_month"] == [1644.98] * 2


def test_status_shows_the_shadow_apart(account, edit, logitgate):
    edit(SHADOW | {"instance": G5})
    account.deploy("gpu", {G6: 1})
    [row] = json.loads(logitgate("status", "dev", "--json").stdout)["endpoints"]
    assert (row["pools"], row["usd_per_day"], row["notes"]) == ({G6: 1}, 27.04, [])
    edit(None)
    _, _, shadow, note, *_ = logitgate("status", "dev").stdout.splitlines()
    release = row["shadow"]["release"]
    assert shadow.split() == ["shadow", "29%", "copied", release, "1", G5, "$33.79"]
    assert re.search(f"{release}.*{G5}.*29%.*manifest.*none", note)


def test_smoke_and_promote_notice_a_shadow_that_sagemaker_rolled_back(account, edit):
    edit(None)
    account.deploy("gpu", {G6: 0})  # Without an instance, smoke sends no request.
    edit(SHADOW)
    [finding] = smoke(*select(account.folder, "dev"), wait_seconds=0)
    assert finding.state == "failed" and "no shadow" in finding.message
    manifest = account.manifest
    assert verify(Aws(), manifest, "dev", planned(manifest, "dev"), print) == (
        f"gpu: {finding.message}"
    )
