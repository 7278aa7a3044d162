"""`logitgate compare --decision NAME MODEL...`, against servers whose answers a test chooses."""

import json
import re
import shutil
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest

from logitgate.cases.case import holds_out, state_hash
from logitgate.certification import evaluate_model
from logitgate.cli.targets import CommandTarget
from logitgate.errors import LogitgateError
from logitgate.statistics.forecast import forecast
from logitgate_adapter.contract.errors import Code, RequestError
from tests.support.aws_services import SageMaker
from tests.support.file_server import Answer
from tests.support.processes import logitgate
from tests.support.scripted import DECISION, ScriptedScorer, served, write_decision
from tests.support.word_counter import LABELS, WordCounter, labelled, write_learned, write_rows

CASES = 150
TIMES = ("latency_ms", "per_second", "cost_per_thousand")


@pytest.fixture(autouse=True)
def small(folder, tmp_path, monkeypatch):
    write_decision(folder, CASES)
    monkeypatch.setattr(evaluate_model, "forecast", partial(forecast, draws=30))


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda transport: stack.enter_context(served(transport))


@pytest.fixture
def here(monkeypatch):
    """Maps the names of the manifest's models to the transports that stand in for them."""
    models, connect = {}, CommandTarget.connect
    monkeypatch.setattr(CommandTarget, "connect", lambda it: models.get(it.model) or connect(it))
    return models


@pytest.fixture
def choose(run):
    def choose(name, *arguments):
        ran = run("compare", "--decision", name, *arguments, "--json")
        assert ran.stdout, ran.stderr
        return ran.returncode, json.loads(ran.stdout)

    return choose


def scorer(skill, delay=0.0, fault=None):
    fault = fault or (lambda _: time.sleep(delay))
    return ScriptedScorer(skill, fingerprint=f"{skill}-{delay}", fault=fault)


def refusing(code, when=lambda row: True):
    def fault(row):
        if when(row):
            raise RequestError(code, "no")

    return fault


def tickets(server):
    return [row["state"] for row in server.rows if "ticket" in str(row["state"])]


def untimed(found):
    return [{key: it[key] for key in it if key not in TIMES} for it in found["models"]]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_names_the_cheapest_that_meets_the_terms_and_keeps_a_row_for_each(here, choose):
    here |= {"qwen3.5-4b": scorer(9, 0.01), "qwen3.5-2b": scorer(8), "qwen3.5-0.8b": scorer(0)}
    here["minilm-l6"] = scorer(9, fault=refusing(Code.NOT_LEARNED))
    status, found = choose("route", *here, "--instance-type", "ml.g6.xlarge")
    slow, _, _, embedding = models = found["models"]
    assert (status, found["chosen"]) == (0, "qwen3.5-2b")
    assert found["next"] == "logitgate certify route --model qwen3.5-2b"
    assert [it["verdict"] for it in models] == ["pass", "pass", "fail", "fail"]
    assert slow["latency_ms"]["p50"] >= 10 and slow["accuracy"]["total"] == found["cases"]
    assert slow["cost_per_thousand"] == pytest.approx(1126.7 / 3600 / slow["per_second"])
    assert "learn: true" in embedding["error"] and "route" in embedding["error"]


def test_held_out_cases_are_never_sent_and_their_labels_change_nothing(folder, serve, choose):
    path, server = folder / "decisions/route.csv", scorer(4)
    header, *rows = (line.split(",") for line in path.read_text().splitlines())
    held = [state for _, state, _ in rows if holds_out(state_hash(state), learned=False)]
    own = "max_miss: 20%, cases: own.csv}"
    must_pass = f"must_pass: [{{state: {held[0]}, label: billing}}]\n"
    text = DECISION.replace("Parcels}", f"Parcels, {own}") + must_pass
    (folder / "decisions/route.yaml").write_text(text)
    sample = [[f"shipping ticket of its own {number}"] for number in range(20)]
    write_rows(folder / "decisions/own.csv", sample, ["state"])
    before, url = files(folder), serve(server)
    _, first = choose("route", url)
    assert set(tickets(server)) == {state for _, state, _ in rows} - set(held)
    assert first["held_out"] == len(held) and first["models"][0]["forecast"]["chance"] > 0
    assert files(folder) == before
    other = {"billing": "access"}
    rows = [(*row[:2], other.get(row[2], "billing") if row[1] in held else row[2]) for row in rows]
    write_rows(path, rows, header)
    _, second = choose("route", url)
    assert untimed(second) == untimed(first) and second["warnings"] == first["warnings"]


def test_a_learned_decision_sends_only_teaching_cases_and_certify_reuses_them(
    folder, serve, choose, run
):
    write_learned(folder, rows := labelled(240), max_error=0.15)
    held = {state for state, _ in rows if holds_out(state_hash(state), learned=True)}
    teaching, before = {state for state, _ in rows} - held, files(folder)
    urls = serve(counter := WordCounter(folder)), serve(scorer(9))
    status, first = choose("intent", *urls)
    assert (status, first["chosen"]) == (0, urls[0]) and files(folder) == before
    sent = set(map(str, counter.states))
    assert sent >= teaching and not sent & held
    assert "gives no features" in first["models"][1]["error"]
    flipped = [
        (state, LABELS[label == LABELS[0]] if state in held else label) for state, label in rows
    ]
    write_rows(folder / "decisions/intent.csv", flipped)
    assert untimed(choose("intent", *urls)[1]) == untimed(first)
    write_rows(folder / "decisions/intent.csv", rows)
    counter.states.clear()
    real = json.loads(run("certify", "intent", "--url", urls[0], "--json").stdout)
    assert set(counter.states) == held and real["look"] == 1
    assert real["coverage"] == pytest.approx(first["models"][0]["forecast"]["share"], abs=0.1)


def test_scores_are_reused_but_latency_is_always_measured(folder, here, choose, run, monkeypatch):
    monkeypatch.setattr("logitgate.certification.evaluate_model.TIMED_CASES", 5)
    here["qwen3.5-2b"] = server = scorer(5)
    _, found = choose("route", "qwen3.5-2b")
    assert len(tickets(server)) == found["cases"]
    server.rows, server.fault = [], lambda _: time.sleep(0.02)
    assert choose("route", "qwen3.5-2b")[1]["models"][0]["latency_ms"]["p50"] >= 20
    assert len(tickets(server)) == 5 + 3
    evidence = []
    for flags, sent in ([], found["held_out"] + 3), (["--rescore"], CASES):
        server.rows, server.fault = [], None
        assert run(*found["next"].split()[1:], *flags).returncode == 0
        assert len(tickets(server)) == sent
        evidence.append(files(folder / "evidence"))
    assert evidence[0] == evidence[1]


def test_kept_scores_are_dropped_if_the_target_no_longer_repeats_them(here, choose, run):
    here["qwen3.5-2b"] = server = scorer(9)
    choose("route", "qwen3.5-2b")
    server.rows, server.skill = [], 8
    run("certify", "route", "--model", "qwen3.5-2b")
    assert len(set(tickets(server))) == CASES


@pytest.mark.parametrize(
    ("cases", "extra", "skill", "status", "words"),
    [
        (CASES, "", 0, 1, "No model is forecast to meet"),
        (CASES, "min_coverage: 95%", 9, 1, "min_coverage 95%"),
        (CASES, "must_pass: [{state: billing, label: access}]", 9, 1, "gets must_pass[1] wrong"),
        (44, "", 9, 3, "max_error 10% takes 31 held-out cases"),
        (CASES, "", 2.5, 3, "logitgate certify route --model qwen3.5-2b"),
    ],
)
def test_it_says_when_no_model_meets_the_terms(
    folder, here, run, cases, extra, skill, status, words
):
    write_decision(folder, cases, extra)
    here["qwen3.5-2b"] = scorer(skill)
    ran = run("compare", "route", "qwen3.5-2b")
    assert ran.returncode == status and words in ran.stdout and "next:" not in ran.stdout


def test_a_model_that_fails_or_refuses_rows_loses_no_other(here, choose):
    def dies(row):
        if len(here["qwen3.5-4b"].rows) > 10:
            raise LogitgateError("the server has gone")

    too_long = partial(refusing, Code.TOO_MANY_TOKENS)
    here["qwen3.5-4b"] = scorer(9, fault=dies)
    here["qwen3.5-2b"] = scorer(8, fault=too_long(lambda row: "ticket" in str(row["state"])))
    here["qwen3.5-0.8b"] = scorer(7, fault=too_long(lambda row: "none t" in str(row["state"])))
    status, found = choose("route", *here, "--threads", 2)
    gone, mute, partly = found["models"]
    assert "has gone" in gone["error"] and "too_many_tokens" in mute["error"]
    assert partly["failed"] == found["cases"] - partly["accuracy"]["count"] > 0
    assert (status, found["chosen"]) == (0, "qwen3.5-0.8b")
    assert "priced as ml.c7i.xlarge" in found["notes"][-1]


def test_low_letter_mass_is_named_as_the_cause(here, choose, monkeypatch):
    monkeypatch.setattr("logitgate.certification.advice.MIN_LETTER_MASS", 1)
    here["qwen3.5-2b"] = scorer(9)
    assert choose("route", *here)[1]["warnings"][0].startswith("qwen3.5-2b: Letter mass")


def test_an_endpoint_has_its_own_price_and_a_url_has_none(aws, web, serve, choose, monkeypatch):
    server, name = scorer(9), "logitgate-live-gpu"
    web.routes[f"/endpoints/{name}/invocations"] = lambda seen: Answer(server.send(seen.body).body)
    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", web.url)
    with SageMaker() as sagemaker:
        monkeypatch.setenv(sagemaker.variable, sagemaker.url)
        sagemaker.add(name, {"ml.g6.xlarge": 3})
        _, found = choose("route", serve(scorer(8)), "live/gpu")
    url, endpoint = found["models"]
    assert url["cost_per_thousand"] is None and "with a price" in found["sentence"]
    assert endpoint["cost_per_thousand"] == pytest.approx(1126.7 / 3600 / endpoint["per_second"])
    assert found["next"] == "logitgate certify route --endpoint live/gpu"


def test_the_report_has_a_dot_for_each_model_and_keeps_text_as_text(serve, here, run, tmp_path):
    def fails(_):
        raise LogitgateError("<script>{{ 7 * 7 }}\x1b[2J")

    here |= {"qwen3.5-4b": scorer(9), "qwen3.5-2b": scorer(8), "minilm-l6": scorer(0, fault=fails)}
    ran = run("compare", "route", *here, "--report", "models.html")
    page = (tmp_path / "models.html").read_text()
    assert "report: models.html" in ran.stdout and "\x1b" not in ran.stdout
    assert "&lt;script&gt;{{ 7 * 7 }}" in page and "<script" not in page and "ticket" not in page
    dots = re.findall(r'<circle cx="([\d.]+)" cy="([\d.]+)"', page)
    assert len(dots) == 2 and all(44 <= float(x) <= 348 and 12 <= float(y) <= 224 for x, y in dots)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("qwen3.5-4b qwen3.5-2b", "--decision NAME MODEL"),
        ("qwen3.5-4b qwen3.5-2b minilm-l6 --cases route", "two at a time"),
        ("--decision route", "name some models"),
        ("--decision rout minilm-l6", 'did you mean "route"'),
        ("route minilm-l6 qwen3.5-3b", "did you mean"),
        ("route minilm-l6 --hourly-price 0", "a price of 0"),
        ("--decision route minilm-l6 m.GGUF", "logitgate pin NAME m.GGUF"),
        ("route minilm-l6 --margin 2%", "--margin and --shared are for"),
        ("route minilm-l6 --state-column text", "as the decision reads them"),
        ("route minilm-l6 --instance-type ml.m5.large", "give --hourly-price too"),
        ("route minilm-l6 --report manifests/decisions/route.csv", "write to another file"),
        ("minilm-l6 qwen3.5-2b --cases route --hourly-price 1", "are for choosing a model"),
    ],
)
def test_bad_input_is_refused_before_any_model_is_tried(run, tmp_path, arguments, message):
    (tmp_path / "m.GGUF").touch()
    ran = run("compare", *arguments.split())
    assert ran.returncode == 2 and message in ran.stderr and "Trying" not in ran.stderr


@pytest.mark.parametrize("learned", [False, True])
def test_renaming_an_option_reuses_no_score_feature_head_or_evidence(folder, here, run, learned):
    """With native-v1, the ids are part of the prompt."""
    name, server = "route", scorer(9)
    write_decision(folder, 45)
    if learned:
        write_learned(folder, labelled(45), max_error=0.3)
        name, server = "intent", WordCounter(folder, letters=lambda _: [0, 0, 0])
        server.release = replace(server.release, prompt="plain-v1")
    here["minilm-l6"], path = server, folder / f"decisions/{name}.yaml"
    run("compare", name, "minilm-l6")
    first = json.loads(run("certify", name, "--model", "minilm-l6", "--json").stdout)
    renamed = '"id": "bills", "labels": ["billing"]'
    path.write_text(re.sub(r'"?id"?: "?billing"?', renamed, path.read_text()))
    assert "stale" in run("validate").stderr
    ran = run("certify", name, "--model", "minilm-l6", "--json")
    second = json.loads(ran.stdout)
    assert "Scored earlier" in str(first["notes"]) and "Scored earlier" not in str(second["notes"])
    assert not learned or ("head" in second["files"] and second["head"] != first["head"])


@pytest.mark.rehearsal
def test_real_models_are_tried_on_a_prompted_and_a_learned_decision(learned_once, tmp_path):
    learned = shutil.copytree(learned_once, tmp_path / "real")

    def choose(*arguments):
        return json.loads(logitgate("compare", *arguments, "--manifests", learned, "--json").stdout)

    assert choose("triage", "minilm-l6")["chosen"] == "minilm-l6"
    path = learned / "decisions/route-ticket.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:26]))
    flan, minilm = choose("route-ticket", "flan-t5-base", "minilm-l6")["models"]
    assert flan["cost_per_thousand"] and "add learn: true" in minilm["error"]
