"""`logitgate new`, and the other commands on the decision that it makes, with real weights."""

import csv
import gzip
import html
import json
import random
import re
import shlex

import pytest

from logitgate.cases.labels import is_slip
from logitgate.certification.certify import certify
from logitgate.client import Action, Client
from logitgate.manifest import load_decision, load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.operations.instances import InstanceInfo
from logitgate.scoring.score import Connection
from tests.support.mails import WRAPPERS
from tests.support.processes import ROOT, serve
from tests.support.scripted import ScriptedScorer, served
from tests.support.tickets import german, shipped
from tests.support.word_counter import LABELS, WordCounter, labelled, write_learned, write_rows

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
    assert ran.returncode == 0 and found["coverage"] > 0.5 and found["model"] == "minilm-l6"
    options = load_decision(manifests, "triage").options
    assert [(it.id, it.abstain) for it in options if it.id < "S"] == [
        ("ACCESS", False),
        ("BILLING", False),
        ("NONE", True),
    ]
    assert "the words alone" in (tmp_path / "reports/triage.html").read_text()
    with (manifests / "environments/dev.yaml").open("a") as file:
        file.write(found["next"].split("\n\n")[0].partition("\n")[2] + "\n")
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
    assert "left out 2 rows" in ran.stderr
    page = html.unescape((tmp_path / "reports/team.html").read_text())
    assert re.search('grouped.*"Ticket #".*text.*dated.*"Created at"', page)
    for line in ("is blank: 2.", "count each time: 1.", "counts as error: 1."):
        assert line in page
    options = load_decision(manifests, "team").options
    assert {it.id: it.max_miss for it in options} == {
        "access": 0.2,
        "billing": None,
        "shipping": None,
    }


@pytest.mark.rehearsal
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
    run("new", "rates", "x.csv")
    printed = run("certify", "rates", *MODEL).stdout
    assert "wrong_exchange_ra...hdrawal_of_cash_home" in printed
    assert "wrong_exchange_ra...rawal_of_cash_abroad" in printed


def test_a_misspelt_label_is_pointed_out(run, manifests, tmp_path):
    rows = [*labelled(24, ["billing", "access"]), ("a refund", "billing."), ("a job", "hiring")]
    write_rows(tmp_path / "x.csv", rows, ("text", "label"))
    [warning] = [
        it for it in report(run("new", "team", "x.csv", "--json"))["warnings"] if "misspel" in it
    ]
    assert re.search(r'"billing\.".*\b3\b.*"billing"', warning)


@pytest.mark.parametrize(
    ("label", "other", "expected"),
    [
        *((it, "shipping", True) for it in ("shiping", "shippnig", "shipplng", "Ship-ping.")),
        ("Tier 1 support", "Tier 2 support", False),
        ("Sales UK", "Sales US", False),
        ("EMEA network team", "APAC network team", False),
        ("north", "worth", False),
        ("Platform", "Platform Ops", False),
        ("C++", "C#", False),
        ("A-", "A", False),
    ],
)
def test_names_that_are_merely_alike_are_no_misspellings(label, other, expected):
    assert is_slip(label, other) is expected


@pytest.mark.rehearsal
def test_a_bound_out_of_reach_gets_one_screen_with_the_bound_that_would_pass(
    run, manifests, tmp_path
):
    draw = random.Random(0)
    rows = [
        (text, draw.choice(LABELS) if draw.random() < 0.15 else it) for text, it in labelled(600)
    ]
    write_rows(tmp_path / "x.csv", rows)
    ran = run("new", "noisy", "x.csv")
    lines = ran.stdout.splitlines()
    assert ran.returncode in (1, 3) and re.match("(fail|inconclusive):", lines[0])
    assert len(lines) <= 20 and max(map(len, lines)) <= 100
    assert re.search(r"forecast.*\n.*1% +2% +5% +10% .*20%\n.*none +none +none", ran.stdout)
    assert "more labelled" not in ran.stdout + (tmp_path / "reports/noisy.html").read_text()
    [bound] = re.findall(r"max_error:\s(\d+%)", ran.stdout)
    apply_changes(manifests / "decisions/noisy.yaml", {"max_error": bound})
    assert run(*shlex.split(lines[-1])[1:]).returncode == 0


def test_progress_moves_while_it_learns(manifests):
    write_learned(manifests, labelled(90))
    steps, decision = [], load_decision(manifests, "intent")
    connection = Connection(WordCounter(manifests), InstanceInfo(), 1, lambda *it: steps.append(it))
    certify(connection, manifests, "intent", decision)
    done = [done for step, done, _ in steps if step == "Learning"]
    assert done == sorted(done) and len(set(done)) > 10


def test_foreign_cases_get_the_multilingual_model_and_idle_endpoints_too(
    run, tmp_path, monkeypatch
):
    assert run("init", "team").returncode == 0
    monkeypatch.chdir(tmp_path / "team")
    write_rows(tmp_path / "de.csv", german())
    write_rows(tmp_path / "en.csv", ROWS)
    found = report(run("new", "de", "../de.csv", "--json"))
    assert found["model"] == found["origin"]["model"] == "multilingual-minilm", found["notes"]
    assert "do not look like English" in found["notes"][1]
    assert report(run("new", "en", "../en.csv", "--model", "minilm-l6", "--json"))["model"]
    endpoints = load_manifest(tmp_path / "team/manifests").endpoints
    assert {it.model for it in endpoints.values()} == {"multilingual-minilm"}


@pytest.mark.rehearsal
@pytest.mark.parametrize("wrapper", ["footer", "html", "token"])
def test_boilerplate_costs_little(run, manifests, tmp_path, wrapper):
    write_rows(tmp_path / "x.csv", [(WRAPPERS[wrapper](text), label) for text, label in shipped()])
    found = report(run("new", "mail", "x.csv", "--max-error", "15%", "--json"))
    assert found["candidates"]["both"]["accuracy"] > 0.83 and found["model"] == "minilm-l6"


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"__label__{label} {text}, again\n" for text, label in ROWS),
        "Case,Text,Team\n"
        + "".join(f"{n},{text},{label}\n" for n, (text, label) in enumerate(ROWS))
        + '\n\n"Cases by team"\n"For internal use"\n',
    ],
)
def test_fasttexts_format_and_a_reports_footer_give_every_case(run, manifests, tmp_path, text):
    (tmp_path / "x.txt").write_text(text)
    ran = run("new", "team", "x.txt")
    assert "Found 24 cases of 3 options" in ran.stderr and "left out" not in ran.stderr
    column = [] if text.startswith("_") else ["--state-column", "Text"]
    decided = run("decide", "x.txt", *column, "--decision", "team", *MODEL, "--json")
    assert decided.returncode == 0 and len(decided.stdout.splitlines()) == 24


@pytest.mark.parametrize(
    ("header", "rows", "flags", "message"),
    [
        (("a", "b"), ROWS, [], "--state-column"),
        (ROWS[0][::-1], [row[::-1] for row in ROWS[1:]], [], "no header"),
        (("text", "label"), ROWS, ["--state-column=text", "--state-column=Text"], "twice"),
        (("text", "label"), ROWS, ["--state-column=text", "--state-column=Body"], 'column "Body"'),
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


@pytest.mark.rehearsal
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
