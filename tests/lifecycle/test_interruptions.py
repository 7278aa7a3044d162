"""Each interruption of a promotion, while an endpoint is in each passing state.

The promotion changes `slow`, which takes long to start, and does something to `subject`, which is
then kept in the state under test.
"""

import itertools
from contextlib import suppress

import pytest

from logitgate.errors import LogitgateError
from logitgate.promotion.history import Hold
from tests.lifecycle.effort import readings
from tests.lifecycle.site import OTHER_TYPE, TYPE, KilledError
from tests.rehearsal.cloud.endpoint_resource import LENIENT, STRICT

pytestmark = pytest.mark.rehearsal

LONG = 3000
EARLIER_HOLD = Hold(endpoint="slow", marks={"sha256": "of an earlier rollback"})


def creating(site):
    site.add("newcomer")
    site.slow_down("newcomer", "provision", LONG)
    return lambda: site.status("newcomer") == "Creating"


def updating(site):
    site.pin("subject", "new")
    site.slow_down("subject", "provision", LONG)
    return lambda: site.status("subject") == "Updating"


def baking(site):
    site.pin("subject", "new")
    site.keys["endpoints"]["subject"]["update"] = {"bake_minutes": 60}
    return lambda: (coming := site.endpoint("subject").coming) and coming.container


def rolling_back(site):
    site.pin("subject", "new")
    site.cloud.alarms.ringing = lambda name: "subject" in name
    site.slow_down("subject", "revert", LONG)
    return lambda: site.status("subject") == "RollingBack"


def after_its_update(site, action, status):
    new = site.pin("subject", "new")
    site.when(lambda: site.status("subject") == "InService" and new in str(site.served()), action)
    return lambda: new in str(site.served()) and site.status("subject") == status


def system_updating(site):
    site.slow_down("subject", "scale", LONG)
    return after_its_update(site, lambda: site.endpoint("subject").maintain(), "SystemUpdating")


def scaling(site):
    site.slow_down("subject", "scale", LONG)
    return after_its_update(site, lambda: site.endpoint("subject").scale(2), "Updating")


def scaling_in_vain(site):
    def scale():
        site.cloud.sagemaker.sold_out.add(TYPE)
        site.endpoint("subject").scale(2)

    site.slow_down("subject", "revert", LONG)
    reached = after_its_update(site, scale, "RollingBack")
    site.when(reached, lambda: site.cloud.sagemaker.sold_out.discard(TYPE))
    return reached


def deleting(site):
    del site.keys["endpoints"]["subject"]
    site.slow_down("subject", "delete", LONG)
    return lambda: site.status("subject") == "Deleting"


def scaling_when_removed(site):
    del site.keys["endpoints"]["subject"]
    site.slow_down("subject", "scale", LONG)
    site.when(lambda: site.status("slow") == "Updating", lambda: site.endpoint("subject").scale(2))
    return lambda: site.status("subject") == "Updating"


def lose_capacity(site):
    site.cloud.sagemaker.sold_out.add(OTHER_TYPE)
    if site.status("slow") == "InService":
        site.endpoint("slow").scale(2)


def ring(site):
    """The alarms of every fleet that this promotion starts."""
    first = tuple(name for _, name in site.cloud.sagemaker.configs)[:2]
    site.cloud.alarms.ringing = lambda name: not name.endswith(first)


def calm(site):
    site.cloud.sagemaker.sold_out.clear()
    site.cloud.alarms.ringing = lambda _: False


def roll_back(site):
    calm(site)
    site.rollback()


STATES = [
    *(creating, updating, baking, rolling_back, system_updating),
    *(scaling, scaling_in_vain, deleting, scaling_when_removed),
]
INTERRUPTIONS = {
    "rollback": roll_back,
    "kill, then rollback": lambda site: site.kill(),
    "kill, then promote": lambda site: site.kill(),
    "capacity": lose_capacity,
    "alarm": ring,
}


@pytest.mark.parametrize(
    ("state", "interruption", "reading"),
    [
        (*pair, reading)
        for number, pair in enumerate(itertools.product(STATES, INTERRUPTIONS))
        for reading in readings(number)
    ],
    ids=lambda it: getattr(it, "__name__", str(it)),
)
def test_the_stack_ends_whole_with_its_holds_and_nothing_extra_bills(
    site, state, interruption, reading
):
    site.cloud.cloudformation.reading = reading
    site.add("slow", instances=[OTHER_TYPE], scaling={"max": 2})
    site.add("subject", scaling={"max": 2})
    site.use_pipeline_role()
    site.promote()
    history, old = site.history(), site.wanted()
    history.append(**dict(history.last) | {"action": "rollback", "holds": [EARLIER_HOLD]})

    bad = site.pin("slow", "new")
    site.slow_down("slow", "provision", 0.8 * LONG)  # It ends while the subject is in its state.
    site.when(state(site), lambda: INTERRUPTIONS[interruption](site))
    with suppress(LogitgateError, KilledError):
        site.promote()
    assert site.triggered
    calm(site)
    if interruption == "kill, then rollback":
        site.rollback()
    elif interruption == "kill, then promote":
        site.promote()

    # CloudFormation deletes the role of an endpoint that it abandons, so that one fails to start.
    site.cloud.iam.denials[:] = [it for it in site.cloud.iam.denials if "newcomerRole" not in it]
    history = site.history()
    assert site.stack.status in ("UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE")
    assert history.ends_with(site.stack_client().snapshot()) and not history.pending()
    recorded = {name: it.sha256 for name, it in history.last.endpoints.items()}
    assert site.served() == recorded and len(site.cloud.sagemaker.endpoints) == len(recorded)
    assert EARLIER_HOLD in [hold for _, hold in history.holds()]
    if "rollback" in interruption:
        assert recorded == old
        assert Hold(endpoint="slow", marks={"sha256": bad}) in [it for _, it in history.holds()]
    elif interruption == "kill, then promote" or state is deleting:
        assert recorded == site.wanted()
    else:
        assert recorded == old
    site.promote(again=True)
    assert site.served() == site.wanted()


@pytest.mark.parametrize("reading", [STRICT, LENIENT], ids=str)
@pytest.mark.parametrize("killed", [False, True])
def test_a_first_deploy_that_fails_while_an_endpoint_starts_leaves_nothing(site, killed, reading):
    site.cloud.cloudformation.reading = reading
    site.add("scarce", instances=[OTHER_TYPE])
    site.use_pipeline_role()
    site.cloud.sagemaker.sold_out.add(OTHER_TYPE)
    reached = creating(site)
    if killed:
        site.when(reached, site.kill)
    with pytest.raises(KilledError if killed else LogitgateError):
        site.promote()
    assert killed or not site.cloud.sagemaker.endpoints
    site.when(lambda: not killed or site.stack.status.startswith("ROLLBACK"), lambda: calm(site))
    site.promote()
    assert site.served() == site.wanted()


def test_a_stack_whose_alarms_revert_its_rollback_is_mended_once_they_are_quiet(site):
    site.add("a")
    site.promote()
    good = site.wanted()
    site.pin("a", "bad")

    def roll_back_under_overload():
        site.when(lambda: site.served() != good, overload)
        with pytest.raises(
            LogitgateError, match="UPDATE_ROLLBACK_FAILED: the update was rolled back"
        ):
            site.rollback()

    def overload():
        site.cloud.alarms.ringing = lambda _: True

    site.when(lambda: site.status("a") == "Updating", roll_back_under_overload)
    with pytest.raises(LogitgateError, match="took over"):
        site.promote()
    assert site.stack.status == "UPDATE_ROLLBACK_FAILED" and site.history().pending().holds
    calm(site)
    with pytest.raises(LogitgateError, match="what was rolled back"):
        site.promote()
    assert (site.served(), site.stack.status) == (good, "UPDATE_ROLLBACK_COMPLETE")


def test_an_alarm_that_sagemaker_heeds_shortens_a_rollback(site):
    def rollback_seconds(reading):
        site.cloud.cloudformation.reading = reading
        site.pin("a", str(reading))
        began = site.cloud.clock.seconds
        site.when(lambda: site.status("a") == "Updating", site.rollback)
        with pytest.raises(LogitgateError, match="took over"):
            site.promote()
        return site.cloud.clock.seconds - began

    site.add("a")
    site.use_pipeline_role()
    site.promote()
    assert rollback_seconds(LENIENT) < rollback_seconds(STRICT) / 2
