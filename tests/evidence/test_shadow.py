"""`logitgate compare --shadow`, on lines that the server's own telemetry wrote."""

import json
import random
import re
import time
import tracemalloc
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from logitgate.manifest import load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.releases import release_of, shadow_release_of
from logitgate.traffic.shadow import Shadowed, compare_shadow
from logitgate_adapter.contract import telemetry
from logitgate_adapter.contract.errors import overloaded
from logitgate_adapter.contract.wire import Option, Row
from tests.support.scripted import DECISION

START = datetime(2026, 3, 1, 12, tzinfo=UTC)
RIGHT, WRONG = "billing", "access"
ROW = Row(id="r", state="a secret", question="?", options=(Option(RIGHT, "a"), Option(WRONG, "b")))


class Log:
    """One request a second, whose right answer is always `RIGHT`."""

    def __init__(self, folder):
        self.folder, self.lines, self.requests = folder, [], 0
        self.shadow(percent=100)

    def shadow(self, **keys):
        shadow = {"model": "flan-t5-base", **keys}
        file = self.folder / "environments/live.yaml"
        apply_changes(file, {"endpoints": {"gpu": {"shadow": shadow}}})
        self.read_manifest()

    def second_decision(self, extra=""):
        (self.folder / "decisions/spam.yaml").write_text(DECISION + extra)
        self.read_manifest()

    def read_manifest(self):
        place = (load_manifest(self.folder), "live", "gpu")
        releases = {"production": release_of(*place), "shadow": shadow_release_of(*place)}
        self.models = {
            variant: dict.fromkeys(("fingerprint", "llama_cpp_build", "image", "hardware"), "any")
            | {"name": it.model, "release": it.id, "gguf": {"sha256": it.sha256}}
            for variant, it in releases.items()
        }

    def ask(self, count, ours=RIGHT, theirs=RIGHT, *, shadows=(), **both):
        """A variant whose choice is None logs nothing. Returns the rows of their outcomes."""
        outcomes = []
        for _ in range(count):
            self.requests += 1
            fields = {"id": f"r{self.requests}", "name": "route", **both}
            if ours:
                self._answer("production", ours, {"total_seconds": 0.1, **fields})
            if theirs:
                self._answer("shadow", theirs, {"total_seconds": 0.3, **fields, **dict(shadows)})
            outcomes.append((fields["id"], RIGHT, fields["name"]))
        return outcomes

    def fail(self, count, variant="shadow"):
        for _ in range(count):
            self._telemetry(variant, 0.5).failure(overloaded())

    def _answer(self, variant, choice, fields):
        result = dict.fromkeys(telemetry._RESULT_FIELDS, 0) | {"model": self.models[variant]}
        result |= {"choice": choice, "action": "automate", "policy_version": "p", **fields}
        result = {key: it for key, it in result.items() if key != "name" or it}
        self._telemetry(variant, fields["total_seconds"]).decision(ROW, result, queue_seconds=0)

    def _telemetry(self, variant, seconds):
        moment = (START + timedelta(seconds=self.requests + seconds)).isoformat()

        def write(line):
            self.lines.append(json.dumps(json.loads(line) | {"time": moment}))

        return telemetry.Telemetry(write, log_text=True, variant=variant)


@pytest.fixture
def log(folder):
    return Log(folder)


@pytest.fixture
def compare(run, log):
    def compare(outcomes=None, *flags, header="id,label,decision", text=False):
        Path("log").write_text("\n".join(log.lines))
        if outcomes is not None:
            rows = [",".join(row[: header.count(",") + 1]) for row in outcomes]
            Path("outcomes").write_text("\n".join([header, *rows]))
            flags = ("--outcomes", "outcomes", *flags)
        flags += () if text else ("--json",)
        ran = run("compare", "--shadow", "live/gpu", "--log", "log", *flags)
        assert "secret" not in ran.stdout
        if text or not ran.stdout:
            return ran.returncode, ran.stdout or ran.stderr
        return ran.returncode, json.loads(ran.stdout)

    return compare


def accuracy(found, *keys):
    return tuple(found["decisions"]["route"]["accuracy"][key] for key in keys)


def test_the_report_has_agreement_automation_latency_and_the_disagreements(log, compare):
    log.ask(6)
    log.ask(3, shadows={"action": "review"})
    log.ask(1, theirs=WRONG, id="\x1b[2Jodd")
    log.ask(2, theirs=None)
    log.fail(2)
    status, found = compare()
    route = found["decisions"]["route"]
    assert (status, found["verdict"], route["accuracy"]) == (3, "inconclusive", None)
    assert (route["agreement"]["count"], route["agreement"]["total"]) == (9, 10)
    assert route["automated"] == pytest.approx({"production": 1, "shadow": 0.7, "change": -0.3})
    assert [it["p95"] for it in route["latency_ms"].values()] == [100, 300]
    assert (route["unanswered"]["count"], found["shadow"]["failures"]) == (2, {"overloaded": 2})
    assert [(it["id"], it["shadow"]) for it in route["disagreements"]] == [("\x1b[2Jodd", WRONG)]
    assert found["overall"].items() <= route.items() and found["notes"] == []
    assert compare(None, "--since", "2026-03-01T12:00:07")[1]["overall"]["agreement"]["total"] == 4
    text = compare(text=True)[1]
    assert "100.0% -> 70.0% (-30.0)" in text and "[2Jodd" in text and "\x1b" not in text


@pytest.mark.parametrize(
    ("lost", "gained", "flags", "status"),
    [(0, 0, [], 0), (30, 2, [], 1), (10, 2, [], 3), (10, 2, ["--margin", "12%"], 0)],
)
def test_outcomes_give_a_verdict(log, compare, lost, gained, flags, status):
    outcomes = log.ask(150) + log.ask(lost, theirs=WRONG) + log.ask(gained, ours=WRONG)
    code, found = compare(outcomes, *flags, header="id,label")
    assert (code, accuracy(found, "lost", "gained")) == (status, (lost, gained))


def test_outcomes_of_the_disagreements_alone_stand_for_all_the_traffic(log, compare):
    log.ask(400)
    status, found = compare(log.ask(6, theirs=WRONG))
    assert (status, accuracy(found, "requests", "lost")) == (0, (406, 6))


def test_outcomes_of_reviewed_cases_alone_pass_nothing(log, compare):
    reviewed = log.ask(100, action="review") + log.ask(10, ours=WRONG, action="review")
    log.ask(200)
    automated = log.ask(60, theirs=WRONG)
    status, found = compare(reviewed)
    assert status == 3 and "Settle the 60 disagreements" in found["sentence"]
    assert compare(reviewed + automated)[0] == 1


def test_a_random_sample_of_outcomes_is_tested_alone_and_says_so(log, compare):
    outcomes = log.ask(700) + log.ask(300, theirs=WRONG)
    status, found = compare(random.Random(1).sample(outcomes, 100), "--sampled")
    assert (status, accuracy(found, "sampled", "requests")) == (1, (True, 100))
    assert "at random" in found["sentence"]


@pytest.mark.parametrize("flags", [[], ["--sampled"]])
@pytest.mark.parametrize("label", ["", "biling"])
def test_a_blank_or_new_label_settles_no_disagreement(log, compare, label, flags):
    agreed, lost = log.ask(150), log.ask(30, theirs=WRONG)
    status, found = compare(agreed + [(id, label, name) for id, _, name in lost], *flags)
    assert (status, accuracy(found, "requests", "unsettled")) == (3, (180, 30))
    assert len(found["notes"]) == sum("'biling' (30)" in it for it in found["notes"]) == bool(label)


@pytest.mark.parametrize(("theirs", "ambiguous", "status"), [(RIGHT, 0, 0), (WRONG, 30, 3)])
def test_repeated_ids_hide_no_disagreements(log, compare, theirs, ambiguous, status):
    outcomes = log.ask(150) + log.ask(30, theirs=theirs, id="same")
    code, found = compare(outcomes)
    assert (code, accuracy(found, "ambiguous")) == (status, (ambiguous,))


def test_a_few_complaints_do_not_fail_an_equal_shadow(log, compare):
    log.ask(200)
    log.ask(30, ours=WRONG)
    assert compare(log.ask(30, theirs=WRONG)[:8])[0] == 3


def test_rows_that_are_copied_together_make_no_shortfall(log, compare):
    """Of 50 requests with eight rows each, chance often copies only 7 at 20%."""
    log.shadow(percent=20)
    log.ask(7 * 8)
    log.ask(43 * 8, theirs=None)
    assert compare()[1]["overall"]["unanswered"]["count"] == 24
    log.lines = [it.replace('"id"', '"request_rows": 8, "id"') for it in log.lines]
    assert compare()[1]["overall"]["unanswered"]["count"] == 0


def test_an_export_may_put_columns_around_a_line_and_another_form_is_named(log, compare):
    log.ask(3)
    lines = log.lines
    log.lines = [f"EVENTS\t1\t{line}\t1772366400000" for line in lines]
    assert compare()[1]["overall"]["agreement"]["total"] == 3
    log.lines = [json.dumps({"message": line}) for line in lines]
    assert "aws logs tail" in compare()[1]


def test_a_column_called_decision_counts_only_if_it_names_decisions(log, compare):
    outcomes = log.ask(70)
    assert compare([(id, label, WRONG) for id, label, _ in outcomes])[0] == 0
    log.second_decision()
    status, error = compare([*outcomes, ("late", RIGHT, "")])
    assert status == 2 and re.search("outcomes:72: .*no decision", error)


def test_a_shadow_that_drops_requests_does_not_pass_on_the_rest(log, compare):
    answered = log.ask(500) + log.ask(50, ours=WRONG) + log.ask(50, theirs=WRONG)
    log.ask(100, theirs=None)
    status, found = compare(answered)
    assert (status, accuracy(found, "sampled", "unanswered")) == (3, (False, 100))
    assert re.search(r"\b100\b.*unanswered", found["sentence"])
    status, found = compare(answered[::2], "--margin", "8%", "--sampled")
    assert (status, accuracy(found, "sampled", "unanswered")) == (3, (True, 50))


@pytest.mark.parametrize(
    ("uncopied", "failures", "shared", "unanswered", "status"),
    [(430, 0, 0, 0, 0), (700, 0, 0, 60, 3), (430, 8, 0, 8, 3), (430, 8, 40, 0, 0)],
)
def test_below_100_percent_only_a_shortfall_or_a_failure_is_unanswered(
    log, compare, uncopied, failures, shared, unanswered, status
):
    log.shadow(percent=20)
    outcomes = log.ask(100) + log.ask(uncopied, theirs=None)
    log.fail(failures)
    log.fail(shared, "production")
    code, found = compare(outcomes)
    assert (code, found["overall"]["unanswered"]["count"]) == (status, unanswered)


def test_what_cannot_be_joined_is_counted_and_left_out(log, compare):
    present = log.models["shadow"]
    log.models["shadow"] = present | {"release": "older"}
    log.ask(2, theirs=WRONG)
    log.ask(1, theirs=WRONG, id="again")
    log.ask(9, theirs=None)
    log.models["shadow"] = present
    outcomes = log.ask(3) + log.ask(1, id="again") + log.ask(2, theirs=WRONG, id="twice")
    log.ask(1, ours=None, theirs=WRONG)
    log.ask(1, theirs=WRONG, name=None)
    log.ask(1, theirs=WRONG, name="gone")
    log.ask(1, theirs=WRONG, id="probe-2")
    log.ask(1, theirs=WRONG, id=f"smoke-{'0' * 32}")
    log.lines += ["llama_context: {n_ctx", '{"event": "ready"}', log.lines[-1][:90], "{}"]
    random.Random(1).shuffle(log.lines)
    log.lines = [it.replace('"variant": "production", ', "") for it in log.lines]
    _, found = compare(outcomes)
    assert (found["overall"]["agreement"]["total"], found["overall"]["outcomes"]) == (4, 4)
    assert (found["overall"]["agreement"]["share"], found["overall"]["unanswered"]["count"]) == (
        1,
        0,
    )
    assert found["left_out"] == {
        "repeated_ids": 1,
        "earlier": 15,
        "unnamed": 2,
        "probes": 4,
        "shadow_only": 1,
        "other_decisions": 1,
        "outcomes": 1,
    }


def test_decisions_that_share_ids_are_judged_apart_each_by_its_own_margin(log, compare):
    log.second_decision("max_regression: 10%\n")
    outcomes = []
    for number in range(80):
        outcomes += log.ask(1, id=str(number))
        outcomes += log.ask(1, theirs=WRONG if number % 2 else RIGHT, id=str(number), name="spam")
    status, found = compare(outcomes)
    judged = {name: it["accuracy"] for name, it in found["decisions"].items()}
    assert (status, found["overall"]["agreement"]["share"]) == (1, 0.75)
    assert [(it["verdict"], it["margin"]) for it in judged.values()] == [
        ("pass", 0.05),
        ("fail", 0.1),
    ]
    verdict = compare(outcomes, text=True)[1].splitlines()[-1]
    assert verdict.startswith("fail:") and "spam" in verdict and "route" not in verdict
    assert compare(outcomes, "--decision", "route")[0] == 0
    status, error = compare(outcomes, header="id,label")
    assert status == 2 and "2 decisions" in error and "--decision" in error


def test_automation_is_unknown_without_evidence_but_not_for_an_advisory_decision(log, compare):
    log.second_decision("advisory: true\n")
    unjudged = {"action": "review", "policy_version": None}
    outcomes = log.ask(80) + log.ask(20, theirs=WRONG, name="spam", **unjudged)
    status, found = compare(outcomes)
    assert (status, found["decisions"]["spam"]["accuracy"]["verdict"]) == (0, "fail")
    assert found["overall"]["automated"] == {"production": 0.8, "shadow": 0.8, "change": 0}
    log.ask(1, shadows=unjudged)
    _, found = compare()
    assert (found["overall"]["automated"]["shadow"], len(found["notes"])) == (None, 1)
    assert "100.0% -> unknown" in (text := compare(text=True)[1]) and "never (advisory)" in text


def test_another_shadow_than_the_manifests_gets_no_verdict(log, compare):
    outcomes = log.ask(80)
    log.second_decision()
    notes = "\n".join(compare(outcomes)[1]["notes"])
    assert re.search("release.*shadow", notes) and re.search("spam.*no request", notes)
    log.shadow(model="smollm2-135m")
    status, error = compare(outcomes)
    assert status == 2 and re.search("manifest.*smollm2-135m", error)


def test_the_log_comes_from_cloudwatch(log, compare, run, aws):
    _, saved = compare(log.ask(70) + log.ask(1, ours=WRONG))
    logs, stream = (
        aws.client("logs"),
        {"logGroupName": "/aws/sagemaker/Endpoints/logitgate-live-gpu"},
    )
    logs.create_log_group(**stream)
    logs.create_log_stream(**stream, logStreamName="i")
    sent = [{"timestamp": int(time.time() * 1000), "message": line} for line in log.lines]
    logs.put_log_events(**stream, logStreamName="i", logEvents=sent)
    command = ["compare", "--shadow", "live/gpu", "--outcomes", "outcomes", "--json"]
    assert json.loads(run(*command, "--since", "2026-03-01").stdout) == saved


def test_a_log_without_a_pair_says_why(log, compare):
    log.ask(2, theirs=None)
    assert compare()[0] == 2 and re.search("no answer.*shadow", compare()[1])
    log.fail(3)
    assert compare()[0] == 1 and "and 3 failures" in compare()[1]
    log.lines.clear()
    log.ask(2, id="1")
    assert "repeated ids: 1" in compare()[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give OLD and NEW, or --shadow"),
        (["a", "b", "--since", "1d"], "go with --shadow"),
        (["a", "--shadow", "live/gpu"], "takes no OLD or NEW"),
        (["--shadow", "live/gpu", "--margin", "2%"], "give --outcomes too"),
        (["--shadow", "live/gpus"], 'did you mean "live/gpu"'),
        (["--shadow", "live/gpu", "--decision", "rout"], 'did you mean "route"'),
        (
            ["--shadow", "live/gpu", "--outcomes", "typo.csv"],
            "typo.csv:3: 'rout'",
        ),
    ],
)
def test_bad_input_is_refused_before_the_log_is_read(log, run, arguments, message):
    Path("typo.csv").write_text("id,label,decision\nr0,billing,route\nr1,billing,rout\n")
    ran = run("compare", *arguments, *["--log", "absent"] * ("--shadow" in arguments))
    assert ran.returncode == 2 and message in ran.stderr


def test_a_longer_log_holds_only_its_latencies_in_memory(log):
    log.ask(1, id="ID")
    target = Shadowed.find(load_manifest(log.folder), "live/gpu")

    def peak(requests):
        lines = (it.replace('"ID"', f'"{n:080}"') for n in range(requests) for it in log.lines)
        tracemalloc.start()
        try:
            assert compare_shadow(target, lines, START).overall.agreement.total == requests
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1100) - peak(100) < 1000 * 40


def test_the_ids_that_each_variant_makes_up_for_a_frameworks_question_are_paired(log, compare):
    ours, theirs = (f"q-{'0' * 16}-{digit * 16}" for digit in "21")
    log.ask(1, theirs=WRONG, id=ours, shadows={"id": theirs})
    [found] = compare()[1]["decisions"]["route"]["disagreements"]
    assert (found["id"], found["shadow"]) == (ours, WRONG)
