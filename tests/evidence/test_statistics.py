"""Worked examples, whose values come from closed forms, brute force or other libraries."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import multinomial

from logitgate.certification.compare import compare
from logitgate.evidence.bounds import Limit
from logitgate.evidence.runs import Run, RunHeader, Scored, ScorerIdentity, Throughput
from logitgate.statistics.exact_tests import Tally, fewest_cases, p_value, tango_score
from logitgate.statistics.metrics import Rate, fit_temperature, measure, reliability, risk_curve
from logitgate.statistics.threshold import LEARNED_CANDIDATES, NEVER, Search, Split
from tests.support.simulation import simulate


def scored(logits, label, number=0):
    ids = tuple("abc"[: len(logits) or 2])
    return Scored(hash=f"{number:032x}", label=ids[label], option_ids=ids, logits=tuple(logits))


def find_threshold(fit, held, max_error, max_miss):
    misses = [Limit("max_miss", bound, (option,)) for option, bound in max_miss.items()]
    return Search(fit, held, [Limit("max_error", max_error), *misses]).best()


def part(*groups, label="a"):
    """Each group is a confidence, a number of cases, and the errors among them."""
    cases = [(value, at < errors) for value, count, errors in groups for at in range(count)]
    confidence, wrong = map(np.array, zip(*cases, strict=True))
    return Split(confidence, wrong, np.full(len(cases), label))


@pytest.mark.parametrize(
    ("logits", "labels", "temperature"),
    [
        ([2, 0], [0, 0, 0, 1], 2 / math.log(3)),
        ([4, 0, 0], [0] * 8 + [1, 2], 4 / math.log(8)),
        ([2, 0], [0, 0, 0, 0], 2 / math.log(5)),
        ([2, 0], [1, 1, 1, 0], 20),
    ],
)
def test_the_temperature_minimises_the_loss(logits, labels, temperature):
    fitted = fit_temperature(np.array([logits] * len(labels), float), np.array(labels))
    assert fitted == pytest.approx(temperature, abs=1e-4)


def test_the_temperature_lowers_the_loss():
    cases = [scored([2, 0], label) for label in (0, 0, 0, 1)]
    losses = [measure(cases, temperature).nll for temperature in (1, 1.8205)]
    assert losses == pytest.approx([0.6269, 0.5623], abs=1e-4)


def test_scores_and_the_risk_curve():
    shares = [[0.9, 0.05, 0.05], [0.7, 0.2, 0.1], [0.2, 0.7, 0.1], [0.1, 0.3, 0.6], [0, 0, 1]]
    logits = np.log(np.maximum(shares, 1e-300)).tolist()
    found = measure(list(map(scored, logits, [0, 1, 1, 0, 2])))
    figures = (found.accuracy.share, found.nll, found.brier)
    assert figures == pytest.approx((0.6, 0.8748, 0.5110), abs=1e-4)
    assert (found.precision["c"], found.recall["b"]) == (Rate(1, 2), Rate(1, 2))
    confidence = np.max(shares, axis=1)
    bins = reliability(confidence, found.wrong)
    assert [item.cases for item in bins] == [1, 2, 1, 1]
    assert found.ece == pytest.approx(0.22)
    curve = risk_curve(confidence, found.wrong)
    assert curve.coverage == pytest.approx([0.2, 0.4, 0.8, 1])
    assert curve.risk == pytest.approx([0, 0, 0.25, 0.4])
    assert curve.area == pytest.approx(0.18)


def test_a_failed_row_is_wrong_and_never_covered():
    found = measure([scored([1, 0], 0), scored([], 0), scored([0, 0, 1], 2)])
    assert (found.accuracy, found.recall["a"]) == (Rate(2, 3), Rate(1, 2))
    assert risk_curve(found.confidence, found.wrong).coverage[-1] == pytest.approx(2 / 3)
    assert measure([scored([], 0)]).nll is None


def test_an_interval_is_exact():
    assert Rate(10, 100).interval == pytest.approx((0.0490, 0.1762), abs=1e-4)
    assert (Rate(0, 5).interval[0], Rate(5, 5).interval[1]) == (0, 1)


FIT = part((0.99, 40, 0), (0.97, 30, 0), (0.9, 20, 0), (0.6, 10, 0))


def test_the_walk_starts_where_the_fit_part_says_and_stops_at_the_first_failure():
    step = find_threshold(
        FIT, part((0.99, 80, 0), (0.97, 60, 2), (0.9, 40, 3), (0.6, 20, 8)), 0.05, {}
    )
    assert (step.threshold, step.automated.cases, step.passes) == (0.97, 140, True)
    assert step.automated.p_value == pytest.approx(0.0269, abs=1e-4)


def test_the_walk_never_goes_back_to_a_stricter_threshold():
    step = find_threshold(
        FIT, part((0.99, 80, 0), (0.97, 60, 3), (0.9, 40, 3), (0.6, 20, 8)), 0.05, {}
    )
    assert not step.passes and step.automated.p_value == pytest.approx(0.0765, abs=1e-4)


def test_a_threshold_does_not_follow_the_last_bits_of_a_confidence():
    held = part((0.9999, 200, 0), (0.5, 100, 90))
    found = {
        find_threshold(part((value, 100, 0), (0.5, 50, 0)), held, 0.05, {}).threshold
        for value in (0.9876543214321, np.nextafter(0.9876543214321, 1))
    }
    assert found == {0.987654321}


def test_max_miss_stops_a_guard_that_always_allows():
    def guard(count):
        dangers = np.arange(count) % 100 == 0
        return Split(np.full(count, 0.99), dangers, np.where(dangers, "deny", "allow"))

    assert find_threshold(guard(1000), guard(2000), 0.05, {}).passes
    assert not find_threshold(guard(1000), guard(2000), 0.05, {"deny": 0.2}).passes


def test_a_case_that_is_never_automated_is_no_error():
    cases = part((0.99, 100, 0), (NEVER, 100, 100))
    assert find_threshold(cases, cases, 0.05, {}).automated == Tally(0, 100, 0.05)


@pytest.mark.parametrize(
    ("bound", "sizes"),
    [
        (0.1, [29, 46, 61, 76, 103, 167]),
        (0.05, [59, 93, 124, 153, 208, 336]),
        (0.02, [149, 236, 313, 386, 523, 845]),
        (0.01, [299, 473, 628, 773, 1049, 1693]),
    ],
)
def test_the_fewest_cases_that_pass(bound, sizes):
    assert fewest_cases(bound) == sizes[0]
    for errors, size in zip((0, 1, 2, 3, 5, 10), sizes, strict=True):
        assert Tally(errors, size, bound).passes and not Tally(errors, size - 1, bound).passes
        assert Tally(errors, errors + 1, bound).cases_needed() == size


def test_the_upper_limit():
    limits = [Tally(*counts, 0.05).upper_limit for counts in ((0, 59), (0, 58), (2, 40), (3, 3))]
    assert limits == pytest.approx([0.0495, 0.0503, 0.1492, 1], abs=1e-4)


@pytest.mark.parametrize(("world", "coverage"), [("calibrated", 0.75), ("overconfident", 0.58)])
def test_false_certificates_are_as_rare_as_promised(world, coverage):
    results = [simulate(world, size, runs=1000) for size in (100, 500, 2000)]
    assert max(result.false_share for result in results) <= 0.05
    assert results[-1].coverage >= coverage


def test_a_model_just_over_the_bound_is_certified_rarely_but_not_never():
    """Every certificate is false here. A rule that gave none would be stricter than it says."""
    shares = [simulate("null", size, runs=1000).false_share for size in (100, 500, 2000)]
    assert 0.01 <= max(shares) <= 0.05


def paired(count, lost, gained):
    def run(wrong):
        cases = [scored([0, 1] if at in wrong else [1, 0], 0, at) for at in range(count)]
        return Run(RunHeader(title="t", origin=ScorerIdentity()), cases)

    return run(range(lost, lost + gained)), run(range(lost))


@pytest.mark.parametrize(
    ("counts", "margin", "p_pass", "p_fail", "verdict"),
    [
        ((58, 0, 0), 0.05, 0.0510, 1, "inconclusive"),
        ((59, 0, 0), 0.05, 0.0485, 1, "pass"),
        ((148, 0, 0), 0.02, 0.0503, 1, "inconclusive"),
        ((149, 0, 0), 0.02, 0.0493, 1, "pass"),
        ((231, 0, 0), 0.02, 0.0159, 1, "pass"),
        ((231, 15, 2), 0.02, 0.9869, 0.0241, "fail"),
        ((231, 15, 2), 0.03, 0.9524, 0.0586, "inconclusive"),
        ((0, 0, 0), 0.05, 1, 1, "inconclusive"),
        ((1, 0, 0), 0.05, 0.95, 1, "inconclusive"),
    ],
)
def test_a_comparison_is_the_exact_test(counts, margin, p_pass, p_fail, verdict):
    found = compare(*paired(*counts), margin)
    assert (found.p_pass, found.p_fail) == pytest.approx((p_pass, p_fail), abs=1e-4)
    assert (found.verdict, found.lost, found.gained) == (verdict, *counts[1:])


@pytest.mark.parametrize(
    ("lost", "gained", "expected"),
    [
        (1, 0, [0.3270, 0.0537, 0.0114, 0.0085]),
        (2, 1, [0.3305, 0.0686, 0.0178, 0.0159]),
        (3, 2, [0.3456, 0.0959, 0.0284, 0.0244]),
    ],
)
def test_one_more_mistake_in_231_passes_at_three_points(lost, gained, expected):
    found = [p_value(231, lost, gained, -margin) for margin in (0.01, 0.02, 0.03)]
    assert [*found, p_value(231, gained, lost, -0.02)] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("lost", "gained", "change", "expected"), [(2, 3, -0.1, 0.0714), (1, 9, 0.1, 0.0548)]
)
def test_the_exact_test_equals_a_sum_over_every_outcome(lost, gained, change, expected):
    pairs = [pair for pair in itertools.product(range(31), repeat=2) if sum(pair) <= 30]
    least = tango_score(30, lost, gained, change) - 1e-9
    tail = [(*pair, 30 - sum(pair)) for pair in pairs if tango_score(30, *pair, change) >= least]
    low = max(0, change)
    gains = low + np.linspace(0, 1, 201) ** 2 * ((1 + change) / 2 - low)
    brute = max(
        multinomial.pmf(tail, 30, [gain - change, gain, max(0, 1 - 2 * gain + change)]).sum()
        for gain in gains
    )
    assert p_value(30, lost, gained, change) == pytest.approx(expected, abs=1e-4)
    assert brute == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("per_second", "instances", "cost"), [(10, 1, 0.0333), (0.5, 1, 0.6667), (12, 2, 0.0556)]
)
def test_the_cost_of_a_thousand_decisions(per_second, instances, cost):
    pace = Throughput(per_second=per_second, concurrency=1, instances=instances, hourly_price=1.2)
    run = Run(RunHeader(title="t", origin=ScorerIdentity(), pace=pace), [])
    assert run.cost_per_thousand == pytest.approx(cost, abs=1e-4)


@pytest.mark.parametrize("effect", [1, 1.6])
def test_the_fewest_cases_for_a_count_of_errors_pass_and_one_less_does_not(effect):
    counts = [0, 1, 2, 40, 900]
    for errors, cases in zip(
        counts, Tally(0, 0, 0.05, 0.04, effect).fewest_with(counts), strict=True
    ):
        assert [Tally(errors, int(cases) - it, 0.05, 0.04, effect).passes for it in (0, 1)] == [
            True,
            False,
        ]


def test_a_sure_head_does_not_lose_its_look_to_a_threshold_that_automates_too_few():
    random = np.random.default_rng(0)

    def draw(count):
        return Split(1 - 1e-3 * random.random(count), np.zeros(count, bool), np.full(count, "a"))

    limits = [Limit("max_error", 0.05)]
    searches = (
        Search(draw(160), draw(80), limits, candidates=LEARNED_CANDIDATES) for _ in range(100)
    )
    assert sum(it.best().passes for it in searches) >= 95
