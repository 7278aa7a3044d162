import json
import math
import re
from contextlib import closing
from dataclasses import replace

import pytest

from logitgate.client.transports import LocalTransport
from logitgate.models import local
from logitgate_adapter.contract.decisions import DecisionPolicy, NamedDecision
from logitgate_adapter.contract.errors import RequestError, StartupError
from logitgate_adapter.contract.release import Release
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.contract.wire import Layout, NamedRow, Option, Row, parse_any_row
from logitgate_adapter.decider import Decider
from tests.support.rows import row, task_for

POLICY = DecisionPolicy(hardware="L4", temperature=2, threshold=0.7, tested=("a", "none"))
DECISION = NamedDecision(
    name="route",
    question="Which?",
    options=(Option("a", "One"), Option("b", "Two"), Option("none", "Neither")),
    abstain=("none",),
    policies=(POLICY,),
)
RELEASE = Release(model="m", source="s", sha256="a" * 64, bytes=1, prompt="plain-v1")


def judge(logits=(8, 0, 0), *, mass=1, unknown=0, known=None, hardware="L4", **changes):
    result = {
        "option_ids": ["a", "b", "none"],
        "option_logits": list(logits),
        "allowed_token_mass": mass,
        "unknown_share": unknown,
    }
    named = NamedRow(id="1", state="s", name="route", known_options=known)
    return Decider([replace(DECISION, **changes)], hardware).judge(named, result)


@pytest.mark.parametrize(
    ("given", "action", "reason"),
    [
        ({}, "automate", "certified"),
        ({"known": {"a"}}, "automate", "certified"),
        ({"logits": (2, 0, 0)}, "review", "below_threshold"),
        ({"logits": (0, 0, 8)}, "abstain", "abstain_option"),
        ({"logits": (0, 8, 0)}, "review", "untested_option"),
        ({"logits": (0, 0, 8), "known": {"a", "b"}}, "review", "unknown_option"),
        ({"known": set()}, "review", "unknown_option"),
        ({"mass": 0.49}, "review", "low_letter_mass"),
        ({"mass": math.nan}, "review", "low_letter_mass"),
        ({"unknown": 0.21}, "review", "unreadable_state"),
        ({"hardware": "T4"}, "review", "unlisted_hardware"),
        ({"policies": ()}, "review", "no_evidence"),
        ({"policies": (replace(POLICY, threshold=None),)}, "review", "not_certified"),
    ],
)
def test_only_a_certified_answer_is_automated(given, action, reason):
    answer = judge(**given)
    assert (answer["action"], answer["reason"]) == (action, reason)


def test_confidence_and_margin_are_calibrated_only_under_a_policy():
    logits = (2 * math.log(8), 0, 0)
    answer, bare = judge(logits), judge(logits, hardware="T4")
    assert (answer["confidence"], answer["margin"]) == pytest.approx((0.8, 0.7))
    assert (answer["calibrated"], answer["policy_version"]) == (True, POLICY.version)
    assert bare["confidence"] == pytest.approx(64 / 66)
    assert (bare["calibrated"], bare["policy_version"]) == (False, None)


def test_a_share_of_automated_answers_is_marked_for_spot_checks():
    assert 130 < sum(judge(spot_check=0.25)["spot_check"] for _ in range(1000)) < 370
    assert not judge((1, 0, 0), spot_check=1)["spot_check"]


def test_a_decisions_version_follows_its_prompt_and_nothing_else():
    first, second, third = DECISION.options
    changes = [
        {"question": "What?"},
        {"options": (second, first, third)},
        {"options": (Option("a", "Uno"), second, third)},
        {"layout": Layout.QUESTION_FIRST},
        {"name": "other", "policies": (), "spot_check": 0.5},
    ]
    same = [replace(DECISION, **change).version == DECISION.version for change in changes]
    assert same == [False, False, False, False, True]


def test_a_release_keeps_its_decisions_and_refuses_a_damaged_policy(tmp_path):
    release, path = replace(RELEASE, decisions=(DECISION,)), tmp_path / "release.json"
    path.write_text(release.to_json())
    assert Release.read(path) == release
    assert release.id != RELEASE.id and release.fingerprint("b") == RELEASE.fingerprint("b")
    for damage in ('"threshold": NaN', '"threshold": "0.7"', '"treshold": 0.7'):
        path.write_text(release.to_json().replace('"threshold": 0.7', damage))
        with pytest.raises(StartupError, match="not a readable release"):
            Release.read(path)


@pytest.mark.parametrize(
    "fields",
    [{"name": 3}, {"state": ""}, {"known_options": "a"}, {"layout": "state-first"}, {"id": ""}],
)
def test_a_faulty_named_row_is_refused(fields):
    with pytest.raises(RequestError, match=next(iter(fields))):
        parse_any_row({"id": "1", "name": "route", "state": "s", **fields})


def test_a_row_with_its_own_question_may_still_carry_a_name():
    assert isinstance(parse_any_row(row(name="mine")), Row)


def test_the_unknown_share_counts_characters_of_the_state(scorers):
    def share(state):
        return task_for(scorers["encoder_decoder"], state=state).prompt.unknown_share

    assert share({"ticket": {"text": "Where is it?"}}) == 0
    assert share("Order 我的包裹还没有到请帮我查一下呢") == 0.75


def test_named_and_plain_rows_share_a_request_and_the_log(hybrid):
    log = []
    model = replace(hybrid, release=replace(hybrid.release, decisions=(DECISION,)))
    service = local.start_service(model, Settings(threads=1), Telemetry(log.append))
    options = [{"id": item.id, "description": item.description} for item in DECISION.options]
    named = {"id": "n", "name": "route", "state": "Hello"}
    with closing(LocalTransport(service)) as transport:
        rows = [named, row(state="Hello", question="Which?", options=options)]
        first, second = transport.send(json.dumps({"decisions": rows}).encode()).json()["results"]
        refused = transport.send(json.dumps({"decision": {**named, "name": "rout"}}).encode())
    assert first["option_logits"] == second["option_logits"] and "action" not in second
    event = json.loads(log[0])
    for key in ("name", "choice", "confidence", "action", "reason", "margin"):
        assert event[key] == first[key]
    assert (refused.status, refused.json()["code"]) == (400, "unknown_decision")
    assert re.search(r"'rout'.*\broute\b", refused.json()["error"])
