"""Tests one policy's bounds on its logged answers, of which only some have an outcome.

Reviewed cases lie below the threshold and complaints are not drawn at random, so only spot checks
give an unbiased error rate for the automated answers (Lakkaraju et al. 2017). Outcomes do not go
missing at random either, so each missing one counts against the verdict that is being tested.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from logitgate.evidence.bounds import Limit
from logitgate.evidence.conclusion import DELTA, Conclusion
from logitgate.statistics.exact_tests import Tally
from logitgate.statistics.sequential import log_e_value, refutes
from logitgate.traffic.log import Logged
from logitgate_adapter.contract.decisions import Action

NO_OPTION = ""
"""The outcome that a new label stands for. It overturns every choice."""
NEWEST = 200
"""No pass is given while this many of the newest checks have clearly too many errors."""


class Check(NamedTuple):
    """An answer that bears on a bound. It is taken to be right unless it is known to be wrong."""

    answer: Logged
    wrong: bool
    weight: float = 1


@dataclass(frozen=True, kw_only=True)
class BoundCheck:
    """The outcomes that bear on one bound."""

    limit: Limit
    census: bool
    """Whether all automated answers are tested, and not only the spot checks."""
    errors: int
    known: int
    missing: Sequence[str]
    """The ids of the tested answers that lack an outcome, and may be errors."""
    possible: int
    """The most cases that there can be, once every outcome is known."""
    checks: Sequence[Check]
    """They are in the order in which they were served."""

    @property
    def bound(self) -> float:
        return self.limit.bound

    @property
    def worst(self) -> Tally:
        missing = len(self.missing)
        return Tally(self.errors + missing, self.known + missing, self.bound)

    @property
    def best(self) -> Tally:
        return Tally(self.errors, self.possible, self.bound)

    @cached_property
    def log_e(self) -> float:
        """The strength of the evidence that the errors have, at some time, exceeded the bound."""
        wrong, weights = [it.wrong for it in self.checks], [it.weight for it in self.checks]
        return log_e_value(wrong, self.bound, weights)

    @property
    def newest(self) -> Tally:
        checks = self.checks[-NEWEST:]
        cases = math.ceil(sum(it.weight for it in checks))
        return Tally(sum(it.wrong for it in checks), cases, self.bound)

    @property
    def can_fail(self) -> bool:
        return refutes(log_e_value([True] * min(self.possible, NEWEST), self.bound))

    def verdict(self, tests: int) -> Conclusion:
        """Judges this as one of several `tests` that can fail.

        Any one of them fails the audit, so they share the chance of a wrong fail. A pass needs
        them all, so it needs no correction.
        """
        if refutes(self.log_e, DELTA / tests):
            return Conclusion.FAIL
        passes = self.worst.passes and not self.newest.refuted
        return Conclusion.PASS if passes else Conclusion.INCONCLUSIVE


def check_bounds(
    limits: Sequence[Limit], answers: Sequence[Logged], outcomes: Mapping[str, str]
) -> list[BoundCheck]:
    """Returns the check of each limit. Some answer must be automated."""
    return [
        _choose(*(_count(answers, outcomes, limit, census=it) for it in (False, True)))
        for limit in limits
    ]


def _choose(drawn: BoundCheck, every: BoundCheck) -> BoundCheck:
    """Takes the set that its size and its gaps make sharper, and never the one with fewer errors.

    Spot checks cannot outweigh errors that are known to exceed the bound among all answers.
    """

    def sharpness(it: BoundCheck) -> float:
        return Tally(len(it.missing), it.worst.cases, it.bound).upper_limit

    if every.errors > every.bound * every.possible:
        clearer = drawn.best.refuted and drawn.log_e > every.log_e
        return drawn if clearer else every
    nearly_whole = len(every.missing) <= every.bound * every.worst.cases
    return every if nearly_whole and sharpness(every) <= sharpness(drawn) else drawn


def _count(
    answers: Sequence[Logged],
    outcomes: Mapping[str, str],
    limit: Limit,
    *,
    census: bool,
) -> BoundCheck:
    if options := limit.options:  # A label that is no option may be one of these, misspelt.
        outcomes = {id: label for id, label in outcomes.items() if label != NO_OPTION}
    automated = [it for it in answers if it.action is Action.AUTOMATE]
    tested = [it for it in automated if census or it.spot_check]
    unknown = [it for it in tested if it.id not in outcomes]
    cases = [
        it for it in tested if it.id in outcomes and (not options or outcomes[it.id] in options)
    ]
    known, possible = len(cases), len(cases) + len(unknown)
    if options:
        # An answer that a person saw is no miss. Those count at the rate of the automated ones.
        seen = [outcomes.get(it.id) for it in answers if it.action is not Action.AUTOMATE]
        known += (caught := sum(it in options for it in seen)) * len(tested) // len(automated)
        caught += seen.count(None)
        possible += math.ceil(caught * len(tested) / len(automated))
    rate = len(tested) / len(automated)

    def checks() -> Iterator[Check]:
        for it in answers:
            outcome = outcomes.get(it.id)
            if options and outcome not in (None, *options):
                continue
            if it.action is not Action.AUTOMATE:
                yield from [Check(it, False, rate)] if options else ()
            elif census or it.spot_check:
                yield Check(it, outcome not in (None, it.choice))

    return BoundCheck(
        checks=list(checks()),
        limit=limit,
        census=census,
        errors=sum(it.choice != outcomes[it.id] for it in cases),
        known=known,
        missing=[it.id for it in unknown if (it.choice,) != options],
        possible=possible,
    )
