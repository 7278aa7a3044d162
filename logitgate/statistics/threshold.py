"""Certifies a threshold by fixed-sequence testing (Learn then Test, Angelopoulos et al. 2021).

The fitting cases fix the thresholds to try and their order. The held-out cases only say where to
stop, so a false certificate needs the first bad threshold to pass, which has a chance of at most
`DELTA`. A threshold must pass all of its bounds, so having several needs no correction, and neither
does a veto, which can only remove passes.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Decimal
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, ndtr, ndtri, pdtrc, xlogy

from logitgate.cases.case import SKIPPED
from logitgate.evidence.bounds import Limit, design_effect
from logitgate.evidence.conclusion import DELTA
from logitgate.statistics.exact_tests import Tally

CANDIDATES = 20
"""The most thresholds that are tried."""
LEARNED_CANDIDATES = 100
"""A learned decision has more cases to choose them from, so it takes finer steps."""
NEVER = -1.0
"""The confidence of a case that no threshold automates."""
GRAIN = Decimal("1e-9")
"""The precision of a threshold. Later digits of a confidence depend on the machine's arithmetic."""
UNTESTED_SHARE = 0.02
"""No threshold admits this least confident share of the fitting cases, which tests too little."""
WORTH_A_LOOK = 1 / 3
"""With a lower chance of a pass, the held-out cases are left unopened."""
_STRAY_ERRORS = 0.1
"""The share of max_error that wrong labels are expected to take, however sure the model is."""
_AMPLE_HEADROOM = 3
"""The fitting cases say little about an option that is rare enough to have its own sample.

The walk then starts at the strictest threshold with an error this many deviations under its bound.
"""


@dataclass(frozen=True)
class Split:
    """The fitting cases or the held-out cases, as arrays with one item for each case."""

    confidence: NDArray[np.float64]
    wrong: NDArray[np.bool_]
    labels: NDArray[np.str_]
    groups: NDArray[np.str_] | None = None
    """None if the cases are unrelated. Then none of them is `frequent` either."""
    frequent: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, rows: NDArray[Any]) -> "Split":
        return Split(*(None if it is None else it[rows] for it in self._columns))  # type: ignore[arg-type]

    def __add__(self, other: "Split") -> "Split":
        pairs = zip(self._columns, other._columns, strict=True)
        return Split(*(np.concatenate(it) for it in pairs if it[0] is not None))  # type: ignore[arg-type]

    @cached_property
    def design_effect(self) -> float:
        return 1.0 if self.groups is None else design_effect(self.groups.tolist())

    def under(self, limit: Limit) -> "Split":
        """Returns the cases that a limit is about. A skipped row may be of any option."""
        return self[np.isin(self.labels, [*limit.options, SKIPPED])] if limit.options else self

    def tally(self, threshold: float, limit: Limit, delta: float = DELTA) -> Tally:
        """Counts the wrong answers that a threshold automates, among the cases `under` a limit."""
        automated = self.confidence >= threshold
        cases = int((automated | (self.labels != SKIPPED) if limit.options else automated).sum())
        errors = int((automated & self.wrong).sum())
        return Tally(errors, cases, limit.bound, delta, self.design_effect)

    def without_frequent(self) -> "Split":
        """Returns one case from each group, other than those of frequent states."""
        assert self.groups is not None and self.frequent is not None
        rare = np.flatnonzero(~self.frequent)
        return self[rare[np.unique(self.groups[rare], return_index=True)[1]]]

    @property
    def _columns(self) -> tuple[NDArray[Any] | None, ...]:
        return self.confidence, self.wrong, self.labels, self.groups, self.frequent


@dataclass(frozen=True)
class Trial:
    """The errors that one threshold makes."""

    threshold: float
    tallies: Mapping[Limit, Tally]
    vetoes: Mapping[Limit, Tally]
    """The parts of the cases that refute a limit on their own. See `Search.veto_parts`."""

    @property
    def automated(self) -> Tally:
        """The tally of `max_error`."""
        return next(iter(self.tallies.values()))

    @property
    def passes(self) -> bool:
        return not self.vetoes and all(tally.passes for tally in self.tallies.values())

    @property
    def refuted(self) -> bool:
        return bool(self.vetoes) or any(tally.refuted for tally in self.tallies.values())


@dataclass(frozen=True)
class Search:
    """The search for a threshold. Only `trial` and `best` read the held-out cases' answers."""

    fit: Split
    held: Split
    limits: Sequence[Limit]
    """`max_error` comes first."""
    own: Split | None = None
    """The options' own samples, which count only toward their `max_miss`."""
    steady: Split | None = None
    """The held-out cases without those that came in bursts, if any did. These must pass too."""
    delta: float = DELTA
    candidates: int = CANDIDATES
    earlier_rules: bool = False
    """Whether to search as evidence in formats 1 and 2 did, down to a threshold of 0."""

    def best(self) -> Trial:
        """Lowers the threshold until it fails, and returns the last trial that passed.

        If the first threshold already fails, it returns that trial.
        """
        trials = map(self.trial, self.order)
        best = next(trials)
        if best.passes:
            for trial in trials:
                if not trial.passes:
                    break
                best = trial
        return best

    def trial(self, threshold: float) -> Trial:
        tallies = {
            limit: replace(part.tally(threshold, limit, self.delta), design_effect=effect)
            for limit, (part, effect) in self._tested.items()
        }
        vetoes, max_error = _refuting(self._veto_parts, threshold), self.limits[0]
        if self.steady is not None and tallies[max_error].passes:
            steady = self.steady.tally(threshold, max_error, self.delta)
            tallies[max_error] = tallies[max_error] if steady.passes else steady
        return Trial(threshold, tallies, vetoes)

    def on_fit(self, threshold: float) -> Trial:
        """Returns the trial of a threshold on the fitting cases."""
        tallies = {it: part.tally(threshold, it, self.delta) for it, part in self._fitted.items()}
        return Trial(threshold, tallies, _refuting(self._fit_veto_parts, threshold))

    def expected(self, threshold: float) -> dict[Limit, Tally]:
        """Returns how many held-out cases each limit will count, with no errors filled in."""
        taken = (
            len(self.held) * int((self.fit.confidence >= threshold).sum()) // (len(self.fit) or 1)
        )
        return {
            limit: Tally(0, len(part) if limit.options else taken, limit.bound, self.delta, effect)
            for limit, (part, effect) in self._tested.items()
        }

    def chance(self) -> float:
        """Estimates from the fitting cases how likely the first threshold is to pass."""
        known = self.on_fit(start := self.order[0])
        chances = [0.0] if known.vetoes else []
        for limit, test in self.expected(start).items():
            if self.own_cases(limit) and not known.tallies[limit].refuted:
                chances.append(float(test.allowed >= 0))
            else:
                chances.append(chance_to_pass(known.tallies[limit], test))
        return min(chances)

    def own_cases(self, limit: Limit) -> int:
        return len(self.own.under(limit)) if self.own and limit.options else 0

    @cached_property
    def thresholds(self) -> list[float]:
        """Every threshold that may be tried, from the strictest down."""
        ranked = self._ranked
        if not len(ranked):
            return [0.0 if self.earlier_rules else 1.0]
        lowest = 0.0
        if not self.earlier_rules:
            lowest = rounded_down(ranked[max(0, int(len(ranked) * (1 - UNTESTED_SHARE)) - 1)])
        ranks = [-(-j * len(ranked) // self.candidates) for j in range(1, self.candidates)]
        steps = (max(lowest, rounded_down(ranked[rank - 1])) for rank in ranks)
        return list(dict.fromkeys([*steps, lowest]))

    @cached_property
    def order(self) -> list[float]:
        """The thresholds to try, from the likeliest to pass down to the one that automates most."""
        promises = list(map(self._promise, self.thresholds))
        if max(promises) == -math.inf:
            return self.thresholds[-1:]
        # A model can be sure of a frequent state and still be wrong, which only the labels show.
        likeliest = sorted(range(len(promises)), key=lambda at: -promises[at])
        sound = (
            at
            for at in likeliest
            if promises[at] > -math.inf
            and (self.earlier_rules or not self.on_fit(self.thresholds[at]).refuted)
        )
        return self.thresholds[next(sound, likeliest[0]) :]

    def _promise(self, threshold: float) -> float:
        """Returns by how many deviations the error is expected to stay under its tightest bound."""
        (max_error, test), *misses = self.expected(threshold).items()
        if test.cases < test.fewest:
            return -math.inf
        doubt = float((1 - self._ranked[self._ranked >= threshold]).mean())
        if self.earlier_rules or self.candidates < LEARNED_CANDIDATES:
            scores = [_headroom(doubt, test.cases / test.design_effect, max_error.bound)]
        else:  # Fine steps can aim at the exact test.
            scores = [self._exact_headroom(doubt + _STRAY_ERRORS * max_error.bound, test.cases)]
        for limit, test in misses:
            known, own = self._fitted[limit].tally(threshold, limit), self.own_cases(limit)
            if own and not known.errors:
                scores.append(_AMPLE_HEADROOM)
            elif known.cases:
                cases = (len(self.held) * known.cases // len(self.fit) + own) / test.design_effect
                scores.append(_headroom(known.errors / known.cases, cases, limit.bound))
        return min(scores)

    def _exact_headroom(self, share: float, cases: int) -> float:
        """Weighs two ways to fail: too many errors, and fewer automated cases than expected."""
        held, needed, mean = len(self.held), self._cases_to_allow, share * cases
        spread = math.sqrt(cases * (1 - cases / held) * (1 + held / len(self.fit))) or 1e-9
        errors = np.arange(len(needed))
        chances = np.exp(xlogy(errors, mean) - mean - gammaln(errors + 1))  # Poisson's.
        fails = chances @ ndtr((needed - 0.5 - cases) / spread) + pdtrc(errors[-1], mean)
        return -float(ndtri(np.clip(fails, 1e-300, 1 - 1e-15)))

    def veto_parts(self, cases: Split) -> dict[Limit, Split]:
        """Returns the parts of the cases that must not refute a bound on their own.

        Those are each rare option, and the traffic without its frequent states, which may never
        come again.
        """
        parts = {}
        if cases.frequent is not None and cases.frequent.any():
            parts[self.limits[0]] = cases.without_frequent()
        for limit in self.limits:
            for option in limit.options if limit.options[1:] else ():
                alone = limit._replace(options=(option,))
                parts[alone] = cases.under(alone)
        return parts

    @cached_property
    def _ranked(self) -> NDArray[np.float64]:
        return np.sort(self.fit.confidence[self.fit.confidence >= 0])[::-1]

    @cached_property
    def _cases_to_allow(self) -> NDArray[np.float64]:
        """The fewest automated cases with which `max_error` passes, for each count of errors."""
        test = self.expected(0)[self.limits[0]]
        return test.fewest_with(np.arange(test.bound * len(self.held) + 1))

    @cached_property
    def _fitted(self) -> dict[Limit, Split]:
        return {limit: self.fit.under(limit) for limit in self.limits}

    @cached_property
    def _tested(self) -> dict[Limit, tuple[Split, float]]:
        """Each limit's cases and divisor, for which a large group counts on either side."""
        tested = {}
        for limit in self.limits:
            part = (self.held + self.own if self.own and limit.options else self.held).under(limit)
            whole = part + self._fitted[limit]
            tested[limit] = part, max(part.design_effect, whole.design_effect)
        return tested

    @cached_property
    def _veto_parts(self) -> dict[Limit, Split]:
        return self.veto_parts(self.fit + self.held)

    @cached_property
    def _fit_veto_parts(self) -> dict[Limit, Split]:
        return self.veto_parts(self.fit)


def chance_to_pass(known: Tally, test: Tally, *, certain: bool = False) -> float:
    """Estimates the chance that `test`'s cases pass, if they err as the `known` ones did.

    A share's arcsine has a variance that depends on the number of cases alone. With `certain`, the
    known share is taken to be the true one.
    """
    if (allowed := test.allowed) < 0:
        return 0.0
    shares = (allowed + 0.5) / test.cases, (known.errors + 0.25) / (known.cases + 0.5)
    room = 2 * (math.asin(math.sqrt(shares[0])) - math.asin(math.sqrt(shares[1])))
    unknown = 0 if certain else known.design_effect / (known.cases + 0.5)
    return float(ndtr(room / math.sqrt(test.design_effect / test.cases + unknown)))


def rounded_down(confidence: float) -> float:
    """Rounds a threshold before it is tested, so that the stored one is exactly the tested one."""
    return float(Decimal(str(confidence)).quantize(GRAIN, ROUND_FLOOR))


def _headroom(share: float, cases: float, bound: float) -> float:
    return (bound - share) * math.sqrt(cases / (bound * (1 - bound)))


def _refuting(parts: Mapping[Limit, Split], threshold: float) -> dict[Limit, Tally]:
    tallies = ((limit, part.tally(threshold, limit)) for limit, part in parts.items())
    return {limit: tally for limit, tally in tallies if tally.refuted}


def most_automated(
    part: Split, limits: Sequence[Limit], errors: NDArray[Any] | None = None
) -> float:
    """Returns the largest share of these cases that one threshold automates within every limit.

    `errors` has each case's chance of being wrong, if that is to count in place of its label.
    """
    order = np.argsort(-part.confidence, kind="stable")
    ranked, errors = part[order], (part.wrong if errors is None else errors)[order]
    counts = np.arange(1, len(part) + 1)
    allowed = ranked.confidence > np.append(ranked.confidence[1:], NEVER)
    for limit in limits:
        under = np.isin(ranked.labels, limit.options) | (not limit.options)
        cases = under.sum() if limit.options else counts
        allowed &= np.cumsum(errors * under) <= limit.bound * cases
    return float(counts[allowed].max(initial=0) / len(part))
