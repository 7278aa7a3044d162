"""Decisions that lie in a folder for each team."""

import shutil

from logitgate.certification.certify import certify
from logitgate.evidence.store import shipped_evidence
from logitgate.manifest import load_decision
from logitgate.scoring.score import Connection
from tests.support.scripted import ScriptedScorer, write_decision


def test_a_decision_keeps_its_evidence_when_it_moves_and_no_other_team_may_take_its_name(
    folder, run
):
    write_decision(folder, 120)
    certify(Connection(ScriptedScorer(5)), folder, "route", load_decision(folder, "route")).save(
        folder
    )
    cards = shutil.move(folder / "decisions", folder / "cards")
    (folder / "decisions").mkdir()
    cards = shutil.move(cards, folder / "decisions")
    assert shipped_evidence(folder, "route", load_decision(folder, "route"), "f" * 32)
    shutil.copytree(cards, folder / "decisions/loans")
    ran = run("validate")
    assert ran.returncode == 2
    assert "cards/route.yaml" in ran.stderr and "loans/route.yaml" in ran.stderr
