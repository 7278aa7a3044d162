"""The forecast of a certificate, against certificates on fresh cases from the same traffic."""

import numpy as np
import pytest

from logitgate.evidence.bounds import Limit
from logitgate.statistics.forecast import NOTHING, HoldoutPlan, forecast
from logitgate.statistics.threshold import NEVER, WORTH_A_LOOK, Search, Split


def holdout(held_out, max_error=0.1, max_miss=None, **keys):
    usual = {"own_samples": {}, "min_coverage": 0, "delta": 0.04, "candidates": 20}
    misses = [Limit("max_miss", bound, (option,)) for option, bound in (max_miss or {}).items()]
    return HoldoutPlan(
        held_out=held_out, limits=[Limit("max_error", max_error), *misses], **usual | keys
    )


def flawless(count, rare=0):
    labels = np.array(["rare"] * rare + ["usual"] * (count - rare))
    return Split(np.linspace(1, 0.9, count), np.zeros(count, bool), labels)


def simulate(fit, held_out, runs):
    """Returns forecasts, and the shares that were then certified, for models of random skill."""
    random, forecasts, shares = np.random.default_rng([fit, held_out]), [], []
    terms = holdout(held_out, min_coverage=0.3)

    def draw(count, spread, excess):
        doubt = 0.75 * random.beta(spread, 1.4, count)
        return Split(1 - doubt, random.random(count) < doubt + excess, np.full(count, "a"))

    for _ in range(runs):
        skill = random.uniform(0.05, 1.2), random.uniform(0, 0.05)
        known, held = draw(fit, *skill), draw(held_out, *skill)
        search = Search(known, held, terms.limits, delta=terms.delta)
        passes = (trial := search.best()).passes and search.chance() >= WORTH_A_LOOK
        forecasts.append(forecast(known, terms, draws=100))
        shares.append(trial.automated.cases / held_out if passes else 0)
    return forecasts, np.array(shares)


@pytest.mark.rehearsal
@pytest.mark.parametrize(("fit", "held_out"), [(150, 300), (300, 150)])
def test_the_range_and_the_chance_hold(fit, held_out):
    forecasts, shares = simulate(fit, held_out, 200)
    within = [it.low <= share <= it.high for it, share in zip(forecasts, shares, strict=True)]
    chances, passed = np.array([it.chance for it in forecasts]), shares >= 0.3
    assert np.mean(within) >= 0.8
    assert chances.mean() == pytest.approx(passed.mean(), abs=0.08)
    assert passed[chances >= 0.75].mean() >= 0.7 and passed[chances < 0.25].mean() <= 0.1


def test_the_forecast_is_for_the_size_of_the_held_out_part():
    assert forecast(flawless(100), holdout(30), 20) == NOTHING
    assert forecast(flawless(100), holdout(300), 20).share == pytest.approx(0.98, abs=0.01)


def test_a_few_flawless_cases_promise_little():
    assert forecast(flawless(10), holdout(400, 0.02), 50).chance < 0.6


def test_an_options_own_sample_counts_toward_its_max_miss():
    known, bound = flawless(500, rare=50), {"rare": 0.1}
    assert forecast(known, holdout(100, max_miss=bound), 20).chance == 0
    assert forecast(known, holdout(100, max_miss=bound, own_samples={"rare": 200}), 20).chance > 0.8


def test_a_model_that_automates_nothing_certifies_nothing():
    known = Split(np.full(50, NEVER), np.zeros(50, bool), np.full(50, "a"))
    assert forecast(known, holdout(100)) == NOTHING
