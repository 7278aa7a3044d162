"""An endpoint that scales to zero sleeps after silence, and at no other time.

No test here tells it to sleep or to wake. It follows its stack's alarms and policies.
"""

import os
import subprocess
import sys
from contextlib import closing, suppress
from datetime import timedelta

import pytest

from logitgate.aws.account import Aws
from logitgate.aws.live import live_endpoint
from logitgate.client import WakingError
from logitgate.client.sagemaker import SageMakerTransport
from logitgate.operations.smoke import complete_chat
from logitgate.operations.waking import wake
from tests.lifecycle.assembly import LightAssembly
from tests.rehearsal.cloud.endpoint_resource import LENIENT, STRICT
from tests.support.releases import unpack_release

pytestmark = pytest.mark.rehearsal

NAME = "logitgate-dev-a"
RELEASED = "68d429d"
SYNTHESIZE = """
import json, sys, aws_cdk, logitgate_stacks
context = json.load(open("cdk.json"))["context"] | {"manifests": sys.argv[1]}
logitgate_stacks.add_environments(app := aws_cdk.App(outdir=sys.argv[2], context=context))
app.synth(skip_validation=True)
"""


def deploy(site, **scaling):
    site.add("a", scaling={"min": 0, **scaling})
    site.cdk_deploy()
    return site.endpoint("a").component


def wait(site, minutes):
    """Returns the count of copies that the endpoint was meant to have after each minute."""
    counts = []
    for _ in range(minutes):
        site.cloud.clock.advance(60)
        counts.append(site.endpoint("a").component.desired)
    return counts


def call(site):
    """Sends one request, and says whether it was answered."""
    site.sign_in()
    with closing(SageMakerTransport(NAME)) as transport, suppress(WakingError):
        return bool(complete_chat(transport))
    return False


def wake_all(site):
    site.sign_in()
    live = [live_endpoint(Aws(), f"logitgate-dev-{it}") for it in site.keys["endpoints"]]
    assert wake(Aws(), live, print) == {}


@pytest.mark.parametrize("most", [1, 3])
def test_one_that_is_never_called_sleeps_and_stays_asleep(site, most):
    deploy(site, max=most)
    counts = wait(site, 300)
    assert set(counts[:20]) == {1} and set(counts[35:]) == {0}
    assert site.endpoint("a").fleet.count == 0


@pytest.mark.parametrize("most", [1, 3])
def test_one_that_is_called_every_five_minutes_sleeps_only_when_the_calls_end(site, most):
    deploy(site, max=most)
    for _ in range(18):
        assert call(site) and set(wait(site, 5)) == {1}
    counts = wait(site, 30)
    assert set(counts[:24]) == {1} and counts[-1] == 0


@pytest.mark.parametrize("asleep_for", [4, 120], ids=["just asleep", "long asleep"])
def test_one_that_is_waking_is_not_put_back_to_sleep(site, asleep_for):
    component = deploy(site, max=2)
    assert call(site)
    site.cloud.clock.advance_until(lambda: not component.desired)
    wait(site, asleep_for)
    site.slow_down("a", "copy", 40 * 60)
    site.slow_down("a", "load", 19 * 60)
    assert not call(site)
    site.cloud.clock.advance_until(lambda: component.copies)
    assert set(wait(site, 5)) == {1} and call(site)
    assert set(wait(site, 24)) == {1}


def test_wake_gives_it_half_an_hour_whether_or_not_it_was_asleep(site):
    deploy(site)
    assert call(site)
    wait(site, 25)
    for _ in ("awake", "asleep"):
        wake_all(site)
        counts = wait(site, 45)
        assert set(counts[:24]) == {1} and counts[-1] == 0


def test_one_stays_awake_while_a_command_waits_for_another(site):
    site.add("b", scaling={"min": 0})
    deploy(site)
    wait(site, 60)
    site.slow_down("b", "copy", 37 * 60)
    site.slow_down("a", "copy", 0)
    wake_all(site)
    assert site.served() == site.wanted() and set(wait(site, 10)) == {1}


def test_copies_come_and_go_with_the_load_but_for_the_last(site):
    component = deploy(site, max=4)
    for in_flight, copies in ((8, 4), (2, 2), (1, 1)):
        component.metrics.load = in_flight
        site.cloud.clock.advance_until(lambda due=copies: component.copies == due, hours=1)
    assert set(wait(site, 120)) == {1}


def test_a_busy_period_holds_it_awake_without_a_call_and_then_lets_it_go(site):
    busy = [{"start": "09:00", "end": "12:00", "min": 2}]
    deploy(site, schedule={"time_zone": "UTC", "busy": busy})
    now = site.cloud.clock.now
    morning = (now + timedelta(days=1)).replace(hour=8, minute=0)
    site.cloud.clock.advance(max((morning - now).total_seconds(), 0))
    counts = wait(site, 360)
    assert (set(counts[:58]), set(counts[62:238]), set(counts[243:])) == ({0}, {2}, {0})


def test_a_release_under_load_keeps_its_copies(site):
    site.cloud.cloudformation.reading = LENIENT  # An update sets the count of the template.
    component = deploy(site, max=3)
    component.metrics.load = 6
    assert wait(site, 30)[-1] == 3
    site.pin("a", 2)
    site.when(lambda: component.desired < 3, lambda: None)
    site.cdk_deploy()
    assert site.served() == site.wanted() and not site.triggered


@pytest.mark.parametrize("reading", [STRICT, LENIENT], ids=str)
def test_a_deploy_that_meets_it_falling_asleep_goes_through_and_it_sleeps_again(site, reading):
    site.cloud.cloudformation.reading = reading
    component = deploy(site)
    site.cloud.clock.advance_until(lambda: not component.desired, hours=1)
    site.pin("a", 2)
    site.cdk_deploy()
    assert wait(site, 45)[-1] == 0
    wake_all(site)
    assert site.served() == site.wanted()


def test_one_that_a_release_left_awake_updates_in_place_sleeps_and_rolls_back(site, tmp_path):
    (old := tmp_path / RELEASED).mkdir()
    variables = os.environ | unpack_release(RELEASED, old)
    site.add("a", scaling={"min": 0, "max": 2})
    site.save()
    command = [sys.executable, "-c", SYNTHESIZE, site.folder, out := tmp_path / "cdk.out"]
    subprocess.run(command, cwd=old, env=variables, check=True)
    site.sign_in(admin=True)
    for stack in ("dev/Storage", "dev/Endpoints"):
        LightAssembly(site.cloud, site.place, lambda *_: out, site.folder).deploy(stack)
    component, config = site.endpoint("a").component, site.configs()
    assert set(wait(site, 120)) == {1}

    site.promote()
    assert wait(site, 45)[-1] == 0
    site.rollback()
    assert (site.endpoint("a").component, site.configs()) == (component, config)
    assert not [it for it in site.stack.events if it["ResourceStatus"].endswith("FAILED")]
