"""Tests whether a new run is less accurate than an old run on the same cases, by over a margin.

In JSON, the old run is `baseline` and the new run is `candidate`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from logitgate.errors import InputError
from logitgate.evidence.conclusion import DELTA, Conclusion
from logitgate.evidence.runs import Run, Scored
from logitgate.statistics.exact_tests import p_value

DEFAULT_MARGIN = 0.05

Pair = tuple[Scored, Scored]
"""One case, as the old run and the new run scored it."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The result of the test. `lost` counts cases that became wrong, and `gained` the reverse."""

    verdict: Conclusion
    margin: float
    pairs: Sequence[Pair]
    tested: int
    """How many pairs the test counts, which is one from each group of related rows."""
    lost: int
    gained: int
    p_pass: float
    """The p-value for the claim that the new run loses less accuracy than the margin."""
    p_fail: float
    """The p-value for the claim that it loses more."""

    @property
    def change(self) -> float:
        """Returns the new run's accuracy minus the old run's."""
        return (self.gained - self.lost) / max(self.tested, 1)

    @property
    def changed(self) -> list[Pair]:
        """Returns the pairs whose choice changed: lost, then wrong in both runs, then gained."""
        pairs = [(old, new) for old, new in self.pairs if old.choice != new.choice]
        pairs = list({(new.hash, new.label, new.choice): (old, new) for old, new in pairs}.values())
        return sorted(pairs, key=lambda pair: pair[1].right - pair[0].right)

    @property
    def sentence(self) -> str:
        return self.sentence_against("the baseline")

    def sentence_against(self, old: str) -> str:
        """Returns the verdict as a sentence, in which `old` is what to call the old run."""
        finding = finding_of(self.verdict, self.margin, "the new run", old, "cases")
        return (
            f"{finding}: of {self.tested:,} cases it loses {self.lost:,} and gains "
            f"{self.gained:,}, a change of {self.change * 100:+.1f} points."
        )


def compare(
    old_run: Run, new_run: Run, margin: float = DEFAULT_MARGIN, *, shared_only: bool = False
) -> Comparison:
    """Tests whether the new run is worse than the old one by more than `margin`.

    It refuses runs whose cases or labels differ, unless `shared_only` leaves those cases out. A run
    with a head lacks the cases that taught it, so the other run's are left out too.
    """
    if old_run.header.hash_key != new_run.header.hash_key:
        raise InputError(
            "the two runs hash their cases under different keys, so no case can be paired",
            "score both on one private decision, or each with --show-text",
        )
    sides = _untaught(old_run.sample, new_run), _untaught(new_run.sample, old_run)
    # Runs that share no case at all are refused, like any others on different files.
    pairs = _pair(*(sides if all(sides) else (old_run.sample, new_run.sample)), shared_only)
    tested = _one_from_each_group(pairs)
    # A row that failed only in the old run might have been right there, so it counts as right.
    outcomes = [
        (old.right or (not old.answered and new.answered), new.right) for old, new in tested
    ]
    lost, gained = outcomes.count((True, False)), outcomes.count((False, True))
    p_pass = p_value(len(tested), lost, gained, -margin)
    p_fail = p_value(len(tested), gained, lost, margin)
    return Comparison(
        verdict=conclude(p_pass, p_fail),
        margin=margin,
        pairs=pairs,
        tested=len(tested),
        lost=lost,
        gained=gained,
        p_pass=p_pass,
        p_fail=p_fail,
    )


def finding_of(verdict: Conclusion, margin: float, new: str, old: str, tested: str) -> str:
    """Words a verdict on `new` against `old`. `tested` is what they were compared on."""
    points = f"{margin * 100:.4g} points"
    return {
        Conclusion.PASS: f"{new.capitalize()} is not worse than {old} by {points} or more",
        Conclusion.FAIL: f"{new.capitalize()} is worse than {old} by over {points}",
        Conclusion.INCONCLUSIVE: f"These {tested} cannot tell if {new} is {points} worse",
    }[verdict]


def conclude(p_pass: float, p_fail: float) -> Conclusion:
    if p_pass <= DELTA:
        return Conclusion.PASS
    return Conclusion.FAIL if p_fail <= DELTA else Conclusion.INCONCLUSIVE


def _untaught(cases: Sequence[Scored], other: Run) -> Sequence[Scored]:
    if not other.header.head:
        return cases
    shared = {case.hash for case in other.sample}
    return [case for case in cases if case.hash in shared]


def _pair(old: Sequence[Scored], new: Sequence[Scored], shared_only: bool) -> list[Pair]:
    pairs, relabelled = list[Pair](), list[Pair]()
    # A state may repeat, or come with several questions. Its rows pair by id and label if they can.
    for key in (attrgetter("hash", "id", "label"), attrgetter("hash", "label"), attrgetter("hash")):
        waiting = defaultdict(list)
        for case in reversed(old):
            waiting[key(case)].append(case)
        alone = []
        for case in new:
            if others := waiting[key(case)]:
                before = others.pop()
                (pairs if before.label == case.label else relabelled).append((before, case))
            else:
                alone.append(case)
        old, new = [case for rest in waiting.values() for case in rest], alone
    fix = "score both on the same file, or pass --shared"
    if not shared_only and (alone := [*old, *new]):
        counted = f"{len(alone):,} cases, such as {alone[0].name}, are in only one of the runs"
        raise InputError(counted, fix)
    if not shared_only and relabelled:
        counted = f"{len(relabelled):,} cases, such as {relabelled[0][1].name}, have two labels"
        raise InputError(counted, fix)
    return pairs


def _one_from_each_group(pairs: Sequence[Pair]) -> list[Pair]:
    """The test needs independent pairs. Which one stands for a group depends on no answer."""
    ordered = sorted(pairs, key=lambda pair: (pair[1].hash, pair[1].label), reverse=True)
    return list({new.group or old.group or new.hash: (old, new) for old, new in ordered}.values())
