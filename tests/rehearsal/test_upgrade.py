"""An environment that a released logitgate deployed, in the hands of this code."""

import pytest

from tests.rehearsal.project import COLD_APP, ONE, Project
from tests.support.releases import unpack_release

pytestmark = pytest.mark.rehearsal

RELEASES = ("7d67160", "68d429d")
STATEFUL = ("Bucket", "Repository", "LogGroup", "Topic", "Endpoint", "LogitgateLogs")
DOOR = {"decision": {"id": "1", "name": "door", "state": "d1"}}


@pytest.fixture
def released(commit, tmp_path_factory):
    return unpack_release(commit, tmp_path_factory.mktemp(commit))


@pytest.fixture
def project(cloud, base_image, app, tmp_path):
    """Each release starts from a repository of its own."""
    yield Project(cloud, tmp_path, base_image, app)
    cloud.sagemaker.stop()


def stateful(project, name):
    """The id of each such resource's latest event, which any change to it would move."""
    return {
        (event["LogicalResourceId"], event["PhysicalResourceId"]): event["EventId"]
        for part in ("storage", "endpoints")
        for event in project.stack(name, part).events
        if event["ResourceType"].endswith(STATEFUL)
        if event["ResourceStatus"].startswith(("CREATE", "DELETE"))
    }


def served(project, name):
    result = project.ask(name, DOOR)["result"]
    assert result["action"] == "automate", result
    return result["model"]["release"], result["model"]["image"], result["option_logits"]


@pytest.mark.parametrize("commit", RELEASES)
def test_an_upgrade_replaces_nothing_stateful_and_can_be_rolled_back(
    project, commit, released, tiny
):
    name = f"old{commit[:2]}"
    project.pin(tiny(12, 6))
    project.environment(name, ONE, gate="true")
    project.add_door()
    with project.running(released, app=COLD_APP.removeprefix("--app=")):
        project.logitgate(name, "certify", "--all", "--each-pool", "--in", name)
        project.logitgate(name, "promote", name)
    before, made, stored = (
        served(project, name),
        stateful(project, name),
        project.stored(name, "releases/"),
    )
    assert ("logitgate:fleet" in str(project.stack(name).template)) == (commit != "7d67160")
    assert len(made) >= 6

    assert "AutoDeleteObjects" in str(project.stack(name, "storage").template)
    assert "gate: passed" in project.logitgate(name, "promote", name)
    assert "AutoDeleteObjects" not in str(project.stack(name, "storage").template)
    release, image, logits = served(project, name)
    assert release != before[0] and image != before[1] and logits == before[2]

    project.logitgate(name, "rollback", name)
    assert served(project, name) == before
    assert stateful(project, name) == made
    assert stored.items() <= project.stored(name, "releases/").items()
    assert [it["action"] for it in project.entries(name)] == ["promote", "promote", "rollback"]
    with project.running(released):
        assert "rollback" in project.logitgate(name, "history", name)
