"""eval, certify and compare, against servers on loopback whose answers a test chooses."""

import io
import json
import random
import re
import threading
from contextlib import redirect_stdout

import pytest

from logitgate.cases.sets import decision_cases
from logitgate.certification.certify import certify
from logitgate.client.transports import Reply
from logitgate.errors import LogitgateError
from logitgate.evidence.run_file import read_run
from logitgate.manifest import load_decision
from logitgate.scoring.score import Connection, identify, score
from logitgate_adapter.contract.errors import Code, RequestError
from tests.support.aws_services import SageMaker
from tests.support.file_server import Answer
from tests.support.messages import line_with, numbers
from tests.support.scripted import ScriptedScorer, served, write_decision


@pytest.fixture
def ask(run):
    def ask(scorer, *arguments):
        with served(scorer) as url:
            return run(*arguments, "--url", url)

    return ask


@pytest.fixture(autouse=True)
def few_cases(folder):
    write_decision(folder, 120)


def evidence(folder):
    [path] = (folder / "evidence/route").glob("*-*.jsonl")
    return path


def test_eval_reports_every_figure(ask):
    ran = ask(ScriptedScorer(), "eval", "route", "--instance-type", "ml.g6.xlarge", "--json")
    found = json.loads(ran.stdout)
    low, high = found["accuracy"]["interval"]
    assert ran.returncode == 0 and 0.8 < low < found["accuracy"]["share"] < high
    assert [option["cases"] for option in found["options"].values()] == [30] * 4
    assert min(found[key] for key in ("nll", "brier", "ece")) > 0
    assert (found["flips"]["count"], found["flips"]["total"]) == (0, 50)
    assert 0 < found["latency_ms"]["p50"] <= found["latency_ms"]["p99"]
    assert found["cost_per_thousand"] == pytest.approx(1126.7 / 3600 / found["per_second"])
    assert "Scoring: 0% of 270 rows" in ran.stderr


def test_a_scorer_that_always_says_a_flips_every_case(ask):
    class First(ScriptedScorer):
        def result(self, row):
            return super().result(row) | {"option_logits": [1] + [0] * (len(row["options"]) - 1)}

    out = ask(First(), "eval", "route", "--flip-cases", 10).stdout
    assert "flips on reordering  100.0% (10 of 10;" in out


def test_flags_choose_the_columns_and_the_question(ask, tmp_path):
    (tmp_path / "mine.csv").write_text("Text;Team\nyes indeed;yes\nno way;no\n")
    flags = ["--state-column", "text", "--label-column", "team", "--question", "Q?"]
    scorer = ScriptedScorer(9)
    ran = ask(scorer, "eval", "mine.csv", *flags, "--option", "yes=Y", "--option", "no=N")
    assert "2 of 2 cases are right" in ran.stdout and scorer.rows[-1]["question"] == "Q?"
    ask(
        scorer,
        "eval",
        "manifests/decisions/route.csv",
        "--layout",
        "question-first",
        "--flip-cases",
        0,
    )
    assert scorer.rows[-1]["layout"] == "question-first"


def test_a_refused_row_counts_as_wrong(ask):
    def fault(row):
        if "ticket 1" in row["state"]:
            raise RequestError(Code.TOO_MANY_TOKENS, "too long")

    found = json.loads(ask(ScriptedScorer(9, fault=fault), "eval", "route", "--json").stdout)
    assert found["failed"] == {"too_many_tokens": 31}
    assert (found["accuracy"]["count"], found["accuracy"]["total"]) == (89, 120)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, LogitgateError])
def test_an_interrupted_run_resumes_without_rescoring(folder, tmp_path, stop):
    def fault(_):
        if len(first.rows) >= 3 + 50:
            raise stop("gone")

    decision = load_decision(folder, "route")
    first, second, third = ScriptedScorer(fault=fault), ScriptedScorer(), ScriptedScorer()
    with pytest.raises(stop):
        certify(Connection(first), folder, "route", decision)
    [saved] = (tmp_path / "cache/scores").iterdir()
    assert b"ticket" not in saved.read_bytes()
    resumed = certify(Connection(second), folder, "route", decision).save(folder).read_bytes()
    assert len(second.rows) == 3 + 70 and not saved.exists()
    assert (
        certify(Connection(third), folder, "route", decision).save(folder).read_bytes() == resumed
    )


def test_a_servers_passing_fault_is_retried_by_the_next_run_and_certifies_nothing(ask, folder):
    def fault(row):
        if row["state"] == "billing ticket 4":
            raise RequestError(Code.ENGINE_FAILED, "scoring failed")

    ran = ask(ScriptedScorer(9, fault=fault), "certify", "route")
    assert ran.returncode == 1 and numbers(line_with(ran.stderr, "no answer")) == [1]
    assert not (folder / "evidence").exists()
    assert ask(cured := ScriptedScorer(9), "certify", "route").returncode == 0
    assert [row["state"] for row in cured.rows[3:]] == ["billing ticket 4"]


def test_a_row_that_fails_twice_counts_as_failed(ask):
    def fault(row):
        if row["state"] == "billing ticket 4":
            raise RequestError(Code.ENGINE_FAILED, "scoring failed")

    command = ["eval", "route", "--flip-cases", 0, "--json"]
    first, second = (ask(ScriptedScorer(fault=fault), *command) for _ in range(2))
    assert (first.returncode, second.returncode) == (1, 0)
    assert json.loads(second.stdout)["failed"] == {"engine_failed": 1}


@pytest.mark.parametrize(("tilt", "scored"), [(0.01, 70), (2, 120)])
def test_a_server_without_a_fingerprint_resumes_only_if_it_scores_alike(folder, tilt, scored):
    class Tilted(ScriptedScorer):
        def result(self, row):
            (result := super().result(row))["option_logits"][0] += tilt
            return result

    def fault(_):
        if len(first.rows) >= 3 + 50:
            raise LogitgateError("gone")

    def evaluate(scorer):
        cases = decision_cases(folder, "route", load_decision(folder, "route")).cases
        score(Connection(scorer), identify(Connection(scorer), "route"), cases)

    with pytest.raises(LogitgateError, match="resumes from here"):
        evaluate(first := ScriptedScorer(fingerprint=None, fault=fault))
    evaluate(second := Tilted(fingerprint=None))
    assert len(second.rows) == 3 + scored


def test_evidence_has_no_text_and_the_same_bytes_in_any_order_of_scoring(ask, folder):
    assert ask(ScriptedScorer(5), "certify", "route").returncode == 0
    first = evidence(folder).read_bytes()
    assert b"ticket" not in first and b'"t1"' not in first
    ask(ScriptedScorer(5), "certify", "route", "--concurrency", 4, "--flip-cases", 5)
    assert evidence(folder).read_bytes() == first


def test_shuffling_cases_and_their_repeats_changes_no_result(ask, folder):
    write_decision(folder, 200)
    path = folder / "decisions/route.csv"
    header, *lines = (line.partition(",")[2] for line in path.read_text().splitlines())
    lines, results = lines + lines[:9] * 3 + lines[:1] * 20, []
    for seed in range(2):
        path.write_text("\n".join([header, *random.Random(seed).sample(lines, len(lines))]))
        assert ask(ScriptedScorer(9), "certify", "route").returncode == 0
        run = read_run(evidence(folder))
        results.append((run.cases, run.header.policy, run.header.look))
    assert results[0] == results[1] and len(results[0][0]) == 247


def test_only_accept_and_only_a_pass_replace_the_baseline(ask, folder):
    baseline = folder / "evidence/route/baseline.jsonl"
    ask(ScriptedScorer(5), "certify", "route")
    assert not baseline.exists()
    ask(ScriptedScorer(5), "certify", "route", "--accept")
    accepted = baseline.read_bytes()
    ran = ask(ScriptedScorer(0), "certify", "route", "--accept")
    assert (
        ran.returncode == 1 and "baseline stays" in ran.stderr and baseline.read_bytes() == accepted
    )


def test_answers_from_two_kinds_of_hardware_certify_nothing(ask, folder):
    def fault(_):
        scorer.model = scorer.model | {"hardware": "T4" if len(scorer.rows) > 60 else "L4"}

    ran = ask(scorer := ScriptedScorer(fault=fault), "certify", "route")
    assert ran.returncode == 1 and "hardware L4 and T4" in ran.stderr
    assert not (folder / "evidence").exists()


def test_compare_gives_each_verdict_and_the_cases_that_changed(ask, run):
    for name, skill in (("good", 9), ("poor", 1)):
        ask(ScriptedScorer(skill), "eval", "route", "--out", name, "--flip-cases", 0)
    assert (
        run("compare", "good", "good").returncode == run("compare", "poor", "good").returncode == 0
    )
    assert run("compare", "good", "good", "--margin", "1%").returncode == 3
    found = json.loads((ran := run("compare", "good", "poor", "--json")).stdout)
    assert (ran.returncode, found["gained"], len(found["changed"])) == (1, 0, found["lost"])
    assert all(item["baseline"] == item["label"] != item["candidate"] for item in found["changed"])
    assert "ticket" in run("compare", "good", "poor").stdout
    assert "ticket" not in run("compare", "good", "poor", "--no-text").stdout


def test_compare_pairs_a_run_with_evidence_on_shared_cases_only_if_asked(ask, run, folder):
    ask(ScriptedScorer(5), "certify", "route")
    write_decision(folder, 130)
    ask(ScriptedScorer(5), "eval", "route", "--out", "more", "--flip-cases", 0, "--no-text")
    assert "ticket" not in (folder.parent / "more").read_text()
    ran = run("compare", evidence(folder), "more")
    assert ran.returncode == 2 and re.search(r"\b10 cases.*t120.*--shared", ran.stderr)
    assert "of 120 cases it loses 0" in run("compare", evidence(folder), "more", "--shared").stdout


class SystemOne(ScriptedScorer):
    def send(self, body):
        asked = json.loads(body)
        [(key, question)] = asked["questions"].items()
        names = list(question["criteria"])
        row = {"id": "1", "state": asked["state"], "options": [{"id": name} for name in names]}
        shares = dict(zip(names, self.result(row)["probabilities"], strict=True))
        return Reply(200, json.dumps({"answers": {key: {"probabilities": shares}}}).encode())


def test_a_system_one_server_is_measured_and_compared_but_not_certified(run, tmp_path):
    with served(ScriptedScorer()) as ours, served(SystemOne()) as theirs:
        url = f"{theirs}/v1/systemone"
        assert run("eval", "route", "--url", url, "--out", "run", "--flip-cases", 0).returncode == 0
        assert str(read_run(tmp_path / "run").header.origin) == "127.0.0.1"
        assert "loses 0 and gains 0" in run("compare", ours, url, "--cases", "route").stdout
        assert "no fingerprint" in run("certify", "route", "--url", url).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eval", "manifests/decisions/route.csv", "--manifests", "x"], "or --decision NAME"),
        (["eval", "absent.csv"], "cannot read absent.csv"),
        (["eval", "rout"], 'did you mean "route"'),
        (["eval", "route", "--out", "manifests/decisions/route.csv"], "write to another file"),
        (["eval", "route", "--out", "a", "--report", "a"], "write to another file"),
        (["eval", "route", "--report", "manifests"], "is not a file"),
        (["eval", "route", "--out", "manifests/models.yaml/run"], "cannot write"),
        (["eval", "route", "--instance-type", "g6.xlarge"], 'did you mean "ml.g6.xlarge"'),
        (["certify", "rout"], 'did you mean "route"'),
    ],
)
def test_bad_input_is_refused_before_any_scoring(ask, arguments, message):
    ran = ask(scorer := ScriptedScorer(), *arguments)
    assert (ran.returncode, scorer.rows) == (2, []) and message in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a", "b", "--margin", "5"], "not a margin"),
        (["a", "b", "--margin", "nan"], "not a margin"),
        (["a", "b"], "a cannot be read"),
        (["manifests/models.yaml", "b"], "not a saved run"),
        (["flan-t5", "b", "--cases", "route"], 'did you mean "flan-t5-base"'),
    ],
)
def test_compare_refuses_bad_input(run, arguments, message):
    assert (ran := run("compare", *arguments)).returncode == 2 and message in ran.stderr


def test_an_endpoint_says_what_it_runs_on(run, folder, aws, web, monkeypatch):
    scorer, name = ScriptedScorer(5), "logitgate-live-gpu"
    web.routes[f"/endpoints/{name}/invocations"] = lambda seen: Answer(scorer.send(seen.body).body)
    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", web.url)
    command = ["certify", "route", "--endpoint", "live/gpu"]
    with SageMaker() as sagemaker:
        monkeypatch.setenv(sagemaker.variable, sagemaker.url)
        assert f"no endpoint {name}" in run(*command).stderr
        sagemaker.add(name, {"ml.g6.xlarge": 1, "ml.g5.xlarge": 1})
        assert "use certify --each-pool" in run(*command).stderr
        sagemaker.add(name, {"ml.g6.xlarge": 2})
        assert "runs on ml.g6.xlarge" in run(*command, "--instance-type", "ml.g5.xlarge").stderr
        found = json.loads(run(*command, "--json").stdout)
    assert evidence(folder).name.startswith("ml.g6.xlarge-")
    assert found["cost_per_thousand"] == pytest.approx(2 * 1126.7 / 3600 / found["per_second"])


def test_letters_that_the_output_cannot_encode_are_escaped(ask, tmp_path):
    (tmp_path / "one.csv").write_text("state,label\nx,日本\n", encoding="utf-8")
    flags = ["--question", "Q?", "--option", "日本", "--option", "no"]
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)) as pipe:
        assert ask(ScriptedScorer(), "eval", "one.csv", *flags).returncode == 0
    assert rb"\u65e5\u672c" in pipe.buffer.getvalue()


def test_a_private_run_stays_private_and_linked_when_it_is_written_again(run, tmp_path):
    (kept := tmp_path / "kept").touch(0o600)
    (tmp_path / "link").symlink_to(kept)
    with served(ScriptedScorer()) as url:
        assert (
            run("eval", "route", "--url", url, "--out", "link", "--flip-cases", 0).returncode == 0
        )
    assert "ticket" in kept.read_text() and kept.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("flag", [("--flip-cases", 5), ("--model", "flan-t5-base")])
def test_each_pool_refuses_a_flag_that_it_would_ignore(run, flag):
    ran = run("certify", "route", "--each-pool", "--in", "live", *flag)
    assert ran.returncode == 2 and "drop the rest" in ran.stderr


def test_a_slow_row_holds_back_neither_the_others_nor_their_saving(folder):
    """The first row fails only once 100 others have been sent, as after a long outage."""
    others_sent, slow = threading.Event(), []

    def fault(row):
        if row["id"].startswith("probe"):
            return
        if len(first.rows) >= 3 + 100:
            others_sent.set()
        slow.append(row["id"])
        if row["id"] == slow[0]:
            assert others_sent.wait(30)
        if others_sent.is_set():
            raise KeyboardInterrupt

    place = folder, "route", load_decision(folder, "route")
    first, second = ScriptedScorer(fault=fault), ScriptedScorer()
    with pytest.raises(KeyboardInterrupt):
        certify(Connection(first, concurrency=2), *place)
    certify(Connection(second), *place)
    assert len(second.rows) <= 3 + 22
