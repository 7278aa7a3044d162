"""The traffic guard, from evidence through a release to the action, the log and the metrics."""

import json
import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

from logitgate.certification.certify import certify
from logitgate.manifest import load_decision, load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.releases import model_release, with_decisions
from logitgate.scoring.score import Connection
from logitgate_adapter.contract.errors import RequestError
from logitgate_adapter.contract.guard import MAX_AGE, WINDOW
from logitgate_adapter.contract.release import Release
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.contract.wire import NamedRow, parse_any_row
from logitgate_adapter.decider import Decider
from tests.support.file_server import Answer
from tests.support.releases import unpack_release
from tests.support.scripted import OPTIONS, ScriptedScorer, write_decision

SHIFTED = "traffic_shifted"


def released(manifests):
    bare = model_release("flan-t5-base", load_manifest(manifests).models["flan-t5-base"])
    return with_decisions(bare, {"route": load_decision(manifests, "route")}, manifests)


@pytest.fixture
def release(manifests, tmp_path):
    """A prompted decision, as the server reads it from release.json."""
    write_decision(manifests, 1200)
    scorer = ScriptedScorer(3.6, fingerprint=released(manifests).fingerprint(""))
    certify(Connection(scorer), manifests, "route", load_decision(manifests, "route")).save(
        manifests
    )
    (path := tmp_path / "release.json").write_text(released(manifests).to_json())
    return Release.read(path)


def made_up(draw):
    return "".join(draw.choices("abcdefgh", k=6))


class Instance:
    def __init__(self, release):
        self.log, self._random = [], random.Random(0)
        self.decider = Decider(release.decisions, "L4", telemetry=Telemetry(self.log.append))

    def ask(self, state, **keys):
        row = NamedRow(id="1", name="route", state=state, **keys)
        asked = {"id": "1", "state": state, "options": [{"id": it} for it in OPTIONS]}
        result = ScriptedScorer(3.6).result(asked)
        result |= self.decider.judge(row, result)
        return (
            result
            | self.decider.logged(row, result)
            | {"right": state.startswith(result["choice"])}
        )

    def serve(self, count, new=0, **keys):
        """The scorer has no skill on a new topic."""
        draw = self._random
        topics = [
            "ticket billing" if draw.random() < new else draw.choice(OPTIONS) for _ in range(count)
        ]
        return [self.ask(f"{it} ticket {made_up(draw)} {made_up(draw)}", **keys) for it in topics]

    @property
    def events(self):
        return [json.loads(it)["tightened"] for it in self.log]


def error(answers, *reasons):
    wrong = [not it["right"] for it in answers if it["reason"] in reasons]
    return sum(wrong) / len(wrong)


def test_it_tightens_on_a_new_topic_and_lets_go_again(release):
    instance = Instance(release)
    assert SHIFTED not in {it["reason"] for it in instance.serve(2000)} and not instance.log
    shifted = instance.serve(2500, new=0.5)
    assert error(shifted, "certified") < 0.6 * error(shifted, "certified", SHIFTED)
    held = [it for it in shifted if it["reason"] == SHIFTED]
    assert {(it["action"], it["counted_as"], it["spot_check"]) for it in held} == {
        ("review", SHIFTED, False)
    }
    assert all(it["confidence"] < it["guard_threshold"] for it in held)
    assert not any("guard_threshold" in it for it in instance.serve(1500)[2 * WINDOW :])
    assert instance.events == [True, False]


def test_it_only_turns_automate_into_review(release):
    [decision] = release.decisions
    unguarded = replace(release, decisions=(replace(decision, guards=()),))
    pairs = list(
        zip(*(Instance(it).serve(900, new=0.5) for it in (release, unguarded)), strict=True)
    )
    changes = Counter(
        (old["reason"], new["reason"]) for new, old in pairs if old["reason"] != new["reason"]
    )
    assert list(changes) == [("certified", SHIFTED)]
    for key in ("choice", "confidence", "policy_version", "option_logits"):
        assert all(new[key] == old[key] for new, old in pairs)


@pytest.mark.parametrize(
    "form",
    [
        "other ping",
        "other ping {0}",
        "Other  ping id={0:x}a1 at 12:{0}",
        "ping {1}@example.com",
        "密码重置失败{2}请重试",
        "the reset failed for {1} {1}son",
    ],
)
def test_one_caller_that_repeats_itself_cannot_trip_it(release, form):
    instance, draw = Instance(release), random.Random(1)
    for number in range(600):
        instance.serve(number % 2)
        for repeat in range(4):
            instance.ask(
                form.format(
                    4 * number + repeat, made_up(draw), chr(0x4E00 + number) + chr(0x5E00 + repeat)
                )
            )
    assert not instance.log


def test_it_lets_go_even_if_the_usual_traffic_has_few_distinct_states(release):
    instance, usual = Instance(release), [f"{it} ticket" for it in OPTIONS]
    instance.serve(300, new=0.7)
    for number in range(2 * MAX_AGE):
        instance.ask(usual[number % len(usual)])
    assert instance.events == [True, False]


def test_synthetic_rows_do_not_feed_it_but_feel_it(release):
    instance = Instance(release)
    assert all(it["synthetic"] for it in instance.serve(600, new=1, synthetic=True))
    assert not instance.log
    instance.serve(300, new=0.6)
    assert SHIFTED in {it["reason"] for it in instance.serve(900, synthetic=True)}
    assert instance.events == [True]
    with pytest.raises(RequestError, match="true or false"):
        parse_any_row({"id": "1", "name": "route", "state": "s", "synthetic": "no"})


def test_a_callers_known_options_do_not_feed_it(release):
    instance = Instance(release)
    assert {it["reason"] for it in instance.serve(600, known_options=frozenset())} == {
        "unknown_option"
    }
    assert not instance.log


def test_it_can_be_turned_off_without_new_evidence(release, manifests):
    apply_changes(manifests / "decisions/route.yaml", {"traffic_guard": False})
    [off], [on] = released(manifests).decisions, release.decisions
    assert (off.guards, off.policies) == ((), on.policies) and on.guards


def test_the_client_of_the_last_release_takes_the_new_reason(release, web, tmp_path):
    answer = next(it for it in Instance(release).serve(600, new=0.6) if it["reason"] == SHIFTED)
    web.routes["/invocations"] = Answer(json.dumps({"result": answer}).encode())
    source = unpack_release("68d429d", tmp_path)
    code = f"""
import logitgate.client as it
verdict = it.Client.for_url({web.url!r}).decide("route", "text", id="1")
print(verdict.action, verdict.reason, it.__file__)
"""
    ran = subprocess.run(
        [sys.executable, "-c", code], env=source, cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.stdout.startswith(f"review {SHIFTED} {tmp_path}"), ran.stderr
