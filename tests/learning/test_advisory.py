"""An advisory decision is served and never automated, and its team holds up no other."""

import json
import re
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from logitgate.client import Action, Client
from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.promotion import each_pool
from logitgate.releases import release_of
from logitgate.releases.gaps import gaps, warnings
from tests.support.scripted import served
from tests.support.word_counter import (
    WordCounter,
    edit_decision,
    labelled,
    write_learned,
    write_rows,
)

STAYS = "is advisory, so it is not automated until"
ALL = ("certify", "--all", "--each-pool", "--in", "live", "--json")


@pytest.fixture
def folder(manifests):
    write_learned(manifests, labelled(90), max_error=0.25, advisory=True)
    apply_changes(
        manifests / "environments/live.yaml", {"endpoints": {"router": {"decisions": ["intent"]}}}
    )
    return manifests


@pytest.fixture
def teams(folder):
    """Adds `ready`, another team's decision, which is not advisory."""
    fields = json.loads((folder / "decisions/intent.yaml").read_text()) | {"advisory": False}
    (folder / "decisions/cards").mkdir()
    (folder / "decisions/cards/ready.yaml").write_text(json.dumps(fields))
    shutil.copy(folder / "decisions/intent.csv", folder / "decisions/cards")
    router = {"decisions": ["intent", "ready"]}
    apply_changes(folder / "environments/live.yaml", {"endpoints": {"router": router}})
    return folder


@pytest.fixture
def deploys(folder, monkeypatch):
    """The candidates that have been deployed. The rehearsal deploys real ones."""
    seen = []

    @contextmanager
    def deployed(_aws, _folder, candidate, _say):
        seen.append(candidate)
        yield

    monkeypatch.setattr(each_pool, "connect", lambda *_: SimpleNamespace(region=None))
    monkeypatch.setattr(each_pool, "SageMakerTransport", lambda *_: WordCounter(folder))
    monkeypatch.setattr(each_pool.candidates, "sweep", lambda *_: None)
    monkeypatch.setattr(each_pool.candidates, "deployed", deployed)
    return seen


def drop_cases(folder):
    path = folder / "decisions/intent.yaml"
    path.write_text(path.read_text().replace('"cases": "intent.csv",', ""))


def statuses(run):
    ran = run("gate", "live", "--json")
    return ran.returncode, [row["status"] for row in json.loads(ran.stdout)["rows"]]


def judged(ran):
    return ran.returncode, [row["decision"] for row in json.loads(ran.stdout)["pools"]]


def policies(folder):
    return release_of(load_manifest(folder), "live", "router").decisions[0].policies


@pytest.mark.parametrize("fault", ["no cases", "failing", "stale", "damaged"])
def test_it_shuts_no_gate_whatever_its_evidence(folder, run, fault):
    if fault == "no cases":
        drop_cases(folder)
    else:
        write_rows(folder / "decisions/intent.csv", labelled(30, clues=0))
        evidence = WordCounter(folder).certify().save(folder)
    if fault == "stale":
        edit_decision(folder, question="What?")
    elif fault == "damaged":
        for path in (evidence, evidence.with_name("looks.json")):
            path.write_text("<<<<<<< HEAD")
    assert statuses(run) == (0, ["advisory"])
    manifest = load_manifest(folder)
    assert gaps(manifest, "live") == []
    assert [it for it in warnings(manifest) if it.startswith("live")] == []
    edit_decision(folder, advisory=False)
    assert statuses(run)[0]


def test_its_team_can_certify_it_and_the_evidence_counts_once_the_key_is_gone(folder, run, deploys):
    ran = run("certify", "intent", "--each-pool", "--in", "live", "--json")
    assert judged(ran) == (0, ["intent"]) and STAYS in ran.stderr and policies(folder) == ()
    assert STAYS in run("certify", "intent").stderr
    assert "| advisory |" in run("gate", "live", "--markdown").stdout
    edit_decision(folder, advisory=False)
    assert statuses(run) == (0, ["pass"]) and policies(folder)
    edit_decision(folder, advisory=True)
    with served(WordCounter(folder)) as url:
        ran = run("certify", "intent", "--url", url)
    assert ran.returncode == 0 and STAYS in " ".join(ran.stdout.split())


def test_certifying_all_neither_fails_on_it_nor_uses_up_its_looks(teams, run, deploys):
    ran = run(*ALL)
    assert judged(ran) == (0, ["ready"]) and re.search("Advisory.*intent", ran.stderr)
    assert not (teams / "evidence/intent").exists()
    assert statuses(run) == (0, ["advisory", "pass"])
    drop_cases(teams)
    assert judged(run(*ALL)) == (0, ["ready"])


def test_certifying_all_after_a_roll_keeps_it_served(teams, run, deploys):
    WordCounter(teams).certify().save(teams)
    apply_changes(teams / "models.yaml", {"models": {"minilm-l6": {"sha256": "b" * 64}}})
    assert judged(run(*ALL)) == (0, ["ready"])
    assert all(it.head for it in release_of(load_manifest(teams), "live", "router").decisions)
    assert judged(run(*ALL)) == (0, ["ready"]) and len(deploys) == 1


@pytest.mark.parametrize("label", ["billing", "misspelt"])
def test_a_head_that_cannot_be_learned_again_fails_no_other_team(teams, run, deploys, label):
    WordCounter(teams).certify().save(teams)
    edit_decision(teams, question="What?")
    write_rows(teams / "decisions/intent.csv", labelled(30, [label]))
    ran = run(*ALL)
    assert judged(ran) == (0, ["ready"]) and re.search("intent.*advisory.*head", ran.stderr)


def test_the_real_adapter_answers_it_but_does_not_automate_despite_a_certificate(learned):
    with (learned / "decisions/triage.yaml").open("a") as file:
        file.write("advisory: true\n")
    with Client.for_model("minilm-l6", manifests=learned) as client:
        verdict = client.decide("triage", "I was charged twice, please refund the second charge.")
    assert (verdict.choice, verdict.action) == ("billing", Action.REVIEW)
    assert (verdict.reason, verdict.result["advisory"]) == ("advisory", True)
