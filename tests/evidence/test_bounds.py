"""What stops a prompted decision's certificate: rare options, late changes, untested ground."""

import json
import re
from dataclasses import replace
from datetime import date, timedelta

import pytest

from logitgate.certification.certify import certify
from logitgate.certification.gate import gate
from logitgate.errors import FileError
from logitgate.evidence.conclusion import Conclusion
from logitgate.manifest import load_decision, load_manifest
from logitgate.operations.instances import InstanceInfo
from logitgate.releases import release_of
from logitgate.scoring.score import Connection
from logitgate_adapter.contract.release import Release
from logitgate_adapter.contract.wire import NamedRow
from logitgate_adapter.decider import Decider
from tests.support.scripted import DECISION, ScriptedScorer, write_decision
from tests.support.word_counter import own_word as word
from tests.support.word_counter import write_rows

GUARD = """\
question: Allow it?
options:
  - {id: allow, description: Harmless}
  - {id: deny, description: Dangerous%s}
cases: route.csv
"""


class Sure(ScriptedScorer):
    """It is equally sure of every answer, so no threshold can part the wrong from the right."""

    def result(self, row):
        logits = [9.0 * str(row["state"]).startswith(it["id"]) for it in row["options"]]
        return super().result(row) | {"option_logits": logits}


def certified(folder, scorer, pool=None):
    decision, instances = load_decision(folder, "route"), InstanceInfo(instance_type=pool)
    (found := certify(Connection(scorer, instances), folder, "route", decision)).save(folder)
    return found


def rows(*kinds):
    """Each kind is the model's choice, the label, and how many such rows there are."""
    return [(f"{a} {word(f'{a}{b}{n}')}", b) for a, b, count in kinds for n in range(count)]


def judged(folder, cases, decision=GUARD % "", header=("state", "label")):
    (folder / "decisions/route.yaml").write_text(decision)
    write_rows(folder / "decisions/route.csv", cases, header)
    return certified(folder, Sure())


@pytest.mark.parametrize(
    ("caught", "missed", "keys", "verdict", "words"),
    [
        (12, 0, "", "inconclusive", "max_rare_miss 10% takes 31 held-out deny cases"),
        (70, 0, "", "pass", "at most 10% of deny cases are missed"),
        (50, 20, "", "fail", "deny cases are missed, with max_rare_miss 10%"),
        (50, 20, "max_rare_miss: 60%", "pass", "at most 60% of deny cases are missed"),
        (50, 20, "max_rare_miss: None", "pass", 'wrong. The option "deny" is served worst'),
        (300, 20, "", "pass", 'wrong. The option "deny" is served worst'),
        (300, 20, "max_rare_miss: 1%", "fail", "with max_rare_miss 1%"),
    ],
)
def test_a_lopsided_decision_must_bound_its_misses(folder, caught, missed, keys, verdict, words):
    cases = rows(("allow", "allow", 1500), ("deny", "deny", caught), ("allow", "deny", missed))
    found = judged(folder, cases, GUARD % "" + keys)
    assert found.verdict == verdict and words in found.sentence


def test_one_rare_option_cannot_hide_behind_another(folder):
    cases = rows(
        ("billing", "billing", 1200), ("access", "access", 180), ("billing", "shipping", 4)
    )
    found = judged(folder, cases, DECISION)
    [(limit, veto)] = found.certificate.step.vetoes.items()
    assert found.verdict is Conclusion.FAIL and (limit.options, veto.cases) == (("shipping",), 4)
    assert all(tally.passes for tally in found.certificate.step.tallies.values())


def test_declining_the_bound_needs_no_target(folder, run):
    cases = rows(("allow", "allow", 300), ("allow", "deny", 3))
    assert judged(folder, cases).verdict is not Conclusion.PASS
    (folder / "decisions/route.yaml").write_text(GUARD % "" + "max_rare_miss: none")
    assert run("certify", "route").returncode == 0
    (folder / "decisions/route.yaml").write_text(GUARD % "" + "max_rare_miss: off")
    with pytest.raises(FileError, match=r"route\.yaml:6: .*write one like 10%, or none"):
        load_decision(folder, "route")


@pytest.mark.parametrize(
    ("own", "missed", "verdict", "sentence"),
    [
        (63, 0, "pass", "at most 5% of deny cases are missed"),
        (50, 0, "inconclusive", "at least 13 more cases in the sample of deny"),
        (63, 9, "fail", "of 63 held-out deny cases are missed"),
    ],
)
def test_a_rare_options_own_sample_counts_toward_its_max_miss_alone(
    folder, run, own, missed, verdict, sentence
):
    (folder / "decisions/route.yaml").write_text(GUARD % ", max_miss: 5%, cases: rare.csv")
    write_rows(folder / "decisions/route.csv", [(f"allow {word(n)}", "allow") for n in range(150)])
    texts = [(f"{'allow' if n < missed else 'deny'} x{word(n)}",) for n in range(own)]
    write_rows(folder / "decisions/rare.csv", texts, ("state",))
    found = certified(folder, ScriptedScorer(9))
    assert (found.verdict, len(found.run.sample)) == (verdict, 150) and sentence in found.sentence
    assert json.loads(run("certify", "route", "--json").stdout)["pools"][0]["verdict"] == verdict
    write_rows(folder / "decisions/rare.csv", [("hello", "allow")])
    with pytest.raises(FileError, match=r"rare\.csv:2: .*allow.*sample.*deny"):
        certified(folder, ScriptedScorer(9))


def test_a_frequent_state_counts_as_often_as_it_occurs(folder):
    usual = rows(("allow", "allow", 300), ("deny", "deny", 300))
    assert judged(folder, usual + [("allow this", "deny")] * 70).verdict is Conclusion.FAIL
    vague = [("allow this", "deny"), ("allow this", "allow")] * 150
    assert judged(folder, usual + vague).verdict is Conclusion.FAIL


def test_an_easy_frequent_state_cannot_carry_the_rest(folder):
    rest = rows(("allow", "allow", 200), ("deny", "deny", 200), ("allow", "deny", 50))
    easy = [(f"{it} order {n}", it) for n in range(900) for it in ("allow", "deny")]
    found = judged(folder, rest + [(f"{text}{label}", label) for text, label in easy])
    [veto] = found.certificate.step.vetoes.values()
    assert found.verdict is Conclusion.FAIL and veto.errors > 0.05 * veto.cases
    assert found.certificate.step.automated.errors < 0.03 * found.certificate.step.automated.cases


def dated(changed):
    """A year's rows, out of order. In the last tenth, `changed` of them go to another team."""
    old = rows(("allow", "allow", 450), ("deny", "deny", 450))
    new = rows(
        ("allow x", "allow", 50 - changed), ("allow x", "deny", changed), ("deny x", "deny", 50)
    )
    days = [date(2026, 1, 1) + timedelta(n % 300) for n in range(900)] + [date(2026, 12, 1)] * 100
    return sorted((*row, f"{day:%d/%m/%Y}") for row, day in zip(old + new, days, strict=True))


def test_a_late_change_stops_the_certificate_and_the_gate_sees_it_without_the_dates(folder):
    header = ("state", "label", "Opened")
    assert judged(folder, dated(0), header=header).verdict is Conclusion.PASS
    found = judged(folder, dated(16), header=header)
    assert found.verdict is Conclusion.FAIL and found.certificate.step.passes
    assert "from 2026-12-01 on" in found.sentence and re.search(
        r"\bdeny\b[^.]*\ballow \(16\)", found.sentence
    )
    fingerprint = release_of(load_manifest(folder), "live", "gpu").fingerprint("")
    path = certified(folder, Sure(fingerprint=fingerprint), "ml.g6.xlarge").save(folder)
    (_, result), _ = gate(load_manifest(folder), "live").rows
    assert result.causes == [found.sentence] and "2026-" not in path.read_text().partition("\n")[2]
    undated = (GUARD % "").replace("route.csv", "{source: route.csv, columns: {time: none}}")
    assert judged(folder, dated(16), undated, header).verdict is Conclusion.PASS


@pytest.mark.parametrize("copies", [30, 400])
def test_easy_repeats_on_the_last_day_do_not_hide_a_late_change(folder, copies):
    burst = [("allow the outage", "allow", "31/12/2026")] * copies
    found = judged(folder, dated(16) + burst, header=("state", "label", "Opened"))
    assert found.verdict is Conclusion.FAIL and "from 2026-12-01 on" in found.sentence


def test_a_past_outage_cannot_carry_the_rest(folder):
    def verdict(wrong):
        rest = rows(
            ("allow", "allow", 300), ("deny", "deny", 300 - wrong), ("allow", "deny", wrong)
        )
        days = (date(2026, 1, 1) + timedelta(n * 7 % 360) for n in range(600))
        outage = [(f"{it} the outage", it, "2026-03-01") for it in ("allow", "deny")] * 600
        cases = [(*row, day) for row, day in zip(rest, days, strict=True)] + outage
        return judged(folder, cases, header=("state", "label", "date")).verdict

    assert verdict(3) is Conclusion.PASS and verdict(33) is not Conclusion.PASS


def test_an_option_that_is_added_needs_a_sample_that_has_it(folder):
    assert certified(folder, ScriptedScorer(9)).verdict is Conclusion.PASS
    added = DECISION.replace("cases:", "  - {id: crypto, description: Coins}\ncases:")
    (folder / "decisions/route.yaml").write_text(added)
    for _ in range(2):
        found = certified(folder, ScriptedScorer(9))
        assert found.verdict is Conclusion.INCONCLUSIVE and "labelled crypto" in found.sentence
    cases = rows(*((it, it, 60) for it in ("billing", "access", "crypto")))
    assert judged(folder, cases, added).verdict is Conclusion.PASS


def test_only_tested_ground_is_automated(folder, tmp_path):
    write_decision(folder, 600)
    fingerprint = release_of(load_manifest(folder), "live", "gpu").fingerprint("")
    found = certified(folder, scorer := ScriptedScorer(12, fingerprint=fingerprint), "ml.g6.xlarge")
    policy = found.certificate.policy
    fitted = [it.judged(policy, ()) for it in found.certificate.fit_cases if it.label != "none"]
    assert 0.02 <= sum(it.confidence < policy.threshold for it in fitted) / len(fitted) < 0.03
    (tmp_path / "release.json").write_text(
        release_of(load_manifest(folder), "live", "gpu").to_json()
    )
    decider = Decider(Release.read(tmp_path / "release.json").decisions, "L4")
    row = NamedRow(id="1", name="route", state="billing ticket 7000")
    result = scorer.result({"id": "1", "state": row.state, "options": []})
    result |= {"option_ids": ["billing", "access"], "option_logits": [99, 0]}
    reasons = {
        row.state: "certified",
        "billing ticket today": "certified",
        "billing ticket " * 9: "unfamiliar_state",
        '<a b="c"><i>billing ticket</i></a>': "unfamiliar_state",
        "la factura no me ha llegado": "unfamiliar_state",
        "請求書が届きません": "unfamiliar_state",
    }
    assert {
        it: decider.judge(replace(row, state=it), result)["reason"] for it in reasons
    } == reasons
