"""An endpoint that scales to zero sleeps, wakes, rolls and goes, whatever SageMaker does."""

import pytest

from logitgate.aws.account import Aws
from logitgate.aws.cdk import CdkError
from logitgate.aws.live import live_endpoint
from logitgate.bulk.batch.job import plan_job
from logitgate.client import WakingError
from logitgate.errors import LogitgateError
from logitgate.operations.findings import CheckStatus
from logitgate.operations.status import status
from logitgate.operations.waking import wake
from tests.lifecycle.site import OTHER_TYPE, TYPE
from tests.rehearsal.cloud.calls import Caller, RefusalError
from tests.rehearsal.cloud.endpoint_resource import LENIENT, STRICT

pytestmark = pytest.mark.rehearsal

NAME = "logitgate-dev-a"


def fall_asleep(site):
    site.cloud.clock.settle(hours=1)
    assert (site.served().get("a"), site.endpoint("a").fleet.count) == (None, 0)


@pytest.fixture
def keys(site):
    """Those of the endpoint a, which is deployed and asleep."""
    keys = site.add("a", instances=[TYPE, OTHER_TYPE], scaling={"min": 0, "max": 2})
    site.use_pipeline_role()
    site.promote()
    fall_asleep(site)
    return keys


def wake_a(site, **options):
    site.sign_in()
    return wake(aws := Aws(), [live_endpoint(aws, NAME)], print, **options).get(NAME)


def refusals(site):
    return [str(it) for it in site.doctor() if it.state is CheckStatus.FAILED]


def break_model(site, monkeypatch):
    """Pins a new model for a, whose container never turns healthy."""
    bad, serve = site.pin("a", "bad"), site.cloud.engine.serve

    def unless_bad(*arguments):
        if (container := serve(*arguments)).sha256 == bad:
            raise RefusalError("Failed", "The container did not pass the ping health check")
        return container

    monkeypatch.setattr(site.cloud.engine, "serve", unless_bad)


def test_status_follows_it_from_sleep_through_a_shortage_to_service(site, keys):
    def shown():
        site.sign_in()
        [row] = status(site.folder, "dev")
        assert row.release == row.expected_release and not row.broken
        return row.asleep, row.pools, " ".join(row.notes)

    assert shown() == (True, {}, "it is asleep, until a request or logitgate wake wakes it")
    site.cloud.sagemaker.sold_out |= {TYPE, OTHER_TYPE}
    assert wake_a(site).code == "no_capacity"
    site.cloud.sagemaker.sold_out.remove(OTHER_TYPE)
    assert isinstance(wake_a(site, seconds=0), WakingError)
    assert shown() == (True, {}, "it is waking")
    assert wake_a(site) is None and site.served() == site.wanted()
    assert shown()[:2] == (False, {OTHER_TYPE: 1})
    component = site.endpoint("a").component
    site.cloud.clock.advance_until(lambda: not component.desired)  # Its copy is about to stop.
    assert wake_a(site) is None
    site.cloud.clock.advance(20 * 60)
    assert site.served() == site.wanted()


def test_a_lack_of_quota_to_wake_does_not_roll_a_release_back(site, keys, monkeypatch):
    def refuse(_):
        raise RefusalError("Failed", "ResourceLimitExceeded: the account-level service limit is 1")

    site.pin("a", 2)
    with monkeypatch.context() as patch:
        patch.setattr(site.endpoint("a"), "choose_type", refuse)
        with pytest.raises(LogitgateError, match="a is not verified"):
            site.promote()
    site.promote()
    assert site.served() == site.wanted()


@pytest.mark.parametrize("reading", [STRICT, LENIENT], ids=str)
def test_a_model_that_cannot_start_is_undone_and_a_good_one_rolls(site, keys, monkeypatch, reading):
    site.cloud.cloudformation.reading, first, config = reading, site.wanted(), site.configs()
    break_model(site, monkeypatch)
    with pytest.raises(LogitgateError, match="did not pass the ping health check"):
        site.promote()
    assert wake_a(site) is None and site.served() == first

    site.pin("a", "good")  # This time the update starts a copy beside the old one.
    site.promote()
    assert site.served() == site.wanted() != first and site.configs() == config
    fall_asleep(site)
    site.rollback()
    assert wake_a(site) is None and site.served() == first


def test_a_batch_job_takes_its_model_from_the_component(site, keys):
    site.sign_in(admin=True)
    [(_, model)] = site.cloud.models.models
    assert plan_job(Aws(), NAME, None).model == model


def test_a_promotion_waits_for_it_to_finish_waking(site, keys):
    assert "a keeps its fleet" in [it.message for it in site.doctor()]
    keys["scaling"]["max"] = 3
    assert "a gets a new fleet" in [it.message for it in site.doctor()]
    site.slow_down("a", "copy", 1500)
    wake_a(site, seconds=0)
    site.pin("a", 2)
    site.promote()
    assert site.served() == site.wanted()


def test_removing_it_while_it_wakes_leaves_nothing_that_bills(site, keys):
    site.slow_down("a", "copy", 3000)
    wake_a(site, seconds=0)
    site.add("b")
    del site.keys["endpoints"]["a"]
    site.promote()
    assert not (site.endpoint("a") or site.cloud.components.all)


def test_doctor_explains_what_cannot_change_in_place_and_a_new_name_works(site, keys):
    deployed = site.state()
    site.keys["network_isolation"] = False
    assert "cannot change the network or the key of a" in refusals(site)[0]
    for change, explained in (
        ({"instances": [TYPE]}, "cannot change the instance types of a"),
        ({"scaling": {}}, "cannot stop a from scaling to zero in place; give the endpoint a new"),
    ):
        site.restore(deployed)
        site.keys["endpoints"]["a"] |= change
        assert explained in refusals(site)[0]
    with pytest.raises(CdkError, match="keeps its types, role, network and key"):
        site.cdk_deploy()
    site.stack_client().mend()

    site.keys["endpoints"]["b"] = site.keys["endpoints"].pop("a")
    site.promote()
    assert site.served() == site.wanted() and not site.cloud.components.all
    site.keys["endpoints"]["b"]["scaling"] = {"min": 0}
    assert "cannot make b scale to zero in place" in refusals(site)[0]


def test_a_name_that_has_changed_sides_stops_a_rollback_and_a_leftover_stops_doctor(site, keys):
    def call(operation, **request):
        site.cloud.call(Caller(site.place), "sagemaker", operation, request)
        site.cloud.clock.settle()

    call("DeleteEndpoint", EndpointName=NAME)
    assert "delete-inference-component" in refusals(site)[0]
    call("DeleteInferenceComponent", InferenceComponentName=NAME)
    site.cloud.call(
        Caller(site.place), "cloudformation", "DeleteStack", {"StackName": site.stack.name}
    )
    site.cloud.clock.settle()
    del keys["scaling"]
    site.pin("a", 2)
    site.promote()
    with pytest.raises(LogitgateError, match="cannot make a scale to zero in place"):
        site.rollback()
