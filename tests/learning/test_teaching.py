"""What a head learns from, and what keeps its certificate true."""

import hashlib
import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from logitgate.cases import sets
from logitgate.cases.case import holds_out, state_hash
from logitgate.cases.sets import decision_cases
from logitgate.certification import certify as certifying
from logitgate.certification.advice import Advice
from logitgate.certification.gate import gate
from logitgate.errors import InputError
from logitgate.evidence.conclusion import Conclusion
from logitgate.evidence.run_file import read_run, write_run
from logitgate.evidence.runs import Run
from logitgate.learning.diagnostics import CurvePoint, LearningDiagnostics
from logitgate.manifest import load_decision, load_manifest
from logitgate.manifest.edit import apply_changes
from logitgate.reports.report import of_certification
from logitgate.statistics.regression import DesignMatrix, fit
from tests.support.word_counter import (
    LABELS,
    WordCounter,
    edit_decision,
    labelled,
    own_word,
    write_learned,
    write_rows,
)

ROWS = labelled(360)


def is_held(row):
    return holds_out(state_hash(row[0]), learned=True)


def gated(manifests):
    report = gate(load_manifest(manifests), "live")
    return [result.status for _, result in report.rows], " ".join(report.problems)


@pytest.fixture
def counter(manifests):
    write_learned(manifests, ROWS)
    return WordCounter(manifests)


def test_the_fit_is_the_minimum_of_the_penalised_loss():
    draw = np.random.default_rng(0)
    inputs, offsets = (draw.normal(size=(200, width)).astype(np.float32) for width in (5, 3))
    labels = (inputs[:, :3] + draw.normal(size=(200, 3))).argmax(axis=1)
    design = DesignMatrix(inputs, offsets, labels, np.arange(200))
    weights = fit(design, 2)
    surplus = softmax(design.logits(weights), axis=1) - np.eye(3)[design.labels]
    slope = np.column_stack([inputs, np.ones(200)]).T @ surplus + 2 * weights
    assert np.abs(slope).max() < 0.3 < np.abs(weights).max()


def test_a_head_passes_the_gate_and_its_evidence_holds_no_logits_text_or_features(
    counter, manifests
):
    found = counter.certify()
    lines = found.save(manifests).read_text().splitlines()[1:]
    assert found.verdict is Conclusion.PASS and found.certificate.coverage > 0.9
    assert len(lines) == sum(map(is_held, ROWS)) == 360 - len(found.certificate.fit_cases)
    assert {*json.loads(lines[0])} == {"hash", "label", "chosen", "confidence", "familiarity"}
    assert gated(manifests) == (["pass"], "")


def test_the_heads_bytes_depend_on_the_teaching_cases_alone(counter, manifests):
    first = counter.certify().new_head
    relabelled = [(text, "access" if is_held((text,)) else label) for text, label in ROWS]
    write_learned(manifests, random.Random(0).sample(relabelled, len(ROWS)))
    assert counter.certify(rescore=True, concurrency=3).new_head == first


def test_more_cases_send_only_the_new_ones_and_a_new_wording_none(counter, manifests):
    counter.certify().save(manifests)
    counter.states.clear()
    write_rows(manifests / "decisions/intent.csv", ROWS + (more := labelled(30, start=360)))
    assert gated(manifests)[0] == ["stale"]
    assert counter.certify().new_head and sorted(counter.states) == sorted(text for text, _ in more)
    edit_decision(manifests, question="What?")
    assert (found := counter.certify()).new_head and len(counter.states) == 30
    assert found.reused == 390


def test_other_hardware_shares_the_head_and_scores_only_the_held_out_cases(counter, manifests):
    counter.certify().save(manifests)
    found = (other := WordCounter(manifests, "graviton")).certify("ml.c7g.xlarge")
    assert found.new_head is None and len(other.states) == sum(map(is_held, ROWS)) + 3
    assert found.run.header.look == counter.certify().run.header.look


@pytest.mark.parametrize("cache", [False, True])
def test_features_of_cases_in_s3_reach_the_disk_only_on_request(
    counter, manifests, aws, tmp_path, cache
):
    data = (manifests / "decisions/intent.csv").read_bytes()
    aws.client("s3").create_bucket(Bucket="private")
    aws.client("s3").put_object(Bucket="private", Key="c.csv", Body=data)
    pin = {"source": "s3://private/c.csv", "sha256": hashlib.sha256(data).hexdigest()}
    edit_decision(manifests, cases={**pin, "cache": cache})
    counter.certify()
    assert counter.certify().reused == (360 if cache else 0)
    modes = [path.stat().st_mode & 0o777 for path in tmp_path.glob("cache/scores/*")]
    assert modes == [0o600]


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_labels_never_certify_even_as_examples(manifests, seed):
    labels = random.Random(seed).sample([label for _, label in ROWS], len(ROWS))
    rows = [(text, label) for (text, _), label in zip(ROWS, labels, strict=True)]
    write_learned(manifests, rows, examples=["intent.csv", "shouted.csv"], max_error=0.3)
    write_rows(manifests / "decisions/shouted.csv", [(f"{a.upper()}!", b) for a, b in rows])
    cases = decision_cases(manifests, "intent", load_decision(manifests, "intent"))
    assert len(cases.examples) == 360 - sum(map(is_held, rows))
    assert WordCounter(manifests).certify().verdict is not Conclusion.PASS


def test_an_example_of_a_held_out_group_is_dropped_and_another_joins_its_group(manifests):
    source = {"source": "intent.csv", "columns": {"group": "who", "state": "Text"}}
    write_learned(manifests, [], cases=source, examples=["more.csv"])
    grouped = [(*row, number // 2 + 1) for number, row in enumerate(ROWS)]
    more = [(*row, number) for number, row in enumerate(labelled(180, start=360), 1)]
    for name, rows in (("intent", grouped), ("more", more)):
        write_rows(manifests / f"decisions/{name}.csv", rows, ("text", "label", "who"))
    cases = decision_cases(manifests, "intent", load_decision(manifests, "intent"))
    taught = {
        it.tickets: it.group_id for it in cases.cases if not holds_out(it.group_id, learned=True)
    }
    assert {it.tickets: it.group_id for it in cases.examples} == taught
    assert 0 < cases.dropped == 180 - len(taught)
    write_rows(manifests / "decisions/more.csv", [row[:2] for row in more])
    with pytest.raises(InputError, match=r'more\.csv has no column "who"'):
        decision_cases(manifests, "intent", load_decision(manifests, "intent"))
    edit_decision(manifests, examples=[{"source": "more.csv", "columns": {"group": "none"}}])
    assert (
        len(decision_cases(manifests, "intent", load_decision(manifests, "intent")).examples) == 180
    )


def test_threads_cannot_teach_their_own_test(manifests):
    """The labels are random, so only a head that had seen a message's thread could get it right."""
    draw = random.Random(0)
    tickets = [
        (" ".join(f"w{own_word(draw.random())[:8]}" for _ in range(8)), draw.choice(LABELS))
        for _ in range(60)
    ]
    forms = ["{}", "Re: {}", "{} Any update?", "Following up: {}", "{} Thanks", "Hello, {}"]
    write_learned(
        manifests, [(form.format(a), b) for a, b in tickets for form in forms], max_error=0.3
    )
    found = WordCounter(manifests).certify()
    assert found.verdict is not Conclusion.PASS
    for cases in (found.run.cases, found.certificate.fit_cases):
        assert np.mean([case.right for case in cases]) < 0.6


def test_the_gate_allows_a_frequent_state_on_both_sides_but_no_group(manifests, monkeypatch):
    rows = [(*row, f"T{number // 2}") for number, row in enumerate(ROWS)]
    rows += [("the nightly job failed", "access", f"A{number}") for number in range(30)]
    write_learned(manifests, [], max_error=0.1)
    write_rows(manifests / "decisions/intent.csv", rows, ("state", "label", "ticket"))
    (found := WordCounter(manifests).certify()).save(manifests)
    for side in (found.run.cases, found.certificate.fit_cases):
        assert {case.right for case in side if case.frequent} == {True}
    assert gated(manifests) == (["pass"], "")
    cases = decision_cases(manifests, "intent", load_decision(manifests, "intent"))
    # One message of a held-out ticket teaches in place of being tested.
    moved = next(
        it for it in cases.cases if not it.frequent and holds_out(it.group_id, learned=True)
    )
    monkeypatch.setattr(
        certifying, "teaching_cases", lambda it, **how: [*sets.teaching_cases(it, **how), moved]
    )
    WordCounter(manifests).certify(
        cases=replace(cases, cases=[it for it in cases.cases if it != moved])
    ).save(manifests)
    statuses, problems = gated(manifests)
    assert statuses == ["inconsistent"] and re.search(r"\b1 case.*learned from", problems)


def test_an_option_that_only_examples_have_needs_a_new_sample(counter, manifests):
    labels = (*LABELS, "crypto")
    write_learned(manifests, ROWS, labels, examples=["new.csv"], max_error=0.1)
    write_rows(manifests / "decisions/new.csv", labelled(40, ["crypto"], start=900))
    found = counter.certify()
    assert found.verdict is Conclusion.INCONCLUSIVE and not found.certificate.opened
    assert "labelled crypto" in found.sentence
    write_rows(manifests / "decisions/intent.csv", labelled(360, labels))
    assert counter.certify().verdict is Conclusion.PASS


def test_examples_teach_and_never_certify(manifests):
    write_learned(manifests, ROWS[:12], examples=["more.csv"])
    write_rows(manifests / "decisions/more.csv", ROWS[12:], ("state", "outcome"))
    found = WordCounter(manifests).certify()
    assert found.verdict is Conclusion.INCONCLUSIVE
    assert all(case.right for case in found.run.cases)
    assert 348 < len(found.certificate.fit_cases) == 360 - found.certificate.held_out


def test_the_gate_catches_a_head_that_saw_held_out_cases(counter, manifests, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sets, "holds_out", lambda *_, **__: False)
        counter.certify().save(manifests)
    statuses, problems = gated(manifests)
    assert statuses == ["inconsistent"] and "learned from" in problems


def lower_the_guard(path):
    run = read_run(path)
    policy = replace(run.header.policy, min_familiarity=-1.0)
    write_run(path, Run(run.header.model_copy(update={"policy": policy}), run.cases))


@pytest.mark.parametrize(
    ("pattern", "damage", "status", "cause"),
    [
        ("heads/*/*", lambda path: path.unlink(), "stale", "was changed or not committed"),
        ("heads/*/*", lambda path: path.write_text("junk"), "stale", "was changed"),
        ("evidence/*/looks.json", lambda path: path.unlink(), "inconsistent", "hold the look"),
        ("evidence/*/looks.json", lambda path: path.write_text("<<<"), "inconsistent", "merge"),
        ("evidence/*/ml.*", lower_the_guard, "inconsistent", "does not follow"),
    ],
)
def test_the_gate_needs_all_that_certify_wrote(counter, manifests, pattern, damage, status, cause):
    counter.certify().save(manifests)
    damage(*manifests.glob(pattern))
    statuses, problems = gated(manifests)
    assert statuses == [status] and cause in problems


def test_a_rolled_model_needs_its_own_head_and_keeps_the_old_one(counter, manifests):
    counter.certify().save(manifests)
    apply_changes(manifests / "models.yaml", {"models": {"minilm-l6": {"sha256": "b" * 64}}})
    assert gated(manifests)[0] == ["stale"]
    WordCounter(manifests).certify().save(manifests)
    assert gated(manifests)[0] == ["pass"] and len(list(manifests.glob("heads/intent/*"))) == 2


@pytest.mark.parametrize(("clues", "skill", "has_head"), [(0, 3, False), (3, 0.5, True)])
def test_a_prompted_model_gets_a_head_only_if_that_beats_its_letters(
    manifests, clues, skill, has_head
):
    rows = dict(labelled(300, clues=clues))

    def letters(row):
        draw = random.Random(str(row.state))
        return [draw.gauss(skill * (it.id == rows.get(str(row.state))), 1) for it in row.options]

    write_learned(manifests, list(rows.items()))
    model = {"endpoints": {"router": {"model": "flan-t5-base"}}}
    apply_changes(manifests / "environments/live.yaml", model)
    found = WordCounter(manifests, letters=letters).certify()
    assert bool(found.head.arrays["weights"].any()) == has_head == bool(found.head.info.penalty)
    assert np.mean([case.right for case in found.certificate.shown]) > 0.9


def agreeing(count):
    """The label says whether two words agree, which no sum of the words' weights can tell."""
    rows = []
    for number, (text, _) in enumerate(labelled(count, clues=0)):
        first, second = random.Random(number).choices(["yes", "no"], k=2)
        rows.append((f"{text} asked-{first} got-{second}", LABELS[first == second]))
    return rows


def test_pair_terms_learn_what_a_linear_head_cannot(manifests):
    write_learned(manifests, rows := agreeing(900), LABELS[:2])
    found = WordCounter(manifests).certify()
    found.save(manifests)
    assert found.head.pairs and found.certificate.coverage > 0.9
    assert gated(manifests) == (["pass"], "")
    write_learned(manifests, rows[::-1], LABELS[:2])
    next(manifests.glob("heads/intent/*")).unlink()
    assert WordCounter(manifests).certify(rescore=True).new_head == found.new_head


@pytest.mark.parametrize("rows", [agreeing(600), labelled(900, LABELS[:2], clues=0)])
def test_too_few_cases_or_nothing_to_gain_give_no_pair_terms(manifests, rows):
    write_learned(manifests, rows, LABELS[:2])
    assert WordCounter(manifests).certify().head.pairs is None


def test_pair_terms_are_tried_even_if_a_plain_head_adds_nothing_to_the_letters(manifests):
    write_learned(manifests, agreeing(900), LABELS[:2])
    model = {"endpoints": {"router": {"model": "flan-t5-base"}}}
    apply_changes(manifests / "environments/live.yaml", model)
    found = WordCounter(manifests, letters=lambda row: [0, len(row.state) % 2]).certify()
    assert found.head.pairs and found.certificate.coverage > 0.9


def lone_state(label):
    return next(row for count in range(1, 9) if not is_held(row := ("secret " * count, label)))


def test_the_case_of_a_rare_option_leaves_no_trace_in_the_pair_terms(manifests):
    write_learned(manifests, [*agreeing(900), lone_state("rare")], [*LABELS[:2], "rare"])
    pairs = (counter := WordCounter(manifests)).certify().head.pairs
    secret = counter.features_of("secret").argmax()
    assert pairs.centre[secret] == 0 and not pairs.directions[:, secret].any()


def test_no_direction_is_mostly_one_states(manifests):
    write_learned(manifests, rows := [*agreeing(900), lone_state(LABELS[0])], LABELS[:2])
    pairs = (counter := WordCounter(manifests)).certify().head.pairs
    features = np.array([counter.features_of(row[0]) for row in rows if not is_held(row)], float)
    squares = np.square((features - pairs.centre) @ pairs.directions.T)
    assert (squares.max(axis=0) / squares.sum(axis=0)).max() < 1 / 3


def test_an_option_with_two_cases_leaves_no_trace_of_their_features(manifests):
    rare = [row for row in labelled(9, ["rare"], start=999) if not is_held(row)][:2]
    write_learned(manifests, ROWS + rare, (*LABELS, "rare"))
    arrays = WordCounter(manifests).certify().head.arrays
    for name in ("weights", "centroids"):
        assert arrays[name].any(axis=1).tolist() == [True, True, True, False]


def test_one_tickets_repeats_leave_no_trace_of_its_features(manifests):
    rare = next(row for row in labelled(9, ["rare"], start=999) if not is_held(row))
    write_learned(manifests, ROWS + [rare] * 5, (*LABELS, "rare"))
    arrays = WordCounter(manifests).certify().head.arrays
    assert not arrays["weights"][-1].any() and not arrays["centroids"][-1].any()


def test_a_refused_row_counts_as_wrong_or_does_not_teach(manifests):
    long = [(f"unreadable {own_word(-n)}", "access") for n in range(1, 10)]
    write_learned(manifests, ROWS + long)
    found = WordCounter(manifests).certify()
    held = sum(map(is_held, long))
    assert sum(case.error == "too_many_tokens" for case in found.run.cases) == held > 0
    assert f"refuses their rows: {9 - held}." in " ".join(of_certification(found).notes)


def test_one_label_teaches_nothing(manifests):
    write_learned(manifests, labelled(30, ["billing"]))
    with pytest.raises(InputError, match="fewer than two labels"):
        WordCounter(manifests).certify()


def test_advice_names_a_wrong_teaching_label_and_never_a_held_out_one(manifests):
    wrong = [
        next(row for row in ROWS if is_held(row) == held and row[1] == "billing") for held in (0, 1)
    ]
    write_learned(manifests, [(row[0], "access") if row in wrong else row for row in ROWS])
    advice = of_certification(WordCounter(manifests).certify(with_diagnostics=True)).advice
    assert advice.suspects[0].case.text == wrong[0][0]
    assert not any(is_held((item.case.text,)) for item in advice.suspects)
    assert ("access", "billing") in [item.options for item in advice.confusions]
    assert advice.diagnostics.curve[0].accuracy <= advice.diagnostics.curve[-1].accuracy
    assert advice.diagnostics.candidates["words"].accuracy > 0.95


def test_the_curves_last_point_is_how_the_head_fared_out_of_fold(manifests):
    rows = [(row[0], "access") if number % 9 == 0 else row for number, row in enumerate(ROWS)]
    write_learned(manifests, rows)
    found = WordCounter(manifests).certify(with_diagnostics=True)
    recorded = np.mean([case.right for case in found.certificate.fit_cases])
    assert found.diagnostics.curve[-1].accuracy == pytest.approx(recorded, abs=0.01)
    assert recorded < 0.97


@pytest.mark.parametrize(
    ("half", "whole", "words"),
    [
        ((6, 0.29, 0), (11, 0.57, 0.57), "mostly chance"),
        ((200, 0.8, 0.5), (400, 0.85, 0.6), "by +5.0 points, and the share that could be"),
        ((200, 0.8, 0.5), (400, 0.81, 0.49), "by -1.0."),
    ],
)
def test_the_outlook_follows_the_curves_last_step_if_it_has_enough_cases(half, whole, words):
    diagnostics = LearningDiagnostics([CurvePoint(*half), CurvePoint(*whole)], None)
    assert words in Advice(confusions=[], suspects=[], diagnostics=diagnostics).outlook


def test_a_new_max_error_needs_only_what_is_committed(counter, manifests, run):
    edit_decision(manifests, max_error=0.01)
    counter.certify().save(manifests)
    edit_decision(manifests, max_error=0.1)
    expected = counter.certify().certificate.policy
    assert "needs no endpoint" in gated(manifests)[1]
    assert run("certify", "intent").returncode == 0 and gated(manifests)[0] == ["pass"]
    assert read_run(*manifests.glob("evidence/*/ml.*")).header.policy == expected
    edit_decision(manifests, max_error=0.2)
    ran = run("certify", "intent", "--each-pool", "--in", "live")  # No AWS account can be reached.
    assert ran.returncode == 0 and gated(manifests)[0] == ["pass"]
    edit_decision(manifests, question="What?")
    assert "give one target" in run("certify", "intent").stderr
