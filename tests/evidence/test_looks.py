"""A certificate stays true when its own advice is followed, and says where it is weak."""

import json

import numpy as np
import pytest

from logitgate.cases.case import state_hash
from logitgate.cases.split import holds_out
from logitgate.certification.certificate import assess
from logitgate.certification.certify import certification_of, certify
from logitgate.certification.report.findings import of_certification
from logitgate.certification.scoring import Machines
from logitgate.certification.statistics.threshold import Search, Split
from logitgate.errors import FileError
from logitgate.evidence.bounds import Limit
from logitgate.evidence.looks import delta_of
from logitgate.evidence.runs import Run
from logitgate.evidence.verdict import DELTA, Conclusion
from logitgate.manifest import load_decision
from tests.support.scripted import DECISION, ScriptedScorer, write_decision
from tests.support.word_counter import write_rows

GUARD = """\
question: Allow it?
options:
  - {id: allow, description: Harmless}
  - {id: deny, description: Dangerous%s}
cases: route.csv
"""


def certified(folder, scorer, pool=None):
    found = certify(
        scorer,
        folder,
        "route",
        load_decision(folder, "route"),
        machines=Machines(instance_type=pool),
    )
    found.save(folder)
    return found


def word(number):
    return "".join(chr(97 + int(digit)) for digit in str(number))


def test_all_looks_together_risk_five_percent():
    assert delta_of(1) == 0.04 and 0.0499 < sum(map(delta_of, range(1, 1000))) <= DELTA


def test_eight_tries_forge_a_certificate_unless_they_share_the_risk():
    def forged(seed, delta_for):
        draw = np.random.default_rng(seed)
        cases = (draw.uniform(0.9, 1, 2400), draw.random(2400) < 0.0505, np.full(2400, "a"))
        for number in range(1, 9):
            fit, held = (
                Split(*(column[start : start + size * number] for column in cases))
                for start, size in ((0, 100), (800, 200))
            )
            if Search(fit, held, [Limit("max_error", 0.05)], delta=delta_for(number)).best().passes:
                return True
        return False

    shared, each = (
        sum(forged(n, it) for n in range(300)) / 300 for it in (delta_of, lambda _: DELTA)
    )
    assert shared <= 0.05 < each


def test_looks_count_up_until_a_pass_and_pools_and_reruns_share_one(folder):
    def look(cases, skill, pool=None):
        write_decision(folder, cases)
        return certified(folder, ScriptedScorer(skill), pool).run.header.look.number

    assert [look(20, 0), look(24, 0)] == [1, 1]  # These are too few to pass, and so are free.
    assert [look(120, 0), look(120, 0), look(120, 0, "ml.g5.xlarge")] == [1, 1, 1]
    assert [look(124, 0), look(120, 0), look(400, 9), look(404, 9)] == [2, 1, 3, 1]
    assert [look(404, 0, "ml.g5.xlarge"), look(408, 9)] == [1, 2]


def test_a_pass_at_a_looser_bound_does_not_end_the_count_of_a_stricter_one(folder):
    def look(cases, bound):
        write_decision(folder, cases)
        decision = load_decision(folder, "route").model_copy(update={"max_error": bound})
        (found := certify(ScriptedScorer(2), folder, "route", decision)).save(folder)
        return found.run.header.look.number, found.verdict is Conclusion.PASS

    assert [look(600, 0.02), look(600, 0.5)] == [(1, False), (1, True)]
    assert [look(604, 0.5), look(604, 0.02), look(608, 0.02)] == [(1, True), (2, False), (3, False)]


def test_a_free_look_advises_the_same_whatever_its_held_out_errors(folder):
    (folder / "decisions/route.yaml").write_text(GUARD % ", max_miss: 5%, cases: rare.csv")
    write_rows(
        folder / "decisions/rare.csv", [(f"deny x{word(n)}",) for n in range(20)], ("state",)
    )
    sentences = set()
    for wrong in (0, 9):
        rows = [(f"{'deny' if n < wrong else 'allow'} {word(n)}", "allow") for n in range(150)]
        write_rows(folder / "decisions/route.csv", [*rows, ("deny", "deny"), ("deny b!", "deny")])
        sentences.add(certified(folder, ScriptedScorer(9)).sentence)
    [sentence] = sentences
    assert "max_miss 5% takes 63 held-out deny cases" in sentence
    assert not list(folder.glob("evidence/route/looks.json"))


def test_certifying_evidence_of_format_1_again_keeps_its_verdict(folder):
    (folder / "decisions/route.yaml").write_text(GUARD % "")
    texts = [f"allow {word(number)}" for number in range(200)]
    held, fit = (
        [it for it in texts if holds_out(state_hash(it), learned=False) == part] for part in (1, 0)
    )
    write_rows(folder / "decisions/route.csv", [(it, "allow") for it in held[:60] + fit[:30]])
    found = certified(folder, ScriptedScorer(9))
    assert found.verdict is Conclusion.INCONCLUSIVE  # 60 cases pass at a risk of 5%, and not of 4%.
    decision, terms = load_decision(folder, "route"), found.run.header.terms
    path = certification_of(found.run, decision, terms, None, None).save(folder)
    assert json.loads(path.read_text().splitlines()[0])["version"] == 1
    assert certified(folder, ScriptedScorer(9)).verdict is Conclusion.PASS


def test_a_later_look_needs_more_evidence(folder):
    write_decision(folder, 76)
    assert (
        certify(ScriptedScorer(9), folder, "route", load_decision(folder, "route")).verdict
        == "pass"
    )
    write_decision(folder, 80)
    certified(folder, ScriptedScorer(0))
    write_decision(folder, 76)
    found = certified(folder, ScriptedScorer(9))
    assert found.verdict is Conclusion.INCONCLUSIVE
    assert "This is look 2" in " ".join(of_certification(found).notes)


def test_four_wrong_of_seven_is_a_fail_but_format_1_keeps_its_verdict(folder):
    (folder / "decisions/route.yaml").write_text(GUARD % "")
    texts = [f"allow {word(number)}" for number in range(40)]
    held, fit = (
        [it for it in texts if holds_out(state_hash(it), learned=False) == part] for part in (1, 0)
    )
    labels = ["deny"] * 4 + ["allow"] * 6
    write_rows(folder / "decisions/route.csv", zip(held[:7] + fit[:3], labels, strict=True))
    found = certified(folder, ScriptedScorer(9))
    assert found.verdict is Conclusion.FAIL and "4 of 7" in found.sentence
    assert "Try learn: true" in found.sentence
    earlier = Run(found.run.header.model_copy(update={"look": None}), found.run.cases)
    assert assess(earlier, found.run.header.terms).verdict is Conclusion.INCONCLUSIVE


def test_more_cases_rescore_only_the_new_ones_from_the_evidence_alone(folder):
    write_decision(folder, 120)
    certified(folder, ScriptedScorer(5))
    write_decision(folder, 130)
    found = certified(folder, scorer := ScriptedScorer(5))
    assert (found.reused, len(scorer.rows)) == (120, 3 + 3 + 10)  # Probes, spot checks, new cases.
    [path] = folder.glob("evidence/route/local-*")
    reused = path.read_bytes()
    certify(scorer, folder, "route", load_decision(folder, "route"), rescore=True).save(folder)
    assert path.read_bytes() == reused and len(scorer.rows) == 16 + 3 + 130
    assert certified(folder, ScriptedScorer(4)).reused == 0


@pytest.mark.parametrize(
    ("rows", "remedy"),
    [
        ([(f"allow {word(n)}", "allow", "one") for n in range(150)], "cases.columns.group"),
        ([(f"allow ticket A-{n}", "allow", n) for n in range(150)], "only 1 different texts"),
        ([(f"allow {word(n)}", "allow" if n % 200 else "deny", n) for n in range(600)], "max_miss"),
    ],
)
def test_a_certificate_that_says_little_passes_with_a_warning(folder, rows, remedy):
    (folder / "decisions/route.yaml").write_text(GUARD % "")
    write_rows(folder / "decisions/route.csv", rows, ("state", "label", "group"))
    found = certified(folder, ScriptedScorer(9))
    first, second = of_certification(found).warnings
    assert found.verdict is Conclusion.PASS and remedy in first and "abstain: true" in second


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
    with pytest.raises(
        FileError, match=r"rare\.csv:2: this is labelled allow, in a sample of deny"
    ):
        certified(folder, ScriptedScorer(9))


def test_labels_fold_a_files_other_labels_into_an_option(folder):
    folded = DECISION.replace("Charges}", "Charges, labels: [Refund_Due]}")
    (folder / "decisions/route.yaml").write_text(folded.replace("true}", 'true, labels: ["*"]}'))
    write_rows(
        folder / "decisions/route.csv", zip("abc", ["refund due", "ACCESS", "spam"], strict=True)
    )
    found = certified(folder, ScriptedScorer())
    assert [case.label for case in found.run.cases] == ["billing", "access", "none"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Charges}", "Charges, labels: [Access]}", "already means access"),
        ("Charges}", "Charges, cases: route.csv}", "count only toward max_miss"),
        ("Charges}", "Charges, max_miss: 1%, cases: rout.csv}", 'did you mean "route.csv"'),
        ("cases:", "examples: [route.csv]\ncases:", "add learn: true"),
        ("cases:", "learn: true\nexamples: [{sorce: route.csv}]\ncases:", 'did you mean "source"'),
        ("cases:", "learn: true\nexamples: [s3://bucket/key]\ncases:", "a file in S3 can change"),
        ("cases:", "learn: true\nexamples: route.csv\ncases:", "write a list here"),
        ("cases:", "learn: maybe\nexamples: [route.csv]\ncases:", "neither true nor false"),
    ],
)
def test_faults_in_the_keys_for_labels_name_their_line(folder, old, new, message):
    (folder / "decisions/route.yaml").write_text(DECISION.replace(old, new))
    with pytest.raises(FileError, match=rf"route.yaml:\d+: .*{message}") as raised:
        load_decision(folder, "route")
    assert len(raised.value.problems) == 1
