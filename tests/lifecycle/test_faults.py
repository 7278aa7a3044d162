"""Ways in which AWS's own rules break a careless deploy, each by itself."""

import pytest

from logitgate.aws.account import Aws
from logitgate.errors import LogitgateError
from logitgate.operations.findings import CheckStatus
from logitgate.promotion import candidates
from logitgate.promotion.lock import LockError
from tests.lifecycle.site import CANDIDATE, TYPE, VPC, KilledError
from tests.support.account import create_key

pytestmark = pytest.mark.rehearsal

GB = 10**9


def refusals(site):
    return [str(it) for it in site.doctor() if it.state is CheckStatus.FAILED]


@pytest.mark.parametrize(
    "edit",
    [{"scaling": {"max": 3}}, {"update": {"bake_minutes": 9}}, {"alarms": {"latency_ms": 900}}],
    ids=str,
)
def test_an_edit_that_changes_only_the_endpoint_gets_a_new_config(site, edit):
    keys = site.add("a", kind="chat")
    site.cdk_deploy()
    keys |= edit
    site.cdk_deploy()
    del keys[next(iter(edit))]
    site.cdk_deploy()
    assert len(site.cloud.sagemaker.configs) == 1


@pytest.mark.parametrize(("size", "instance"), [(4.6, "ml.c5.xlarge"), (40, "ml.m7i.4xlarge")])
def test_a_model_that_fits_the_memory_fits_the_volume(site, size, instance):
    site.add("a", instances=[instance])
    site.pin("a", size=int(size * GB))
    site.cdk_deploy()
    assert site.served() == site.wanted()


@pytest.mark.parametrize(
    ("size", "instances", "way"),
    [
        (4.6, ["ml.c5d.xlarge", TYPE], ["ml.c5d.xlarge"]),
        (4.6, ["ml.c5d.xlarge", TYPE], [TYPE]),
    ],
)
def test_doctor_refuses_a_volume_that_cannot_grow(site, size, instances, way):
    keys = site.add("a", instances=instances)
    site.pin("a", size=int(size * GB))
    assert "a disk of" in refusals(site)[0]
    with pytest.raises(LogitgateError, match="does not fit on the volume"):
        site.cdk_deploy()
    keys["instances"] = way
    site.promote()
    assert site.served() == site.wanted()


@pytest.mark.parametrize("leaving", ["the vpc", "the endpoint", "the stack"])
def test_the_role_outlives_sagemakers_cleanup(site, leaving):
    site.add("a")
    site.add("b")
    key = create_key(site.cloud.client("kms", site.place))
    site.keys |= {"vpc": VPC, "kms_key": key}
    site.cdk_deploy()
    if leaving == "the stack":
        site.stack.start_delete()
    else:
        site.keys.pop("vpc") if leaving == "the vpc" else site.keys["endpoints"].pop("b")
        site.cdk_deploy()
    site.cloud.clock.settle()
    assert not site.cloud.sagemaker.leaks and site.cloud.sagemaker.cleanups


def test_a_rollback_during_a_promotion_ends_whole_and_holds_the_bad_release(site):
    site.add("a")
    site.promote()
    good = site.wanted()
    site.pin("a", "bad")
    site.when(lambda: site.status("a") == "Updating", site.rollback)
    with pytest.raises(LockError):
        site.promote()
    assert (site.served(), site.stack.status) == (good, "UPDATE_ROLLBACK_COMPLETE")
    with pytest.raises(LogitgateError, match="what was rolled back"):
        site.promote()


def test_a_rollback_that_fails_keeps_its_hold_and_lets_a_fix_through(site):
    site.add("a")
    site.promote()
    site.pin("a", "bad")
    site.promote()
    site.cloud.alarms.ringing = lambda _: True
    with pytest.raises(LogitgateError, match="rolled back"):
        site.rollback()
    site.cloud.alarms.ringing = lambda _: False
    assert (site.served(), site.stack.status) == (site.wanted(), "UPDATE_ROLLBACK_COMPLETE")
    with pytest.raises(LogitgateError, match="what was rolled back"):
        site.promote()
    site.pin("a", "fixed")
    site.promote()
    assert site.served() == site.wanted() and site.history().holds()


@pytest.mark.parametrize("capacity", [True, False])
def test_a_promotion_waits_for_a_scaling_step(site, capacity):
    site.add("a", scaling={"max": 3})
    site.promote()
    site.cloud.sagemaker.sold_out |= set() if capacity else {TYPE}
    site.endpoint("a").scale(2)
    site.cloud.clock.advance_until(lambda: capacity or site.status("a") == "RollingBack")
    site.cloud.sagemaker.sold_out.clear()
    site.pin("a", "new")
    site.promote()
    assert site.served() == site.wanted()


def test_a_scaling_step_that_fails_after_the_update_is_no_fault_of_the_release(site):
    def scale_in_vain():
        site.cloud.sagemaker.sold_out.add(TYPE)
        site.slow_down("a", "scale", 1)
        site.slow_down("a", "revert", 3000)
        site.endpoint("a").scale(2)
        site.cloud.clock.advance(2)

    site.add("a", scaling={"max": 3})
    site.promote()
    site.pin("a", "new")
    site.when(lambda: site.stack.status.startswith("UPDATE_COMPLETE"), scale_in_vain)
    site.promote()
    assert (site.status("a"), site.served()) == ("RollingBack", site.wanted())


@pytest.mark.parametrize("command", ["promote", "rollback"])
def test_an_endpoint_that_begins_to_scale_just_before_its_update_is_tried_again(site, command):
    site.add("a", scaling={"max": 3})
    site.promote()
    first = site.wanted()
    site.pin("a", "second")
    site.promote()
    site.pin("a", "third")

    def scale_first(*change, **how):
        del site.stack.start
        site.endpoint("a").scale(2)
        site.stack.start(*change, **how)

    site.stack.start = scale_first
    getattr(site, command)()
    assert "in-progress" in str(site.stack.events)
    assert site.served() == (site.wanted() if command == "promote" else first)


@pytest.mark.parametrize("command", ["promote", "rollback"])
def test_new_limits_that_meet_a_scaling_step_are_tried_again(site, command):
    keys = site.add("a", scaling={"max": 3})
    site.promote()
    keys["scaling"] = {"max": 4}
    site.pin("a", "second")
    site.promote()
    keys["scaling"] = {"max": 5}
    call = site.cloud.call

    def scale_first(caller, service, operation, request):
        if operation == "RegisterScalableTarget":
            del site.cloud.call
            site.endpoint("a").scale(2)
        return call(caller, service, operation, request)

    site.cloud.call = scale_first
    getattr(site, command)()
    assert "should be in 'InService'" in str(site.stack.events)
    [target] = site.cloud.scaling.targets.values()
    assert target["MaxCapacity"] == (5 if command == "promote" else 3)


@pytest.mark.parametrize(
    ("tags", "reason"), [({"Team": "a", "team": "b"}, "insensitive"), ({"k" * 128: "v"}, "127")]
)
def test_doctor_refuses_tags_that_some_service_would(site, tags, reason):
    site.add("a")
    site.keys["tags"] = tags
    assert "tags" in refusals(site)[0]
    with pytest.raises(LogitgateError, match=reason):
        site.cdk_deploy()


def test_doctor_refuses_a_key_that_log_groups_may_not_use(site):
    site.add("a")
    site.keys["kms_key"] = create_key(site.cloud.client("kms", site.place), services=[])
    assert "keeps log groups from using it" in refusals(site)[0]
    with pytest.raises(LogitgateError, match="not allowed to be used"):
        site.cdk_deploy()


@pytest.mark.parametrize("leaving", ["the endpoint", "the stack"])
def test_an_invoke_policy_that_is_still_attached_keeps_no_endpoint_billing(site, leaving):
    site.add("a")
    site.add("b")
    site.promote()
    iam, ssm = (site.cloud.client(it, site.place) for it in ("iam", "ssm"))
    policy = ssm.get_parameter(Name="/logitgate/dev/b/invoke-policy")["Parameter"]["Value"]
    iam.create_user(UserName="application")
    iam.attach_user_policy(UserName="application", PolicyArn=policy)
    stack = site.stack
    if leaving == "the stack":
        stack.start_delete()
        site.cloud.clock.settle()
    else:
        del site.keys["endpoints"]["b"]
        site.promote()
    assert "attached" in str(stack.events)
    assert list(site.served()) == ([] if leaving == "the stack" else ["a"])


def certify(site, interruption):
    site.add("a")
    site.use_pipeline_role()
    site.sign_in()
    site.when(lambda: site.status("candidate-0123abcd") == "Creating", interruption)
    with candidates.deployed(Aws(), site.folder, CANDIDATE, print):
        pytest.fail("it was not interrupted")


def press_control_c():
    raise KeyboardInterrupt


def remains(site):
    everything = [*site.cloud.cloudformation.stacks, *site.cloud.sagemaker.endpoints]
    return [name for _, name in everything if "candidate" in name]


def test_a_certification_that_is_interrupted_while_its_endpoint_starts_removes_it(site):
    with pytest.raises(KeyboardInterrupt):
        certify(site, press_control_c)
    assert not remains(site)


def test_a_candidate_removes_itself_after_its_maker_is_killed(site):
    with pytest.raises((KilledError, LogitgateError)):
        certify(site, site.kill)
    site.cloud.clock.advance(5.5 * 3600)
    assert site.served()
    site.cloud.clock.advance(3600)
    assert not remains(site) and not site.cloud.scheduler.schedules


@pytest.mark.parametrize("then", ["a sweep", "its schedule"])
def test_a_candidate_whose_delete_failed_goes_later(site, then):
    """GitHub kills a cancelled job ten seconds after it has interrupted it."""
    site.when(lambda: "DELETE_FAILED" in str(site.cloud.cloudformation.by_id), site.kill)
    with pytest.raises(KilledError):
        certify(site, press_control_c)
    site.cloud.clock.advance(1800)
    assert site.served()
    if then == "a sweep":
        site.sign_in()
        candidates.sweep(Aws(), "dev", print)
    else:
        site.cloud.clock.advance(6 * 3600)
    assert not remains(site)
