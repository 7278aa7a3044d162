"""What a gated environment keeps: its history, models, images and logs, and its decisions."""

import pytest

from logitgate.aws import names
from logitgate.aws.account import Aws
from logitgate.aws.cdk import CdkError
from logitgate.aws.cloudformation import Stack
from logitgate.errors import LogitgateError
from logitgate.operations.findings import CheckStatus
from tests.lifecycle.site import DOOR

pytestmark = pytest.mark.rehearsal


@pytest.fixture(autouse=True)
def endpoint(site):
    site.add("a")


def kept(site):
    """The objects, images and log groups that exist."""
    s3, logs = (site.cloud.client(it, site.place) for it in ("s3", "logs"))
    found = {it["logGroupName"] for it in logs.describe_log_groups()["logGroups"]}
    bucket = names.bucket_name("dev", site.place.account, site.place.region)
    if bucket in [it["Name"] for it in s3.list_buckets()["Buckets"]]:
        objects = s3.list_objects_v2(Bucket=bucket).get("Contents", [])
        found |= {it["Key"] for it in objects}
    images = site.cloud.look(site.place, "ecr:ListImages", repositoryName="logitgate/dev/cpu")
    return found | {f"image {it['imageTag']}" for it in (images or {}).get("imageIds", [])}


def storage(site):
    return site.cloud.cloudformation.stacks[site.place, names.stack_name("dev", "storage")]


def destroy(site):
    site.sign_in(admin=True)
    for part in ("endpoints", "storage"):
        stack = Stack(Aws(), names.stack_name("dev", part))
        stack.start_delete()
        assert not stack.finish_delete()


def failures(site):
    return [str(it) for it in site.doctor() if it.state is CheckStatus.FAILED]


def test_a_gate_retains_a_deployed_environment_and_replaces_or_empties_nothing(site):
    site.promote()
    before, mark, configs = kept(site), len(storage(site).events), site.configs()
    for start in ("history/entries/", "releases/", "image ", "/aws/sagemaker/", "StorageBuildLogs"):
        assert [it for it in before if it.startswith(start)], start

    site.keys["gate"] = True
    site.promote()
    made_or_deleted = {
        it["LogicalResourceId"]
        for it in storage(site).events[mark:]
        if it["ResourceStatus"].startswith(("CREATE", "DELETE"))
    }
    assert made_or_deleted and all("AutoDeleteObjects" in it for it in made_or_deleted)
    assert kept(site) >= before and site.configs() == configs
    destroy(site)
    assert kept(site) >= before


def test_a_retention_ends_only_when_the_file_says_so(site):
    site.keys["gate"] = True
    site.promote()
    before, mark = kept(site), len(storage(site).events)
    del site.keys["gate"]
    [failure] = failures(site)
    assert "write retain: true" in failure
    with pytest.raises(CdkError, match="Write retain: true"):
        site.cdk_deploy()
    touched = {it["ResourceType"] for it in storage(site).events[mark:]}
    assert not touched & {"AWS::S3::Bucket", "AWS::ECR::Repository"}
    assert storage(site).status == "UPDATE_ROLLBACK_COMPLETE" and kept(site) >= before

    site.keys["retain"] = False
    site.promote()
    assert kept(site) >= before
    destroy(site)
    assert kept(site) == set()


def test_a_destroy_after_a_refused_deploy_keeps_everything(site):
    site.keys["gate"] = True
    site.promote()
    before = kept(site)
    del site.keys["gate"]
    with pytest.raises(CdkError):
        site.cdk_deploy()
    destroy(site)
    assert kept(site) >= before


def test_a_deploy_that_begins_a_retention_can_be_undone(site):
    site.promote()
    before, stack = kept(site), storage(site)
    site.keys["gate"] = True
    mark, asked = len(stack.events), set()

    def cancel(_, action, __):
        asked.add((action, stack.status))
        logs = [it for it in stack.events[mark:] if it["ResourceType"] == "Custom::LogitgateLogs"]
        if logs and stack.status == "UPDATE_IN_PROGRESS":
            stack.cancel()

    site.cloud.watchers.append(cancel)
    with pytest.raises(CdkError, match="UPDATE_ROLLBACK_COMPLETE"):
        site.cdk_deploy()
    assert ("cloudformation:DescribeStacks", "UPDATE_ROLLBACK_IN_PROGRESS") in asked
    assert kept(site) >= before


def test_a_destroyed_environment_is_deployed_again_with_its_history(site):
    site.keys["gate"] = True
    first = site.promote().entry
    destroy(site)
    before = kept(site)
    [failure] = failures(site)
    assert "deploy dev/Storage --import-existing-resources" in failure
    with pytest.raises(CdkError, match="already exists"):
        site.cdk_deploy()
    with pytest.raises(CdkError, match="needs a static name"):
        site.assembly(site.folder).deploy("dev/Storage", imports=True)
    assert kept(site) >= before

    site.keys |= {"account": site.place.account, "region": site.place.region}
    site.save()
    site.assembly(site.folder).deploy("dev/Storage", imports=True)
    site.promote()
    assert kept(site) >= before and site.served() == site.wanted()
    assert site.history().entries[0] == first


def test_promote_refuses_to_drop_a_live_decision_whose_files_are_all_gone(site):
    site.keys["gate"] = True
    site.decisions["door"] = DOOR | {"advisory": True}
    site.use_pipeline_role()
    site.promote()
    del site.decisions["door"]
    with pytest.raises(LogitgateError, match=r"would stop serving door.*not_served: \[door\]"):
        site.promote()
    assert site.history().live_decisions() == {"door"}
    site.keys["not_served"] = ["door"]
    site.promote()
    assert site.history().live_decisions() == set()
