import json
import re

import pytest

from logitgate.aws.cloudformation import Snapshot
from logitgate.errors import LogitgateError
from logitgate.promotion.history import History, holds_for
from logitgate.releases.changes import release_changes
from logitgate.releases.served import DeployedRelease, deployment_id
from logitgate_stacks.handler import record_deploy
from tests.support.aws_services import SageMaker
from tests.support.processes import logitgate

# Format 1, as it lies in deployed buckets.
SERVED = {
    "kind": "decision",
    "release": "r1",
    "model": "m",
    "sha256": "s1",
    "prompt": "plain-v1",
    "image_tag": "t1",
    "decisions": "d1",
    "instances": ["ml.c7i.xlarge"],
    "digest": "sha256:1",
}
ENTRY = {
    "version": 1,
    "number": 1,
    "time": "2026-12-25T03:00:00+00:00",
    "action": "promote",
    "by": "ci",
    "endpoints": {"cpu": SERVED},
    "template_id": "t",
    "parameters": {},
    "evidence": {"evidence/route/a.jsonl": "e1"},
    "commit": "abc",
    "override": "an \x1b[2J outage",
    "reason": None,
    "holds": [{"endpoint": "cpu", "marks": {"sha256": "s0"}}],
}


def cpu(**changes):
    return {"cpu": DeployedRelease(**SERVED | changes)}


def test_history_reads_format_1_and_a_later_versions_additions_with_a_broken_manifest(
    bucket, manifests
):
    bucket.write_text("history/entries/000001.json", json.dumps(ENTRY))
    bucket.write_text("history/entries/000002.json", json.dumps(ENTRY | {"version": 2, "new": 1}))
    (manifests / "environments/prod.yaml").write_text("<<<<<<< HEAD\nregion: us-east-1\n")
    shown = logitgate("history", "prod", "--manifests", manifests).stdout
    assert shown.count(f"{deployment_id(cpu())}  2026-12-25T03:00:00+00:00  promote by ci") == 2
    assert "override: an  [2J outage" in shown and "evidence/route/a.jsonl" in shown
    assert deployment_id(cpu()) == "0008f09aaac3"


def test_a_damaged_entry_is_named(bucket):
    bucket.write_text("history/entries/000001.json", "{}")
    with pytest.raises(LogitgateError, match=r"000001\.json is damaged"):
        assert History(bucket).entries


def test_what_a_plain_deploy_left_is_adopted_once_with_its_override(bucket):
    properties = {"Bucket": bucket.name, "Endpoints": {"cpu": SERVED}, "Override": "an outage"}
    record_deploy.on_event({"RequestType": "Create", "ResourceProperties": properties})
    History(bucket).adopt(Snapshot({"Description": "caf\xe9"}, {}))
    History(bucket).adopt(Snapshot({"Description": "caf?"}, {}))
    [entry] = History(bucket).entries
    assert (entry.action, entry.endpoints, entry.override) == ("found", cpu(), "an outage")
    record_deploy.on_event({"RequestType": "Delete", "ResourceProperties": properties})
    assert History(bucket).live().endpoints == {}


@pytest.mark.parametrize(
    ("bad", "later", "held"),
    [
        ({"sha256": "s2"}, {"sha256": "s2", "decisions": "d3"}, True),
        ({"sha256": "s2"}, {"sha256": "s3"}, False),
        ({"image_tag": "t2"}, {"image_tag": "t2", "sha256": "s3"}, True),
        ({"sha256": "s2", "image_tag": "t2"}, {"image_tag": "t2"}, False),
        ({"decisions": "d2"}, {"decisions": "d3"}, False),
    ],
)
def test_a_hold_is_on_what_the_bad_release_brought(bad, later, held):
    [hold] = holds_for(cpu(release="r2", **bad), cpu())
    assert hold.covers(cpu(release="r2", **bad)) and not hold.covers(cpu())
    assert hold.covers(cpu(release="r3", **later)) is held


@pytest.mark.parametrize(
    ("edit", "kinds"),
    [
        ({}, []),
        ({"sha256": "s2"}, ["model"]),
        ({"image_tag": "t2", "decisions": "d2"}, ["image", "policy"]),
    ],
)
def test_a_change_is_named_by_its_kind(edit, kinds):
    assert [change.kind for change in release_changes(cpu(), cpu(**edit))] == kinds


def test_a_rollback_of_what_is_not_deployed_says_where_it_looked(aws):
    done = logitgate("rollback", "prdo")
    assert done.returncode == 2 and re.search('"prdo".*123456789012.*us-east-1', done.stderr)


def test_an_update_that_sagemaker_rolled_back_fails_the_deploy_and_is_not_recorded(
    bucket, monkeypatch
):
    properties = {"Bucket": bucket.name, "Endpoints": {"cpu": SERVED}, "Configs": {"old": "new"}}
    with SageMaker() as sagemaker:
        monkeypatch.setenv(sagemaker.variable, sagemaker.url)
        sagemaker.add("old", {"ml.c7i.xlarge": 1})
        with pytest.raises(RuntimeError, match=r"\bold\b.*rollback"):
            record_deploy.on_event({"RequestType": "Update", "ResourceProperties": properties})
    assert bucket.keys("") == []
