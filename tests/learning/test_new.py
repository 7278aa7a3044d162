"""`logitgate new`, and the other commands on the decision that it makes, with real weights."""

import csv
import gzip
import json
import re
import shlex

import pytest

from logitgate.client import Action, Client
from logitgate.manifest import load_decision
from tests.support.processes import ROOT, serve
from tests.support.scripted import ScriptedScorer, served
from tests.support.word_counter import labelled, write_rows

MODEL = ("--model", "minilm-l6")
ROWS = labelled(24)


def report(ran):
    assert ran.stdout, ran.stderr
    return json.loads(ran.stdout)


def test_an_export_becomes_a_decision_with_the_lines_that_serve_it(run, manifests, tmp_path):
    with (ROOT / "manifests/decisions/route-ticket.csv").open(encoding="utf-8") as file:
        rows = [(row["state"], row["label"].upper()) for row in csv.DictReader(file)]
    rows[0] = (rows[0][0], f" {rows[0][1].lower()} ")
    with (tmp_path / "Export.CSV").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["March"], ["Message", "Team"], *rows])
    found = report(ran := run("new", "triage", "Export.CSV", "--max-error", "15%", "--json"))
    assert ran.returncode == 0 and found["coverage"] > 0.5 and found["tfidf"]["accuracy"]["total"]
    options = load_decision(manifests, "triage").options
    assert [(it.id, it.abstain) for it in options if it.id < "S"] == [
        ("ACCESS", False),
        ("BILLING", False),
        ("NONE", True),
    ]
    assert "TF-IDF alone" in (tmp_path / "reports/triage.html").read_text()
    with (manifests / "environments/dev.yaml").open("a") as file:
        file.write(found["next"].split("\n\n")[1] + "\n")
    warnings = report(run("validate", "--json"))["warnings"]
    unserved = [it for it in warnings if "triage" in it]
    for name, warning in zip(("prod", "staging"), unserved, strict=True):
        assert re.search(f"{name}.*triage.*decisions.*certify.*not_served.*{name}", warning)


def test_an_untidy_export_is_taken_in_one_go(run, manifests, tmp_path):
    rows = [(*row, f"T-{n // 2}", f"{n + 1}.03.2026") for n, row in enumerate(ROWS)]
    rows += [(ROWS[0][0], "access", "", ""), ("", "spam", "", ""), ("No label", "", "", "")]
    write_rows(tmp_path / "x.csv", rows, ("Message", "Team", "Ticket #", "Created at"))
    ran = run("new", "team", "x.csv", "--max-miss", "Access=20%")
    assert ran.returncode == 3
    assert re.search('grouped.*"Ticket #".*text.*dated.*"Created at"', ran.stdout)
    for line in ("is blank: 2.", "count each time: 1.", "counts as error: 1."):
        assert line in ran.stdout
    options = load_decision(manifests, "team").options
    assert {it.id: it.max_miss for it in options} == {
        "access": 0.2,
        "billing": None,
        "shipping": None,
    }


def test_a_frequent_state_is_learned_and_a_state_of_another_form_is_reviewed(
    run, manifests, tmp_path
):
    with (ROOT / "manifests/decisions/route-ticket.csv").open(encoding="utf-8") as file:
        rows = [(row["state"], row["label"]) for row in csv.DictReader(file)]
    alert = "Nightly check: the invoice and refund export did not finish."
    write_rows(tmp_path / "x.csv", rows + [(alert, "technical")] * 150)
    assert run("new", "team", "x.csv", "--max-error", "15%").returncode == 0
    page = '<body style="margin:0; font-size:9pt;"><p class="a"><span id="b">%s</span></p></body>'
    plain = "I was charged twice for my subscription."
    states = [alert, plain, page % plain, " ".join([plain] * 20)]
    write_rows(tmp_path / "y.csv", [(it,) for it in states], ("state",))
    lines = run("decide", "y.csv", "--decision", "team", *MODEL, "--json").stdout.splitlines()
    assert [(it["choice"], it["reason"]) for it in map(json.loads, lines[:2])] == [
        ("technical", "certified"),
        ("billing", "certified"),
    ]
    assert [it["reason"] for it in map(json.loads, lines[2:])] == ["unfamiliar_state"] * 2


def test_the_next_step_works_on_another_manifest_folder(run, manifests, tmp_path):
    folder = manifests.rename(tmp_path / "my manifests")
    (tmp_path / "x.csv").write_text("".join(f"{a},{b}\n" for a, b in [("text", "label"), *ROWS]))
    found = report(run("new", "few", "x.csv", "--manifests", folder, "--report=r.html", "--json"))
    (tmp_path / "r.html").unlink()
    _, *words = shlex.split(found["next"].splitlines()[-1])
    assert "Too few labels" in run(*words).stdout and (tmp_path / "r.html").exists()


def test_labels_that_yaml_would_misread_stay_as_they_are(run, manifests, tmp_path):
    labels = ["no", "007", "1e3", "null", "a: b #c", "*", "日本", "-1", "1", "A", "A-"]
    lines = [json.dumps({"text": text, "label": label}) for text, label in labelled(66, labels)]
    (tmp_path / "x.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    ran = run("new", "cards/odd", "x.jsonl.gz", "--no-text")
    assert ran.returncode in (1, 3) and "logitgate certify odd --model minilm-l6" in ran.stdout
    decision = load_decision(manifests, "odd")
    assert {it.id for it in decision.options} == set(labels)
    assert "source: ../../private/odd.jsonl" in (manifests / "decisions/cards/odd.yaml").read_text()
    assert "$schema=../../schemas" in (manifests / "decisions/cards/odd.yaml").read_text()
    assert "cards/odd.yaml exists" in run("new", "loans/odd", "x.jsonl.gz").stderr
    refused = run("new", "_old/even", "x.jsonl.gz")
    assert refused.returncode == 2 and '"_old/"' in refused.stderr
    assert "please" not in ran.stdout + (tmp_path / "reports/odd.html").read_text()


def test_long_labels_that_differ_at_the_end_stay_apart_in_the_summary(run, manifests, tmp_path):
    labels = [f"wrong_exchange_rate_for_a_withdrawal_of_cash_{end}" for end in ("home", "abroad")]
    write_rows(tmp_path / "x.csv", labelled(24, labels), ("text", "label"))
    printed = run("new", "rates", "x.csv").stdout
    assert "wrong_exchange_ra...hdrawal_of_cash_home" in printed
    assert "wrong_exchange_ra...rawal_of_cash_abroad" in printed


def test_a_misspelt_label_is_pointed_out(run, manifests, tmp_path):
    rows = [*labelled(24, ["billing", "access"]), ("a refund", "billing."), ("a job", "hiring")]
    write_rows(tmp_path / "x.csv", rows, ("text", "label"))
    [warning] = [it for it in run("new", "team", "x.csv").stdout.splitlines() if "misspel" in it]
    assert re.search(r'"billing\.".*\b3\b.*"billing"', warning)


@pytest.mark.parametrize(
    ("header", "rows", "flags", "message"),
    [
        (("a", "b"), ROWS, [], "--state-column"),
        (("text", "team", "topic"), [(*row, "x") for row in ROWS], [], 'be "team" and "topic"'),
        (("text", "label"), [(text, "one") for text, _ in ROWS], [], "has 1 different labels"),
        (("text", "label"), [(f"t{n}", n) for n in range(256)], [], "takes 2 to 255"),
        (("text", "label"), ROWS, ["--max-miss", "biling=5%"], "the nearest is 'billing'"),
        (("text", "label"), [*ROWS, ("Hi", "card 4111222233334444")], [], "x.csv:26: this label"),
        (("text", "label"), ROWS, ["--max-miss", "5%"], "write one like access=5%"),
        (("text", "label"), ROWS, ["--time-column", "When"], 'no column "When"'),
        (
            ("text", "label", "date"),
            [(*it, f"{n % 3 + 1}/{n % 2 + 1}/2026") for n, it in enumerate(ROWS)],
            [],
            "x.csv:2: the column",
        ),
        (("text", "label"), ROWS, ["--max-error", "5"], "write one like 0.05"),
        (("text", "label"), ROWS, ["--model", "minilm"], 'did you mean "minilm-l6"'),
        (("text", "label"), ROWS, ["--report", "x.csv"], "write to another file"),
        (("text", "label"), [("a", "x"), ("b", "y")], [], "fewer than two labels"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(
    run, manifests, tmp_path, header, rows, flags, message
):
    write_rows(tmp_path / "x.csv", rows, header)
    before = sorted(manifests.rglob("*"))
    ran = run("new", "intent", "x.csv", *flags)
    assert ran.returncode == 2 and message in ran.stderr
    key = {manifests / "private", *manifests.glob("private/.gitignore"), *manifests.rglob("*.key")}
    assert sorted(set(manifests.rglob("*")) - key) == before


@pytest.mark.parametrize(("name", "message"), [("Route-Ticket", "exists"), ("../x", "not a name")])
def test_a_name_that_is_taken_or_unfit_is_refused(run, manifests, name, message):
    ran = run("new", name, "manifests/decisions/route-ticket.csv")
    assert ran.returncode == 2 and message in ran.stderr


def test_the_server_clients_and_audit_agree_with_the_evidence(run, learned, tmp_path):
    certified = report(run("certify", "triage", *MODEL, "--out", "run", "--show-text", "--json"))
    cases = [json.loads(line) for line in (tmp_path / "run").read_text().splitlines()[1:]]
    rows = [{"id": case["id"], "name": "triage", "state": case["text"]} for case in cases]
    with serve(*MODEL, "--manifests", learned, log=(log := [])) as server:
        with Client.for_url(server.url) as client:
            verdicts = client.decide_many(rows)
        [step] = report(
            run("bench", "--url", server.url, "--rates", 5, "--seconds", 0.4, "--json")
        )["steps"]
        prompted = run(
            "decide",
            "--decision",
            "route-ticket",
            "--url",
            server.url,
            ROOT / "examples/tickets.jsonl",
        )
    assert [it.result["option_logits"] for it in verdicts] == [case["logits"] for case in cases]
    assert sum(it.action is Action.AUTOMATE for it in verdicts) == certified["automated"]["cases"]
    assert "unfamiliar_state" in {it.reason for it in verdicts}
    assert step["answered"] == step["calls"] > 0
    assert "logitgate certify route-ticket --model minilm-l6" in prompted.stdout + prompted.stderr
    (tmp_path / "log").write_text("".join(log[: len(rows)]))
    write_rows(
        tmp_path / "outcomes", [(case["id"], case["label"]) for case in cases], ("id", "label")
    )
    audited = report(run("audit", "triage", "outcomes", "--log", "log", "--json"))
    assert (audited["verdict"], audited["drift"][0]["drifted"]) == ("pass", [])
    assert audited["actions"]["automate"]["overturned"]["count"] == certified["automated"]["errors"]


def test_eval_and_compare_count_only_cases_that_taught_neither_side(run, learned, tmp_path):
    [evidence] = learned.glob("evidence/triage/local-*")
    held = len(evidence.read_text().splitlines()) - 1
    found = report(run("eval", "triage", *MODEL, "--out", "run", "--json"))
    assert found["accuracy"]["total"] == held < 200 and found["latency_ms"]
    with served(ScriptedScorer(0)) as url:
        assert (
            "scored alone"
            in run("eval", "triage", "--url", url, "--out", "plain", "--flip-cases", 0).stderr
        )
    assert f"of {held} cases it loses 0 and gains 0" in run("compare", evidence, "run").stdout
    assert (
        ran := run("compare", evidence, "plain")
    ).returncode == 1 and f"of {held} cases" in ran.stdout
    write_rows(tmp_path / "april.csv", labelled(4, ["billing"]))
    assert run("eval", "april.csv", "--decision", "triage", *MODEL, "--out", "april").stdout
    assert (ran := run("compare", "run", "april")).returncode == 2 and "only one" in ran.stderr
    next(learned.glob("heads/*/*")).unlink()
    assert "logitgate certify triage --model minilm-l6" in run("eval", "triage", *MODEL).stderr
