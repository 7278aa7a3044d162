import gzip
import json
import random
import re
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from logitgate.certification.certify import certify
from logitgate.evidence.run_file import read_run, write_run
from logitgate.evidence.runs import Run
from logitgate.evidence.store import read_evidence
from logitgate.manifest import load_decision
from logitgate.manifest.edit import apply_changes
from logitgate.scoring.score import Connection
from logitgate.statistics.drift import count_shift, mix_shift, value_shift
from logitgate.statistics.sequential import log_e_value, refutes
from logitgate_adapter.contract.decisions import short_hash
from logitgate_adapter.contract.wire import NamedRow
from logitgate_adapter.decider import Decider
from tests.support.labelling import fill
from tests.support.messages import line_with, numbers
from tests.support.scripted import OPTIONS, ScriptedScorer
from tests.support.word_counter import write_rows


@pytest.fixture
def traffic(folder):
    """Log events from the server's own rule under a certified policy, and each one's label."""
    decision = load_decision(folder, "route")
    certification = certify(Connection(ScriptedScorer(2.2)), folder, "route", decision)
    certification.save(folder)
    named = replace(decision.named("route"), policies=(certification.certificate.policy,))
    decider = Decider([named], "L4")

    def traffic(count, skill=2.2, options=OPTIONS):
        for number in range(count):
            label = options[number % len(options)]
            row = NamedRow(id=f"r{number}", state=f"{label} live {number}", name="route")
            result = ScriptedScorer(skill).result(
                {"id": row.id, "state": row.state, "options": [{"id": name} for name in OPTIONS]}
            )
            event = result | decider.judge(row, result)
            event |= {"event": "decision", "time": "2026-03-01T12:00:00+00:00"}
            event["prompt_sha256"] = short_hash(row.state)
            event["spot_check"] = event["action"] == "automate" and number % 3 == 0
            yield event, label

    return traffic


@pytest.fixture
def audit(run):
    def audit(events, outcomes, *flags):
        Path("log").write_text("".join(json.dumps(event) + "\n" for event in events))
        Path("outcomes").write_text("".join(f"{a},{b}\n" for a, b in [("id", "label"), *outcomes]))
        ran = run("audit", "route", "outcomes", "--log", "log", "--json", *flags)
        return ran.returncode, json.loads(ran.stdout) if ran.stdout else ran.stderr

    return audit


def settled(answers):
    """What people see: all that is not automated, and the spot checks."""
    seen = [(event, label) for event, label in answers if event["action"] != "automate"]
    seen += [(event, label) for event, label in answers if event["spot_check"]]
    return [event for event, _ in answers], [(event["id"], label) for event, label in seen]


def test_the_certificate_holds_on_traffic_like_the_cases(traffic, audit, run):
    status, found = audit(*settled(list(traffic(3000))))
    assert (status, found["notes"], found["drift"][0]["drifted"]) == (0, [], [])
    text = run("audit", "route", "outcomes", "--log", "log").stdout
    assert text.splitlines()[-1] == f"pass: {found['sentence']}"


def test_harder_traffic_drifts_and_breaks_the_certificate(traffic, audit):
    status, found = audit(*settled(list(traffic(3000, 0.7))))
    assert status == 1 and "no longer holds" in found["sentence"]
    assert found["drift"][0]["drifted"] == ["actions", "confidence"]


def test_another_mix_of_options_drifts_without_any_outcome(traffic, audit):
    status, found = audit([event for event, _ in traffic(600, options=OPTIONS[:2])], [])
    assert (status, found["overturn_rate"]) == (3, None)
    assert "choices" in found["drift"][0]["drifted"] and "Add the outcomes" in found["sentence"]


def test_outcomes_are_weighted_by_the_traffic_they_stand_for(traffic, audit):
    [(sample, _)] = traffic(1)
    reviewed = [
        sample | {"id": f"v{n}", "action": "review", "spot_check": False} for n in range(200)
    ]
    automated = [
        sample | {"id": f"a{n}", "action": "automate", "spot_check": n < 40} for n in range(800)
    ]
    right, wrong = sample["choice"], next(name for name in OPTIONS if name != sample["choice"])
    outcomes = [(f"v{n}", wrong if n < 40 else right) for n in range(200)]
    outcomes += [(f"a{n}", wrong if n < 2 else right) for n in range(40)]
    complaints = [(f"a{n}", wrong) for n in range(100, 130)]
    status, found = audit(reviewed + automated, outcomes + complaints)
    shares = [found["actions"][action]["overturned"]["share"] for action in ("review", "automate")]
    assert (status, shares, found["overturn_rate"]) == (3, [0.2, 0.05], pytest.approx(0.08))
    [note] = found["notes"]
    assert "spot checks" in note and numbers(note) == [30]
    rest = [(f"a{n}", right) for n in range(40, 800)]
    status, found = audit(reviewed + automated, outcomes + rest)
    assert (status, found["actions"]["automate"]["overturned"]["total"]) == (0, 800)


def test_retries_shared_ids_and_other_releases_are_told_apart(traffic, audit):
    events, outcomes = settled(list(traffic(300)))
    reused = events[0] | {"id": outcomes[0][0], "prompt_sha256": "another"}
    older = events[0] | {"id": "old", "policy_version": "older"}
    _, found = audit([*events, *events, reused, older], [*outcomes, ("x", "none"), ("r1", "")])
    assert sum(item["answers"] for item in found["actions"].values()) == 301
    for cause in ("another wording", "the log", "share"):
        assert numbers(line_with("\n".join(found["notes"]), cause)) == [1]
    status, error = audit([older], [])
    assert status == 2 and "commit" in error


def test_a_shadows_answers_are_not_audited(traffic, audit):
    events, outcomes = settled(list(traffic(90)))
    clean = audit(events, outcomes)
    copies = [it | {"variant": "shadow", "choice": "none", "prompt_sha256": "b"} for it in events]
    named = [it | {"variant": "production"} for it in events[40:]]
    assert audit(events[:40] + named + copies, outcomes) == clean


def test_an_id_that_a_data_frame_made_a_float_still_joins(traffic, audit):
    [(event, label)] = traffic(1)
    assert audit([event | {"id": "12"}], [("12.0", label)])[1]["overturn_rate"] is not None


def test_logs_are_read_as_tools_save_them(traffic, audit, run):
    events, outcomes = settled(list(traffic(90)))
    _, clean = audit(events, outcomes)
    lines = [f"2026-03-01T12:00:00 AllTraffic/i-0a {json.dumps(event)}\r\n" for event in events]
    noise = 'llama_context: {n_ctx\n{"event": "ready"}\n{"event": "decision", "name": "route"}\n'
    Path("a.gz").write_bytes(gzip.compress("".join([noise, *lines[:40]]).encode()))
    Path("b.txt").write_bytes("".join(lines[40:]).encode("utf-16"))
    ran = run("audit", "route", "outcomes", "--log", "a.gz", "--log", "b.txt", "--json")
    assert json.loads(ran.stdout) == clean


class Desk:
    """A log and its outcomes, in which a test says how many answers are right, wrong or unknown."""

    def __init__(self, folder, sample, audit):
        self.folder, self.sample, self._audit = folder, sample, audit
        self.events, self.outcomes, self._ids = [], [], count()
        [self.evidence] = read_evidence(folder, "route")[0]

    def policy(self, file, *, hardware="L4", threshold=None, **terms):
        """Saves more evidence with other terms, and returns the fields of its answers."""
        run = read_run(self.evidence.path)
        header = run.header
        threshold = threshold or header.policy.threshold
        changes = {
            "policy": replace(header.policy, hardware=hardware, threshold=threshold),
            "origin": header.origin.model_copy(update={"hardware": hardware}),
            "terms": header.terms.model_copy(update=terms),
        }
        path = self.evidence.path.with_stem(file)
        write_run(path, Run(header.model_copy(update=changes), run.cases))
        return {"policy_version": changes["policy"].version}

    def answer(self, right=0, wrong=0, unknown=0, *, label="access", day=2, **fields):
        """The model chooses billing, and each answer is an automated spot check."""
        usual = {"choice": "billing", "action": "automate", "spot_check": True}
        usual["time"] = f"2026-03-{day:02}T12:00:00+00:00"
        start = len(self.events)
        for outcome in ["billing"] * right + [label] * wrong + [""] * unknown:
            id = f"a{next(self._ids)}"
            self.events.append(self.sample | usual | {"id": id, "prompt_sha256": id} | fields)
            self.outcomes.append((self.events[-1]["id"], outcome))
        self.events[start:] = random.Random(0).sample(self.events[start:], right + wrong + unknown)

    def reword(self, *options):
        listed = [it if isinstance(it, dict) else {"id": it} for it in options]
        changes = {"options": [it | {"description": it["id"]} for it in listed]}
        apply_changes(self.folder / "decisions/route.yaml", changes)

    def audit(self, *flags):
        return self._audit(self.events, self.outcomes, *flags)


@pytest.fixture
def desk(folder, traffic, audit):
    [(sample, _)] = traffic(1)
    return Desk(folder, sample, audit)


def verdicts(found):
    return [(it["bounds"][0]["bound"], it["verdict"]) for it in found["policies"]]


def test_an_earlier_release_does_not_loosen_todays_bound(desk):
    desk.answer(1, day=1, **desk.policy("old", threshold=0.3, max_error=0.25))
    desk.answer(330, 70)
    status, found = desk.audit()
    assert (status, verdicts(found)) == (1, [(0.25, "inconclusive"), (0.1, "fail")])


def test_an_earlier_release_is_not_held_to_todays_bound(desk):
    desk.answer(330, 70, day=1, **desk.policy("old", threshold=0.3, max_error=0.25))
    desk.answer(100)
    status, found = desk.audit()
    assert (status, verdicts(found)) == (0, [(0.25, "pass"), (0.1, "pass")])


@pytest.mark.parametrize("file", ["a", "z"])
def test_a_policy_that_two_bounds_gave_answers_for_the_stricter(desk, file):
    desk.policy(file, max_error=0.25)
    desk.answer(330, 70)
    assert verdicts(desk.audit()[1]) == [(0.1, "fail")]


@pytest.mark.parametrize(("right", "wrong", "status"), [(15, 15, 1), (1, 0, 3), (40, 0, 0)])
def test_a_good_pool_does_not_vouch_for_another(desk, run, right, wrong, status):
    desk.answer(right, wrong, day=1, **desk.policy("pool", hardware="A10G"))
    desk.answer(1000)
    code, found = desk.audit()
    assert code == status and "on A10G" in found["sentence"]
    text = run("audit", "route", "outcomes", "--log", "log").stdout
    assert "0 of 1,000" in line_with(text, "L4: pass:")


def test_pools_share_the_chance_of_a_wrong_fail(desk):
    desk.answer(0, 8)  # So many errors in a row just fail one test.
    assert desk.audit()[0] == 1
    desk.answer(1, **desk.policy("single", hardware="T4"))
    assert desk.audit()[0] == 1
    for hardware in ("A10G", "L40S", "H100"):
        desk.answer(100, **desk.policy(hardware, hardware=hardware))
    assert desk.audit()[0] == 3


def test_repeating_an_audit_at_the_bound_rarely_fails_however_long_the_log():
    draw = np.random.default_rng(1)
    assert (
        np.mean([refutes(log_e_value(draw.random(20_000) < 0.05, 0.05)) for _ in range(150)])
        <= 0.05
    )


@pytest.mark.parametrize(("right", "wrong", "status"), [(169, 31, 3), (110, 90, 1)])
def test_a_long_good_past_does_not_hide_a_late_rise(desk, run, right, wrong, status):
    desk.answer(2940, 60)
    desk.answer(right, wrong, day=10, choice="billing")
    code, found = desk.audit()
    assert code == status and f"{wrong} of the newest 200" in found["sentence"]
    weeks = {week: (it["count"], it["total"]) for week, it in found["by_week"].items()}
    assert weeks == {"2026-03-02": (60, 3000), "2026-03-09": (wrong, 200)}
    assert found["by_option"]["billing"]["count"] == 60 + wrong
    assert f"{wrong} of 200" in line_with(
        run("audit", "route", "outcomes", "--log", "log").stdout, "2026-03-09"
    )


def test_with_too_few_labels_it_says_how_many_to_draw_and_takes_such_sheets(traffic, audit, run):
    answers = list(traffic(3000))
    _, found = audit(*settled(answers[:30]))
    rows = found["rows_to_draw"]
    assert found["verdict"] == "inconclusive" and found["sentence"].endswith(f"--rows {rows}")
    audit([event for event, _ in answers], [])
    states = [(event["id"], f"{label} live {event['id'][1:]}") for event, label in answers]
    write_rows(Path("month.csv"), states, ["id", "state"])
    for sheet, filled in (("s.csv", 300), ("t.csv", 500)):
        run("sample", "route", "month.csv", "--out", sheet, "--rows", 500)
        fill(Path(sheet), lambda text: text.split()[0], filled)
    assert "only sheets" in run("audit", "route", "s.csv", "outcomes", "--log", "log").stderr
    found = json.loads(run("audit", "route", "s.csv", "t.csv", "--log", "log", "--json").stdout)
    tested = [it["overturned"] for it in found["actions"].values()]
    assert (found["verdict"], found["notes"]) == ("pass", [])
    assert (sum(it["total"] for it in tested), sum(it["missing"] for it in tested)) == (800, 0)
    audit([event for event, _ in answers[:100]], [])
    assert "are in the log" in run("audit", "route", "s.csv", "--log", "log").stderr


@pytest.mark.parametrize(
    ("answers", "day", "status"),
    [((0, 0, 1), 1, 0), ((1,), 3, 3), ((0, 0, 40), 1, 3), ((0, 12), 1, 1)],
    ids=["a few answers", "the newest", "enough to test", "refuted"],
)
def test_only_a_replaced_policy_that_can_never_be_tested_is_passed_over(desk, answers, day, status):
    desk.answer(*answers, day=day, **desk.policy("other", threshold=0.3))
    desk.answer(100)
    code, found = desk.audit()
    assert code == status and ("too few" in found["sentence"]) == (status == 0)
    if status and day == 1:
        assert desk.audit(*re.search(r"--since \S+", found["sentence"])[0].split())[0] == 0


@pytest.mark.parametrize(("day", "status"), [(1, 0), (2, 3), (3, 3)])
def test_a_policy_in_use_whose_evidence_is_absent_prevents_a_pass(desk, day, status):
    desk.answer(100)
    desk.answer(0, 50, day=day, policy_version="absent")
    code, found = desk.audit()
    assert code == status and ("commit" in found["sentence"]) == bool(status)


@pytest.mark.parametrize("blank", [True, False])
def test_no_verdict_or_figure_ignores_missing_outcomes(desk, run, blank):
    desk.answer(160, 0, 40)
    desk.outcomes = [it for it in desk.outcomes if blank or it[1]]
    status, found = desk.audit()
    rate = found["actions"]["automate"]["overturned"]
    assert (status, found["overturn_rate"], found["overturn_range"]) == (3, None, [0, 0.2])
    assert (rate["share"], rate["missing"]) == (None, 40) and rate["interval"][1] > 0.2
    assert len(found["policies"][0]["bounds"][0]["missing_ids"]) == 40
    text = run("audit", "route", "outcomes", "--log", "log").stdout
    assert numbers(line_with(text, "26.2%"))[-7:] == [0, 20, 0, 160, 40, 0, 26.2]
    assert re.search(r"spot checks[^.]*'a1[6-9]\d'", text) and "under" not in text


def test_a_pass_that_survives_the_missing_outcomes_counts_them_in_its_limit(desk):
    desk.answer(190, 0, 10)
    status, found = desk.audit()
    assert status == 0 and "under 8.3% even if" in found["sentence"]


@pytest.mark.parametrize(("wrong", "status"), [(8, 3), (40, 1)])
def test_a_fail_holds_whatever_the_missing_outcomes_are(desk, wrong, status):
    desk.answer(0, wrong, 200 - wrong)
    assert desk.audit()[0] == status


def test_a_spot_check_whose_id_is_shared_has_no_outcome(desk):
    desk.answer(100)
    desk.answer(30, id="same")
    status, found = desk.audit()
    assert status == 3 and re.search(r"\bid\b.*share", found["sentence"])


def test_two_spellings_of_an_id_do_not_hide_an_overturn(desk):
    desk.answer(0, 1, id="12")
    desk.outcomes.append(("12.0", "billing"))
    assert desk.audit()[1]["overturn_range"] == [0, 1]


def test_the_rows_of_smoke_and_bench_need_no_outcome(desk):
    desk.answer(30)
    desk.answer(unknown=1, id=f"smoke-{'0' * 32}")
    desk.answer(unknown=50, synthetic=True)
    assert desk.audit()[0] == 0


@pytest.mark.parametrize(
    ("drawn", "others", "status", "census"),
    [
        ((10,), (780, 9, 1), 0, True),
        ((10,), (700, 0, 90), 3, False),
        ((40,), (0, 20, 740), 0, False),
        ((40,), (0, 85, 675), 3, True),
        ((40,), (0, 200, 560), 1, True),
        ((20, 20), (0, 70, 690), 1, False),
    ],
    ids=["one gap", "many gaps", "few complaints", "over the bound", "far over", "both over"],
)
def test_all_automated_answers_are_tested_if_they_say_more(desk, drawn, others, status, census):
    desk.answer(*drawn)
    desk.answer(*others, spot_check=False)
    random.Random(0).shuffle(desk.events)
    code, found = desk.audit()
    assert (code, found["policies"][0]["bounds"][0]["census"]) == (status, census)


@pytest.mark.parametrize(
    ("missed", "label", "unknown", "unchecked", "status"),
    [
        (0, "access", 0, 0, 0),
        (30, "access", 0, 0, 1),
        (0, "access", 30, 0, 3),
        (30, "acess", 0, 0, 3),
        (0, "access", 0, 3000, 3),
    ],
    ids=["caught", "missed", "unknown", "misspelt", "few are checked"],
)
def test_max_miss_is_tested_too(desk, missed, label, unknown, unchecked, status):
    desk.policy(desk.evidence.path.stem, max_miss={"access": 0.1})
    desk.answer(600, missed, unknown, label=label)
    desk.answer(unknown=unchecked, spot_check=False)
    desk.answer(0, 60, action="review", spot_check=False)
    code, found = desk.audit()
    assert code == status and re.search("access.*max_miss", found["sentence"])
    assert found["policies"][0]["bounds"][0]["verdict"] == "pass"


@pytest.mark.parametrize(("missed", "status"), [(0, 0), (30, 1)])
def test_the_rare_options_shared_bound_is_tested_too(desk, missed, status):
    desk.policy(desk.evidence.path.stem, max_rare_miss=0.1)
    desk.answer(600, missed, label="access")
    desk.answer(0, 60, action="review", spot_check=False)
    code, found = desk.audit()
    error, rare = found["policies"][0]["bounds"]
    assert (code, error["verdict"]) == (status, "pass")
    assert (rare["key"], rare["errors"]) == ("max_rare_miss", missed)


def test_a_new_label_overturns_and_is_listed_until_it_is_an_option(desk, run):
    desk.answer(70, 29, label="crypto")
    desk.answer(0, 1, label="\x1b[2Jodd")
    status, found = desk.audit()
    assert (status, found["new_labels"]) == (1, {"crypto": 29, "\x1b[2Jodd": 1})
    text = run("audit", "route", "outcomes", "--log", "log").stdout
    assert "overturned: 'crypto' (29), " in text and "\x1b" not in text
    desk.reword(*OPTIONS, "crypto")
    status, found = desk.audit()
    assert (status, list(found["new_labels"])) == (1, ["\x1b[2Jodd"])
    assert "earlier wording" in found["sentence"] and "30 of 100" in found["sentence"]
    desk.evidence.path.unlink()
    assert desk.audit()[0] == 2


@pytest.mark.parametrize(
    "options",
    [["access", "shipping"], [{"id": "billing", "labels": ["access"]}, "shipping"]],
    ids=["removed", "merged"],
)
def test_an_earlier_wording_is_judged_by_its_own_options(desk, options):
    desk.answer(70, 30)
    desk.reword(*options)
    _, found = desk.audit()
    assert (found["overturn_rate"], found["new_labels"]) == (0.3, {})


@pytest.mark.parametrize(("label", "status"), [("acess", 1), ("refunds", 0)])
def test_the_option_for_all_other_labels_takes_no_misspelling(desk, label, status):
    file = desk.folder / "decisions/route.yaml"
    file.write_text(file.read_text().replace("Charges", "Charges, labels: ['*']"))
    desk.answer(70, 30, label=label)
    assert desk.audit()[0] == status


@pytest.mark.parametrize("kind", ["Endpoints", "InferenceComponents"])
def test_an_endpoints_log_comes_from_cloudwatch(traffic, audit, run, aws, kind):
    events, outcomes = settled(list(traffic(90)))
    _, clean = audit(events, outcomes)
    logs, group = aws.client("logs"), f"/aws/sagemaker/{kind}/logitgate-live-gpu"
    command = ["audit", "route", "outcomes", "--endpoint", "live/gpu", "--json"]
    assert re.search("logitgate-live-gpu.*ResourceNotFound", run(*command).stderr)
    for name in {group, "/aws/sagemaker/Endpoints/logitgate-live-gpu"}:
        logs.create_log_group(logGroupName=name)
    logs.create_log_stream(logGroupName=group, logStreamName="i")
    sent = [{"timestamp": int(time.time() * 1000), "message": json.dumps(item)} for item in events]
    logs.put_log_events(logGroupName=group, logStreamName="i", logEvents=sent)
    assert json.loads(run(*command, "--since", "2026-03-01").stdout) == clean


@pytest.mark.parametrize(
    ("outcomes", "flags", "message"),
    [
        ([("r0", "none"), ("r0", "access")], [], "outcomes:3: line 2"),
        ([("", "none")], [], "outcomes:2: this has no id"),
        ([], ["--since", "2026-03-02"], "no answer"),
        ([], ["--since", "9999999999w"], "is not a time"),
        ([], ["--log", "absent"], "cannot read absent"),
        ([], ["--endpoint", "live/gpu"], "give one of"),
    ],
)
def test_bad_input_is_refused(traffic, audit, outcomes, flags, message):
    status, error = audit([event for event, _ in traffic(3)], outcomes, *flags)
    assert status == 2 and message in error


def test_drift_needs_both_size_and_significance():
    shift = count_shift([500, 300, 200, 0], [175, 150, 175, 0])
    assert (shift.distance, shift.drifted) == (0.15, True)
    assert shift.p_value == pytest.approx(7.4e-11, rel=0.01)
    assert not count_shift([500_000, 500_000], [510_000, 490_000]).drifted
    assert not mix_shift("aab", "abb").drifted and not mix_shift("a", "a").drifted
    assert value_shift([0.6, 0.7, 0.8, 0.9] * 50, [0.8, 0.9, 0.95, 0.99] * 50).drifted
