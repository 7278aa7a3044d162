"""A state that is made of several columns, from an export to the server's answers."""

import json
import shutil

import pytest

from logitgate.client import BadRequestError, Client
from logitgate.client.targets import Target
from logitgate.manifest import load_decision
from logitgate.manifest.edit import apply_changes
from tests.support.processes import ROOT, logitgate
from tests.support.tickets import subject_and_body
from tests.support.word_counter import write_rows

MODEL = ("--model", "minilm-l6")
HEADER = ("Summary", "Description", "Team")
TICKET = {"Summary": "Help", "Description": "I was charged twice for my subscription."}


@pytest.fixture(scope="module")
def learned_from_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    shutil.copytree(ROOT / "manifests", folder / "manifests")
    rows = [("open", *row) for row in subject_and_body()]
    write_rows(folder / "jira.csv", rows, ("State", *HEADER))
    ran = logitgate("new", "team", "jira.csv", "--max-error", "20%", cwd=folder)
    assert ran.returncode == 0 and "Found 450 cases" in ran.stderr, ran.stdout + ran.stderr
    return folder / "manifests"


@pytest.fixture
def folder(learned_from_two, tmp_path):
    return shutil.copytree(learned_from_two, tmp_path / "manifests")


@pytest.fixture(scope="module")
def client(learned_from_two):
    with Client(Target(model="minilm-l6", manifests=learned_from_two).connect()) as client:
        yield client


def test_a_subject_and_a_body_are_taken_together_in_any_order_of_keys(client, learned_from_two):
    assert load_decision(learned_from_two, "team").fields == HEADER[:2]
    first, second = (
        client.decide("team", dict(order(TICKET.items()))) for order in (list, reversed)
    )
    assert (first.choice, first.action) == ("billing", "automate")
    assert first.result["option_logits"] == second.result["option_logits"]
    empty, null = (client.decide("team", TICKET | {"Summary": it}).result for it in ("", None))
    assert empty["option_logits"] == null["option_logits"] != first.result["option_logits"]


@pytest.mark.parametrize(
    "state",
    [
        TICKET["Description"],
        list(TICKET.values()),
        {"Description": TICKET["Description"]},
        TICKET | {"Priority": "high"},
        {key.lower(): text for key, text in TICKET.items()},
    ],
)
def test_other_fields_are_refused_with_the_right_ones(client, state):
    with pytest.raises(BadRequestError, match="'Summary', 'Description'") as refused:
        client.decide("team", state)
    assert refused.value.code == "wrong_fields"


def test_a_decision_that_learned_from_one_text_refuses_fields(learned):
    with (
        Client(Target(model="minilm-l6", manifests=learned).connect()) as client,
        pytest.raises(BadRequestError, match="takes one text"),
    ):
        client.decide("triage", TICKET)


def test_a_ticket_as_long_as_a_request_is_decided_and_keeps_its_own_hash(client):
    long = [TICKET | {"Description": "I was charged twice. " * 45_000 + it} for it in "ab"]
    first, second = (client.decide("team", state) for state in long)
    assert (first.choice, first.reason) == ("billing", "unfamiliar_state")
    assert first.result["input_tokens"] <= 256
    assert first.result["prompt_sha256"] != second.result["prompt_sha256"]


def test_every_command_reads_the_fields_from_their_columns(run, folder, tmp_path):
    rows = subject_and_body()[:6]
    write_rows(tmp_path / "x.csv", rows, ("summary", "DESCRIPTION", "team"))
    objects = [{key: it for key, it in zip(HEADER, row, strict=True) if it} for row in rows]
    (tmp_path / "x.jsonl").write_text(
        "\n".join(json.dumps(it | {"state": "open"}) for it in objects)
    )
    whole = [{"state": dict(zip(HEADER, row[:2], strict=False))} for row in rows]
    (tmp_path / "whole.jsonl").write_text("\n".join(map(json.dumps, whole)))
    flags = ("--state-column", "Description", "--state-column", "Summary")

    def logits(*given):
        ran = run("decide", *given, "--decision", "team", *MODEL, "--json")
        assert ran.returncode == 0, ran.stderr
        return [json.loads(line)["option_logits"] for line in ran.stdout.splitlines()]

    found = logits("x.csv")
    assert found == logits("x.csv", *flags) == logits("x.jsonl") == logits("whole.jsonl")
    assert found[:1] == logits("--field", f"Summary={rows[0][0]}", "--field", "Description=")
    misspelt = run("decide", "x.jsonl", *flags[:3], "Sumary", "--decision", "team", *MODEL)
    assert misspelt.returncode == 2 and '"Sumary"' in misspelt.stderr
    bench = run("bench", "--decision", "team", *MODEL, "--rates", 5, "--seconds", 0.4, "--json")
    [step] = json.loads(bench.stdout)["steps"]
    assert step["answered"] == step["calls"] > 0
    write_rows(tmp_path / "may.csv", [("Refund", "Pay me back", "billing")], HEADER)
    evaluated = run("eval", "may.csv", "--decision", "team", *MODEL, "--json")
    assert json.loads(evaluated.stdout)["accuracy"]["count"] == 1


def test_the_server_gives_the_held_out_cases_the_logits_that_were_certified(
    run, folder, client, tmp_path
):
    apply_changes(
        folder / "decisions/team.yaml", {"must_pass": [{"state": TICKET, "label": "billing"}]}
    )
    assert run("certify", "team", *MODEL, "--out", "run", "--show-text").returncode == 0
    cases = [json.loads(line) for line in (tmp_path / "run").read_text().splitlines()[1:]]
    rows = [TICKET, *(dict(zip(HEADER, row[:2], strict=False)) for row in subject_and_body())]
    by_text = {"\n".join(row.values()).strip(): row for row in rows}
    states = [by_text[it["text"].strip()] for it in cases]
    answers = client.decide_many(
        {"id": str(n), "name": "team", "state": it} for n, it in enumerate(states)
    )
    assert [it.result["option_logits"] for it in answers] == [it["logits"] for it in cases]
    text = (folder / "decisions/team.yaml").read_text().replace("Summary: Help", "Title: Help")
    (folder / "decisions/team.yaml").write_text(text)
    assert "'Summary', 'Description'" in run("validate").stderr


def test_a_new_export_with_other_columns_changes_the_fields(run, folder, tmp_path):
    flags = ("--state-column", "description", "--state-column", "SUMMARY")
    assert run("certify", "team", *flags).returncode == 0
    assert load_decision(folder, "team").fields == HEADER[:2]
    write_rows(tmp_path / "x.csv", subject_and_body(), ("Title", "Text", "Team"))
    flags = ("--cases", "x.csv", "--state-column", "Title", "--state-column", "Text")
    assert run("certify", "team", *flags, *MODEL).returncode in (0, 3)
    assert load_decision(folder, "team").fields == ("Title", "Text")
