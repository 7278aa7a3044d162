"""A certificate stays true when its own advice is followed."""

import numpy as np
import pytest

from logitgate.cases.case import holds_out, state_hash
from logitgate.certification.certify import certify
from logitgate.errors import FileError
from logitgate.evidence.bounds import Limit
from logitgate.evidence.conclusion import DELTA, Conclusion
from logitgate.evidence.looks import delta_of
from logitgate.manifest import load_decision
from logitgate.operations.instances import InstanceInfo
from logitgate.reports.report import of_certification
from logitgate.reports.text import as_json
from logitgate.scoring.score import Connection
from logitgate.statistics.threshold import Search, Split
from tests.support.scripted import DECISION, OPTIONS, ScriptedScorer, write_decision
from tests.support.word_counter import write_rows


class Unlucky(ScriptedScorer):
    """It is right on the fitting cases, and says billing to all that are held out."""

    def result(self, row):
        if holds_out(state_hash(row["state"]), learned=False):
            row = row | {"state": f"billing {row['state']}"}
        return super().result(row)


def certified(folder, scorer, pool=None, name="route", rescore=True, **keys):
    decision = load_decision(folder, name).model_copy(update=keys)
    instances = InstanceInfo(instance_type=pool)
    found = certify(Connection(scorer, instances), folder, name, decision, rescore=rescore)
    found.save(folder)
    return found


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
    def look(cases, scorer, pool=None):
        write_decision(folder, cases)
        return certified(folder, scorer, pool).run.header.look.number

    bad, good = Unlucky(9), ScriptedScorer(9)
    assert [look(120, bad), look(120, bad), look(120, bad, "ml.g5.xlarge")] == [1, 1, 1]
    assert [look(160, bad), look(120, bad), look(400, good), look(404, good)] == [2, 1, 3, 1]
    assert [look(404, ScriptedScorer(0), "ml.g5.xlarge"), look(408, good)] == [1, 2]


def test_a_pass_at_a_looser_bound_does_not_end_the_count_of_a_stricter_one(folder):
    def look(cases, bound):
        write_decision(folder, cases)
        found = certified(folder, Unlucky(9), max_error=bound)
        return found.run.header.look.number, found.verdict is Conclusion.PASS

    assert [look(600, 0.05), look(600, 0.9)] == [(1, False), (1, True)]
    assert [look(604, 0.9), look(604, 0.05), look(608, 0.05)] == [(1, True), (2, False), (3, False)]


@pytest.mark.parametrize(("cases", "skill", "verdict"), [(44, 9, 3), (120, 0, 1), (120, 1.6, 3)])
def test_a_hopeless_try_spends_no_look_and_shows_no_held_out_case(folder, cases, skill, verdict):
    shown = []
    for relabelled in (False, True):
        write_decision(folder, cases)
        _, *rows = (
            line.split(",")[1:]
            for line in (folder / "decisions/route.csv").read_text().splitlines()
        )
        held = [row for row in rows if holds_out(state_hash(row[0]), learned=False)]
        for row, label in zip(
            held, [it[1] for it in held[:: -1 if relabelled else 1]], strict=True
        ):
            row[1] = label
        write_rows(folder / "decisions/route.csv", rows)
        report = as_json(found := of_certification(certified(folder, ScriptedScorer(skill))))
        assert len(found.sides[0].run.cases) == len(rows) - len(held)  # This is what --out saves.
        shown.append(
            {key: report[key] for key in ("sentence", "accuracy", "automated", "options", "nll")}
        )
        assert (report["verdict"].exit_status, report["opened"]) == (verdict, False)
    assert shown[0] == shown[1] and not list(folder.glob("evidence/route/looks.json"))
    write_decision(folder, 400)
    assert certified(folder, ScriptedScorer(9)).run.header.look.number == 1


def test_a_later_look_needs_more_evidence(folder):
    write_decision(folder, 76)
    assert (
        certify(
            Connection(ScriptedScorer(9)), folder, "route", load_decision(folder, "route")
        ).verdict
        == "pass"
    )
    write_decision(folder, 120)
    certified(folder, Unlucky(9))
    write_decision(folder, 76)
    found = certified(folder, ScriptedScorer(9))
    assert found.verdict is Conclusion.INCONCLUSIVE
    assert "This is look 2" in " ".join(of_certification(found).notes)


def copy_decision(folder, name, rows):
    (folder / f"decisions/{name}.yaml").write_text(DECISION.replace("route.csv", f"{name}.csv"))
    write_rows(
        folder / f"decisions/{name}.csv",
        [(f"{it} ticket {n}", it) for n in rows for it in [OPTIONS[n % 4]]],
    )


def test_looks_follow_the_held_out_cases_to_another_name(folder):
    write_decision(folder, 200)
    certified(folder, Unlucky(9))
    for name, rows in {"more": range(800), "fewer": range(120), "apart": range(500, 900)}.items():
        copy_decision(folder, name, rows)
    looks = {
        name: certify(
            Connection(ScriptedScorer(9)), folder, name, load_decision(folder, name)
        ).run.header.look.number
        for name in ("more", "fewer", "apart")
    }
    assert looks == {"more": 2, "fewer": 2, "apart": 1}
    assert certified(folder, ScriptedScorer(9), name="more").verdict is Conclusion.PASS
    copy_decision(folder, "more", range(900))
    assert certified(folder, ScriptedScorer(9), name="more").run.header.look.number == 1


@pytest.mark.parametrize("unopened_since", [False, True])
def test_deleting_the_file_of_looks_does_not_start_the_count_again(folder, unopened_since):
    for cases in (200, 240):
        write_decision(folder, cases)
        certified(folder, Unlucky(9))
    if unopened_since:
        write_decision(folder, 260)
        assert not certified(folder, ScriptedScorer(0)).certificate.opened
    (folder / "evidence/route/looks.json").unlink()
    write_decision(folder, 400)
    assert certified(folder, ScriptedScorer(9)).run.header.look.number == 3


def test_more_cases_rescore_only_the_new_ones_from_the_evidence_alone(folder):
    write_decision(folder, 120)
    certified(folder, ScriptedScorer(5))
    write_decision(folder, 130)
    found = certified(folder, scorer := ScriptedScorer(5), rescore=False)
    assert (found.reused, len(scorer.rows)) == (120, 3 + 3 + 10)  # Probes, spot checks, new cases.
    [path] = folder.glob("evidence/route/local-*")
    reused = path.read_bytes()
    certify(Connection(scorer), folder, "route", load_decision(folder, "route"), rescore=True).save(
        folder
    )
    assert path.read_bytes() == reused and len(scorer.rows) == 16 + 3 + 130
    assert certified(folder, ScriptedScorer(4), rescore=False).reused == 0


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
