"""Which entry a rollback chooses from each state of the stack. The rehearsal runs whole ones."""

import json

import pytest

from logitgate.aws.cloudformation import Snapshot
from logitgate.errors import LogitgateError
from logitgate.promotion import rollback as module
from logitgate.promotion.history import History, Pending
from logitgate.releases.served import DeployedRelease
from logitgate_build.layout import SERVED
from tests.support.aws_services import RefusalError, SageMaker
from tests.support.scripted_stack import ScriptedStack

TYPE = "ml.c7i.xlarge"
CLEANING = "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS"


def endpoints(name):
    fields = dict.fromkeys(("kind", "model", "prompt", "image_tag", "decisions"), "same")
    return {"cpu": DeployedRelease(release=name, sha256=name, instances=[TYPE], **fields)}


class EndpointsStack(ScriptedStack):
    """Its template holds only the name of the release that it serves."""

    def __init__(self, bucket, sagemaker):
        super().__init__()
        self.bucket, self.sagemaker = bucket, sagemaker

    def serve(self, name):
        self.name, self.template = name, json.dumps({"name": name})
        self.endpoint = self.sagemaker.add("logitgate-prod-cpu", {TYPE: 1}, release=name)
        self.bucket.write(SERVED, {"endpoints": {"cpu": endpoints(name)["cpu"].model_dump()}})

    def update_stack(self, request):
        if self.endpoint["EndpointStatus"] != "InService":
            raise RefusalError("ValidationError", "the endpoint is changing")
        if not (
            template := self.bucket.read(request["TemplateURL"].split(self.bucket.name)[1][1:])
        ):
            raise RefusalError("ValidationError", "the template is gone")
        reply = super().update_stack(request)
        self.serve(template["name"])
        return reply


@pytest.fixture
def stack(bucket, monkeypatch):
    """After the promotions of a and then b."""
    with SageMaker() as sagemaker, EndpointsStack(bucket, sagemaker) as stack:
        for service in (sagemaker, stack):
            monkeypatch.setenv(service.variable, service.url)
        history = History(bucket)
        for name in "ab":
            stack.serve(name)
            history.append(
                action="promote",
                endpoints=endpoints(name),
                **history.archive(Snapshot({"name": name}, {})),
            )
        yield stack


def roll_back(stack):
    """Returns the release that is then served, and those that are held."""
    module.rollback(stack.bucket.aws, "prod", print)
    history = History(stack.bucket)
    assert not history.pending()
    return stack.name, [hold.marks["sha256"] for _, hold in history.holds()]


def promote_c(stack):
    History(stack.bucket).begin(Pending(action="promote", by="ci", endpoints=endpoints("c")))


@pytest.mark.parametrize(
    ("promoting", "statuses", "serving", "expected"),
    [
        (False, ["UPDATE_COMPLETE"], "b", ("a", ["b"])),
        (False, ["UPDATE_COMPLETE"], "c", ("b", ["c"])),
        (False, ["UPDATE_IN_PROGRESS"], "b", ("b", [])),
        (False, [CLEANING, CLEANING, CLEANING, "UPDATE_COMPLETE"], "c", ("b", ["c"])),
        (True, ["UPDATE_COMPLETE"], "b", ("a", ["b"])),
        (True, ["UPDATE_COMPLETE"], "c", ("b", ["c"])),
        (True, ["UPDATE_IN_PROGRESS"], "b", ("b", ["c"])),
        (True, ["UPDATE_ROLLBACK_FAILED"], "b", ("b", ["c"])),
    ],
)
def test_it_leaves_what_is_served_or_arriving(stack, promoting, statuses, serving, expected):
    if promoting:
        promote_c(stack)
    stack.statuses = list(statuses)
    stack.serve(serving)
    assert roll_back(stack) == expected


def test_an_interrupted_rollback_goes_no_further_when_run_again(stack):
    def interrupt(**_):
        raise KeyboardInterrupt

    promote_c(stack)
    stack.statuses = ["UPDATE_IN_PROGRESS"]
    events = stack.bucket.aws.client("cloudformation").meta.events
    events.register("before-send.cloudformation.UpdateStack", interrupt)
    with pytest.raises(KeyboardInterrupt):
        roll_back(stack)
    events.unregister("before-send.cloudformation.UpdateStack", interrupt)
    assert roll_back(stack) == ("b", ["c"])


def test_a_second_rollback_never_returns_to_what_the_first_left(stack):
    roll_back(stack)
    with pytest.raises(LogitgateError, match="no earlier release"):
        roll_back(stack)


def test_a_refused_rollback_blocks_no_promotion(stack):
    for key in stack.bucket.keys("history/templates/"):
        stack.bucket.delete(key)
    with pytest.raises(LogitgateError, match="the template is gone"):
        roll_back(stack)
    assert not History(stack.bucket).pending()


def test_an_endpoint_that_scales_is_waited_for_and_is_no_fault(stack, monkeypatch):
    stack.endpoint["EndpointStatus"] = "Updating"
    assert module.description_fault(stack.bucket.aws, "prod", "cpu", endpoints("b")["cpu"]) is None
    monkeypatch.setattr("time.sleep", lambda _: stack.endpoint.update(EndpointStatus="InService"))
    assert roll_back(stack) == ("a", ["b"])
