"""`learn`, with a stand-in for the model that counts words."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from logitgate.cases.case import SKIPPED, holds_out, state_hash
from logitgate.cases.sets import decision_cases
from logitgate.cli.targets import CommandTarget
from logitgate.client import Reply
from logitgate.files import writing
from tests.support.labelling import fill, months
from tests.support.scripted import ScriptedScorer
from tests.support.word_counter import LABELS, WordCounter, edit_decision, labelled, write_rows

WITH_NEW = (*LABELS, "crypto")


def cases_of(team):
    return decision_cases(team.manifests, "intent", team.decision)


def is_held_out(text):
    return holds_out(state_hash(text), learned=True)


def test_cases_that_are_still_like_the_traffic_are_kept(team):
    found = team.learn(team.sheet())
    assert (found["status"], found["kept"], found["retired"], found["options"]) == (0, 300, 0, [])
    assert found["earlier_certificate"]["verdict"] == "pass" and len(cases_of(team).drawn) == 600
    assert team.decision.private and not team.decision.examples
    assert "billinga" not in Path("reports/intent.html").read_text()


def test_a_new_topic_becomes_an_option_and_the_old_cases_only_teach(team):
    WordCounter(team.manifests).certify().accept(team.manifests)
    team.path.write_text(
        team.path.read_text().replace("About shipping  # why", "|  # why\n      Parcels")
    )
    ran = team.run("learn", "intent", team.sheet(400, WITH_NEW))
    assert ran.returncode == 0 and "+   - {id: crypto, description: crypto}" in ran.stdout
    assert "--each-pool --in live --accept" in ran.stdout and "logitgate promote live" in ran.stdout
    cases = cases_of(team)
    assert (len(cases.drawn), len(cases.examples)) == (400, 300)
    assert team.path.read_text().count("#") == 5
    (pool := WordCounter(team.manifests).certify()).save(team.manifests)
    assert team.run("gate", "live").returncode == 3
    pool.accept(team.manifests)
    assert team.run("gate", "live").returncode == 0


def test_fresh_labels_win_where_a_label_has_changed_its_meaning(team):
    committed = (team.manifests / "decisions/intent.csv").read_bytes()
    sheet = team.sheet(label=lambda it: it.replace("shipping", "billing"))
    found = team.learn(sheet)
    assert found["earlier_certificate"]["verdict"] == "fail" and found["status"] == 0
    assert found["relabelled"] == [{"was": "shipping", "now": "billing", "rows": 100}]
    assert Counter(it.label for it in cases_of(team).examples) == {"billing": 200, "access": 100}
    assert (team.manifests / "decisions/intent.csv").read_bytes() == committed


def test_a_label_that_splits_takes_only_its_own_part_of_the_earlier_rows(team):
    team.learn(
        team.sheet(400, WITH_NEW, name="first.csv", label=lambda it: it.replace("crypto", "access"))
    )
    found = team.learn(team.sheet(400, WITH_NEW))
    assert found["status"] == 0 and [it["was"] for it in found["relabelled"]] == ["access"]
    assert all(it.label in it.text for it in cases_of(team).examples)


def test_held_out_rows_decide_nothing_and_are_not_listed(team):
    sheet = team.sheet()
    fill(sheet, lambda text: "access" if is_held_out(text) else team.truth[text])
    ran = team.run("learn", "intent", sheet)
    text = " ".join(ran.stdout.split())
    assert ran.returncode == 1 and "did not hold" in text and "stay cases" in text
    assert "most often took" not in text and "model-labelled" not in text


@pytest.mark.parametrize("mark", ["", "?", "n/a"])
def test_a_skipped_row_counts_as_wrong_also_when_it_is_certified_again(team, mark):
    sheet = team.sheet(600)
    skipped = [it for it in team.truth if is_held_out(it) and "shipping" in it]
    fill(sheet, lambda text: mark if text in skipped else team.truth[text])
    found = team.learn(sheet)
    assert found["status"] == 1 and found["skipped"] >= len(skipped) - 2
    assert sum(it.label == SKIPPED for it in cases_of(team).drawn) == found["skipped"]
    WordCounter(team.manifests).certify().save(team.manifests)
    assert "answers to automate are wrong" in team.run("gate", "live").stdout


def test_a_sheet_that_is_filled_part_of_the_way_is_a_sample_and_may_come_again(team):
    sheet, before = team.sheet(400, WITH_NEW, filled=30), team.files()
    ran = team.run("learn", "intent", sheet)
    assert (ran.returncode, team.files()) == (3, before) and "takes 75 rows" in ran.stderr
    fill(sheet, team.truth.get, 80)
    found = team.learn(sheet)
    assert (found["sampled"], found["skipped"], found["relabelled"]) == (80, 0, [])
    fill(sheet, team.truth.get)
    found = team.learn(sheet)
    assert (found["status"], found["sampled"], len(cases_of(team).drawn)) == (0, 320, 400)


def test_two_colleagues_may_share_a_sheet(team):
    sheet = team.sheet(300)
    header, *rows = (it.split(",") for it in sheet.read_text().splitlines())
    write_rows(Path("a.csv"), rows[:150], header)
    write_rows(Path("b.csv"), [[*it[:2], ""] for it in rows[:150]] + rows[150:], header)
    assert [team.learn(it)["sampled"] for it in ("a.csv", "b.csv")] == [150, 150]
    assert Counter(it.label for it in cases_of(team).drawn) == dict.fromkeys(LABELS, 200)


def test_a_remark_becomes_no_option_and_is_not_shown(team):
    sheet = team.sheet()
    fill(sheet, lambda _: "ask Jo Soap", 2)
    write_rows(Path("reviews.csv"), [*labelled(9, start=9000), ("hello", "call Jo Soap")])
    ran = team.run("learn", "intent", sheet, "--examples", "reviews.csv")
    assert "sheet.csv:3" in ran.stdout and "reviews.csv:11" in ran.stdout
    shown = (
        ran.stdout + ran.stderr + team.path.read_text() + Path("reports/intent.html").read_text()
    )
    assert "Soap" not in shown and sum(it.label == SKIPPED for it in cases_of(team).drawn) == 2


def test_a_second_run_changes_nothing_and_spends_no_look(team):
    write_rows(Path("reviews.csv"), labelled(50, start=9000))
    command = (team.sheet(400, WITH_NEW), "--examples", "reviews.csv")
    first, files, second = team.learn(*command), team.files(), team.learn(*command)
    assert (first["examples"], second["examples"], second["sampled"], second["diff"]) == (
        50,
        0,
        0,
        [],
    )
    assert team.files() == files


def test_a_sheet_that_a_later_one_has_replaced_does_not_come_back(team):
    team.learn(first := team.sheet(name="first.csv"))
    team.learn(team.sheet(400, WITH_NEW))
    cases = team.decision.cases
    assert team.learn(first)["sampled"] == 0 and team.decision.cases == cases


@pytest.mark.rehearsal
@pytest.mark.parametrize("at", ["-examples-", ".yaml", ".safetensors", "local-"])
def test_a_run_that_is_cut_short_loses_no_label(team, monkeypatch, at):
    sheet = team.sheet(400, WITH_NEW, label=lambda it: it.replace("shipping", "billing"))
    labels, replace = sheet.read_bytes(), writing.Path.replace

    def die(path, target):
        if at in target.name:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(writing.Path, "replace", die)
        assert team.run("learn", "intent", sheet).returncode == 130
    assert team.run("validate").returncode == 0 and sheet.read_bytes() == labels
    found, cases = team.learn(sheet), cases_of(team)
    assert (found["status"], found["look"], len(cases.drawn), len(cases.examples)) == (
        0,
        1,
        400,
        300,
    )


def test_reviews_that_come_again_do_not_undo_a_change_of_meaning(team):
    write_rows(Path("reviews.csv"), labelled(90, start=9000))
    team.learn("reviews.csv")
    sheet = team.sheet(label=lambda it: it.replace("shipping", "billing"))
    assert [team.learn(sheet, "--examples", "reviews.csv")["examples"] for _ in range(2)] == [0, 0]
    assert "shipping" not in {it.label for it in cases_of(team).examples}


def test_a_prompted_decision_stays_prompted_and_takes_no_sheet_older_than_its_cases(
    team, monkeypatch
):
    class Prompted(WordCounter):
        def send(self, body):
            scorer = ScriptedScorer(0)
            if not (row := json.loads(body).get("decision")):
                return super().send(body)
            result = scorer.result(row) | {
                "model": self.model,
                "prompt_version": self.release.prompt,
            }
            logits = [
                3.0 * str(row["state"]).count(it["id"]) + 0.3 * noise
                for it, noise in zip(row["options"], result["option_logits"], strict=True)
            ]
            return Reply.of({"result": result | {"option_logits": logits}})

    monkeypatch.setattr(CommandTarget, "connect", lambda *_: Prompted(team.manifests))
    edit_decision(team.manifests, learn=False)
    assert team.run("certify", "intent", "--model", "minilm-l6").returncode == 0
    january, march = team.sheet(name="january.csv"), team.sheet(400, WITH_NEW, name="march.csv")
    fill(march, lambda _: "?", 4)
    found = team.learn(march)
    assert (found["status"], found["retired"], found["skipped"], found["head"]) == (0, 300, 4, None)
    assert found["earlier_certificate"] and not team.decision.examples
    assert "has replaced it" in team.run("learn", "intent", january).stderr


def test_any_other_file_only_teaches(team):
    write_rows(Path("export.csv"), labelled(500, start=2000))
    cases, found = team.decision.cases, team.learn("export.csv")
    assert (found["sampled"], found["examples"], found["earlier_certificate"]) == (0, 500, None)
    assert team.decision.cases == cases and len(cases_of(team).drawn) == 300


def test_reviews_of_a_new_topic_end_the_certificate_until_a_sample_is_drawn(team):
    write_rows(Path("reviews.csv"), labelled(60, WITH_NEW, start=2000))
    ran = team.run("learn", "intent", "reviews.csv")
    assert ran.returncode == 3 and "logitgate sample intent" in ran.stdout
    assert team.learn(team.sheet(400, WITH_NEW))["status"] == 0


def test_without_a_sample_there_is_nothing_to_certify_on(team):
    edit_decision(team.manifests, cases=None)
    write_rows(Path("export.csv"), labelled(500, start=2000))
    ran = team.run("learn", "intent", "export.csv")
    assert ran.returncode == 2 and "logitgate sample" in ran.stderr


def logged(rows):
    """A fifth of the answers are reviews, and a quarter of the rest are spot checks."""
    events = [
        {"event": "decision", "name": "intent", "id": str(at), "choice": label, "confidence": 0.9}
        | {"action": "automate" if at % 5 else "review", "spot_check": at % 5 == 1}
        | {"decision_version": "v", "prompt_sha256": text}
        | {"time": (datetime(2026, 3, 1, tzinfo=UTC) + timedelta(minutes=at)).isoformat()}
        for at, (text, label) in enumerate(rows)
    ]
    Path("log").write_text("\n".join(map(json.dumps, events)))
    return [(it["id"], text, label) for it, (text, label) in zip(events, rows, strict=True)]


def test_spot_checks_certify_with_their_share_of_the_reviews(team):
    rows = logged(labelled(1000, start=2000))
    write_rows(Path("back.csv"), rows[0::5] + rows[1::5], ["id", "state", "label"])
    found = team.learn("back.csv", "--log", "log")
    assert found["status"] == 0 and found["sampled"] + found["examples"] == 400
    assert found["kept"] == 300  # Their ids are numbers too.
    drawn = Counter(
        int(it.row.id.split()[1]) % 5 for it in cases_of(team).drawn if " " in it.row.id
    )
    assert drawn[1] == 200 and 35 < drawn[0] < 65


@pytest.mark.parametrize(
    ("kept", "why"),
    [
        (lambda at: True, "repeat automated answers"),
        (lambda at: at % 5 == 0 or at % 10 == 1, "it lacks"),
        (lambda at: at % 5 == 1, "it lacks"),
    ],
    ids=["a help desk's export", "half of the spot checks", "no reviews"],
)
def test_a_file_that_is_not_the_spot_checks_and_reviews_only_teaches(team, kept, why):
    rows = [it for at, it in enumerate(logged(labelled(500, start=2000))) if kept(at)]
    write_rows(Path("back.csv"), rows, ["id", "state", "label"])
    found = team.learn("back.csv", "--log", "log")
    assert found["sampled"] == 0 and why in found["notes"][0]


@pytest.mark.rehearsal
def test_a_year_that_jumps_over_the_bound_is_not_certified_on_its_good_months():
    assert months([0.01, 0.01, 0.09, 0.09], seed=0, rows=600) == [True, True, False, False]
