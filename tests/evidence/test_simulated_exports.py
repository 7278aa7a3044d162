"""The short form of `make bench-exports`. Each seed is an export, prompted or learned in turn."""

from dataclasses import replace

import pytest

from logitgate.evidence.conclusion import Conclusion
from tests.support.simulated_exports import CHANGED, UNCHANGED, WORLDS, ending, is_false

pytestmark = pytest.mark.rehearsal


def passes(world, exports):
    return sum(ending(world, seed).verdict is Conclusion.PASS for seed in range(exports))


@pytest.mark.parametrize("name", WORLDS)
def test_few_certificates_are_false_and_the_honest_twin_passes(name):
    world, twin = WORLDS[name]
    assert sum(is_false(world, ending(world, seed)) for seed in range(20)) <= 1
    assert passes(twin, 10) >= 7  # The goal is 80%, which ten exports show only roughly.


@pytest.mark.parametrize("name", ["threads with an id", "threads without an id", "Zipf repeats"])
def test_the_same_exports_fool_a_test_that_takes_rows_to_be_distinct(name):
    world = replace(WORLDS[name][0], rows=[1200])
    assert sum(is_false(world, ending(world, seed, naive=True)) for seed in range(20)) > 1


def test_a_late_change_is_refused_and_no_change_is_not():
    assert passes(CHANGED, 20) <= 2 and passes(UNCHANGED, 20) >= 18
