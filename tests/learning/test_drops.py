"""A gated environment stops serving a decision only if its file says so."""

import json
import re
import shutil

import pytest

from logitgate.certification.gate import gate
from logitgate.evidence.conclusion import Conclusion
from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from tests.support.word_counter import POOL, WordCounter, edit_decision, labelled, write_learned

OTHER = {"model": "flan-t5-base", "runtime": "cpu", "instances": ["ml.c7i.xlarge"]}


def edit(folder, **keys):
    apply_changes(folder / "environments/live.yaml", keys)


def report(folder):
    return gate(load_manifest(folder), "live")


@pytest.fixture
def folder(manifests):
    """live/router serves `intent`, and passes the gate."""
    write_learned(manifests, labelled(300))
    WordCounter(manifests).certify().save(manifests)
    assert report(manifests).verdict is Conclusion.PASS
    return manifests


DROPS = {
    "a roll": lambda it: edit(it, endpoints={"router": {"model": "flan-t5-base"}}),
    "a roll to another type": lambda it: edit(it, endpoints={"router": OTHER}),
    "a new pin": lambda it: apply_changes(
        it / "models.yaml", {"models": {"minilm-l6": {"sha256": "b" * 64}}}
    ),
    "a removed endpoint": lambda it: edit(
        it, endpoints={"router": None, "other": OTHER | {"decisions": []}}
    ),
    "a shorter list": lambda it: edit(it, endpoints={"router": {"decisions": []}}),
    "a change to chat": lambda it: edit(it, endpoints={"router": {"kind": "chat"}}),
    "a deleted head": lambda it: shutil.rmtree(it / "heads"),
    "no head and no evidence": lambda it: [shutil.rmtree(it / k) for k in ("heads", "evidence")],
    "no more learning": lambda it: edit_decision(it, learn=False),
    "a deleted file": lambda it: (it / "decisions/intent.yaml").unlink(),
}


@pytest.mark.parametrize("drop", DROPS.values(), ids=DROPS)
def test_a_drop_shuts_the_gate_until_it_is_declared(folder, drop):
    drop(folder)
    shut = report(folder)
    assert shut.verdict is Conclusion.FAIL
    assert re.search("intent.*add.*not_served.*live", shut.problems[0])
    edit(folder, not_served=["intent"])
    declared = report(folder)
    assert declared.verdict is Conclusion.PASS and "intent" not in str(declared.notes)


def test_a_roll_of_the_shipped_prod_to_an_embedding_model_does_not_open_its_gate(manifests, run):
    rolled = {name: {"model": "minilm-l6"} for name in ("cpu", "gpu")}
    apply_changes(manifests / "environments/prod.yaml", {"endpoints": rolled})
    ran = run("gate", "prod", "--json")
    [problem] = json.loads(ran.stdout)["problems"]
    assert ran.returncode == 1 and re.search("prod.*route-ticket.*add.*not_served", problem)
    assert problem in run("gate", "prod").stdout and problem in run("validate").stderr
    assert problem.partition(";")[0] in run("gate", "prod", "--markdown").stdout


def test_a_declaration_that_is_untrue_shuts_the_gate(folder):
    edit(folder, not_served=["intent"])
    assert report(folder).verdict is Conclusion.FAIL
    assert re.search("live.*intent.*not_served.*remove", report(folder).problems[0])


def test_a_move_to_another_endpoint_is_no_drop(folder):
    moved = {"model": "minilm-l6", "runtime": "cpu", "instances": [POOL]}
    edit(folder, endpoints={"router": None, "second": moved})
    assert report(folder).verdict is Conclusion.PASS


@pytest.mark.parametrize(
    "harmless",
    [
        lambda it: edit(it, gate="false"),
        lambda it: edit_decision(it, advisory=True),
        lambda it: shutil.rmtree(it / "evidence"),
    ],
    ids=["without a gate", "advisory", "never certified"],
)
def test_a_decision_that_cannot_have_passed_a_gate_is_only_noted(folder, harmless):
    edit(folder, endpoints={"router": {"decisions": []}})
    harmless(folder)
    assert report(folder).verdict is Conclusion.PASS
    assert re.search("live.*intent.*add.*not_served", report(folder).notes[0])
