"""Turns the search for a threshold into a verdict, and says what to supply if it is no pass.

What it advises comes from the teaching cases, and from the number of held-out ones.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logitgate.cases.case import SKIPPED
from logitgate.errors import listed
from logitgate.evidence.bounds import LateChange, Limit
from logitgate.evidence.conclusion import DELTA, Conclusion, percent
from logitgate.evidence.looks import delta_of
from logitgate.evidence.runs import RunHeader, Scored
from logitgate.statistics.exact_tests import Tally, fewest_cases
from logitgate.statistics.threshold import Search, Trial, chance_to_pass

LIKELY = 0.8
"""More labels are advised until a pass is this likely."""
_GROWTHS = (1.25, 1.5, 2, 3, 4, 6, 8)
_VERY_RELATED = 8
LABELS_PER_HELD_OUT = {False: 1.5, True: 3}
"""For a prompted and for a learned decision."""
_LOW_MASS = "gives too little probability to the option letters"
_PROMPTED_REMEDY = "Try learn: true, clearer descriptions, another model or a looser bound."
_LEARNED_REMEDY = "Try more labels, merging confused options, another model or a looser bound."
_DECLINE = "If such misses do no harm, write max_rare_miss: none in the decision's file."


class WordedVerdict(NamedTuple):
    verdict: Conclusion
    finding: str
    remedy: str = ""
    labels_needed: int | None = None
    is_too_strict: bool = False
    """Whether the model errs too often for max_error, so that a larger sample alone cannot pass."""


@dataclass(frozen=True, kw_only=True)
class VerdictWriter:
    """Words the verdict on one run."""

    header: RunHeader
    search: Search
    step: Trial
    """The best trial on the held-out cases, or the first on the teaching cases if not `opened`."""
    opened: bool

    def verdict(
        self, must_pass_wrong: Sequence[Scored], change: LateChange | None
    ) -> WordedVerdict:
        facts, passes = self.header.facts, self.opened and self.step.passes
        if must_pass_wrong:
            case, *more = must_pass_wrong
            got = f"gets {case.choice}" if case.choice else f"fails with {case.error}"
            got += f", and {len(more)} more are wrong" if more else ""
            return _fail(f"the must-pass case {case.name}, labelled {case.label}, {got}.")
        if facts and facts.unsampled:
            options = listed(facts.unsampled)
            return WordedVerdict(
                Conclusion.INCONCLUSIVE,
                f"Nothing is certified: no case is labelled {options}, so the cases are not a "
                "sample of the traffic that the decision is now for.",
                "Label a new random sample of that traffic as its cases. If the option is too rare "
                "to turn up in one, give it a max_miss and a sample of its own.",
            )
        # If the older rows are no better, the fault is not one of time.
        if change and (passes or change.wrong_before <= change.limit.bound):
            return _fail(self._late(change), "Certify on a sample of the traffic since the change.")
        return self._pass() if passes else self._refuted() or self._inconclusive()

    def served_worst(self) -> str:
        """Names the option whose teaching cases are most often automated as another."""
        fit = self.search.fit
        automated = fit.confidence >= self.step.threshold
        cases, missed, served = (
            Counter(fit.labels[rows].tolist())
            for rows in (slice(None), automated & fit.wrong, automated & ~fit.wrong)
        )
        abstain = self.header.terms.abstain if self.header.terms else ()
        del cases[SKIPPED]
        if not (options := sorted(it for it in cases if missed[it] or it not in abstain)):
            return ""
        # The 1 keeps an option with a single case from always coming first.
        worst = max(options, key=lambda it: (missed[it] / (cases[it] + 1), -served[it] / cases[it]))
        outcome = f"{served[worst]:,} are automated rightly and {missed[worst]:,} as another option"
        if worst in abstain:
            outcome = f"which should all abstain, {missed[worst]:,} are automated as another option"
        counted = f"of its {cases[worst]:,} {self._fit} cases"
        return f'The option "{worst}" is served worst: {counted}, {outcome}.'

    @property
    def _learned(self) -> bool:
        return bool(self.header.head)

    @property
    def _fit(self) -> str:
        return "teaching" if self._learned else "fitting"

    def _pass(self) -> WordedVerdict:
        step = self.step
        bounds = " and ".join(
            f"at most {percent(limit.bound)} of "
            + (f"{limit.cases} are missed" if limit.options else "those answers are wrong")
            for limit in step.tallies
        )
        return WordedVerdict(
            Conclusion.PASS,
            f"A threshold of {step.threshold:.3f} automates "
            f"{step.automated.cases / len(self.search.held):.1%} of cases; with "
            f"{percent(1 - DELTA)} confidence, {bounds}.",
        )

    def _late(self, change: LateChange) -> str:
        assert self.header.facts
        since = self.header.facts.newest[change.window]
        pairs = Counter((case.label, case.choice) for case in change.wrong).most_common(3)
        taken = ", ".join(f"{label} is taken for {choice} ({n:,})" for (label, choice), n in pairs)
        counted = _count(change.limit, Tally(len(change.wrong), change.cases, change.limit.bound))
        return (
            f"the traffic or its labels changed. In the newest rows, from {since} on, {counted}. "
            f"There, {taken}."
        )

    def _refuted(self) -> WordedVerdict | None:
        step, look = self.step, self.header.look
        enough = len(self.search.held) >= fewest_cases(step.automated.bound)
        where = "held-out" if self.opened else self._fit
        if enough and not step.automated.cases and (self.opened or len(self.search.fit)):
            doubt = "finds the state unfamiliar" if self._learned else _LOW_MASS
            return _fail(
                f"in every {where} case, the model abstains, fails, cannot read the state, picks "
                f"an untested option, {doubt} or is less confident than {step.threshold:.3f}."
            )
        counts = [
            (it, _count(it, tally, where)) for it, tally in step.tallies.items() if tally.refuted
        ]
        counts += [
            (it, ("" if it.options else "apart from the frequent states, ") + _count(it, tally))
            for it, tally in step.vetoes.items()
        ]
        if not (counts and (enough or look)):  # Format 1 called a small sample inconclusive.
            return None
        limit, counted = counts[0]
        remedy = _LEARNED_REMEDY if self._learned else _PROMPTED_REMEDY
        remedy += f" {_DECLINE}" if limit.key == "max_rare_miss" else ""
        failed = _fail(f"{counted}, which is clearly too many.", remedy)
        return failed._replace(is_too_strict=not limit.options)

    def _inconclusive(self) -> WordedVerdict:
        search, look = self.search, self.header.look
        if look and self.opened:  # This look is spent, so the next test is stricter.
            search = replace(search, delta=delta_of(look.number + 1))
        growth = {limit: _growth(search, limit) for limit in search.limits}
        short, limit = shortfalls(self.search), search.limits[0]
        if short:
            limit, test = next(iter(short.items()))
            what = limit.cases if limit.options else "answers to automate"
            cause = f"{limit} takes {test.fewest:,} held-out {what}, not {test.cases:,}"
        elif self.opened:
            limit = next(it for it, tally in self.step.tallies.items() if not tally.passes)
            cause = _count(limit, self.step.tallies[limit], "held-out")
        elif (test := search.expected(search.thresholds[-1])[limit]).allowed < 0:
            cause = f"{limit} takes {test.fewest:,} held-out answers to automate, not about "
            cause += f"{test.cases:,}"
        else:
            limit = max(growth, key=growth.__getitem__)
            cause = f"{_count(limit, self.step.tallies[limit], self._fit)}, so a pass is unlikely"
        test = short.get(limit) or search.expected(search.thresholds[-1])[limit]
        needed, advice = self._advice(limit, test, growth[limit], short=bool(short))
        parts, is_too_strict = [f"Too few labels to certify: {cause}."], math.isinf(growth[limit])
        if is_too_strict and not (short or self._learned):
            advice += f" That may not be enough. {_PROMPTED_REMEDY}"
        if look and look.number > 1:
            parts.append(
                f"Earlier tries on these cases make this one stricter, as look {look.number}."
            )
        if test.design_effect >= 2:
            parts.append(f"As many rows are related, every {test.design_effect:.1f} count as one.")
        if test.design_effect >= _VERY_RELATED:
            advice += (
                " Rows are related by a ticket id or by nearly the same text, so add more varied "
                "ones. If the ids were not found, name their column with --group-column."
            )
        is_too_strict &= not (short or limit.options)
        return WordedVerdict(
            Conclusion.INCONCLUSIVE, " ".join(parts), advice, needed, is_too_strict
        )

    def _advice(self, limit: Limit, test: Tally, growth: float, *, short: bool) -> tuple[int, str]:
        """Returns how many more labels a limit needs, and the sentence that asks for them."""
        search = self.search
        if own := search.own_cases(limit):
            needed = test.fewest - test.cases if short else own
            return (
                needed,
                f"It needs at least {needed:,} more cases in the sample of {limit.options[0]}.",
            )
        have = len(search.fit.under(limit)) + len(search.held.under(limit))
        least = math.ceil(test.fewest * LABELS_PER_HELD_OUT[self._learned]) - have if short else 0
        # A head gains from labels too, so its present errors say little about a far larger sample.
        growth = min(growth, 2) if self._learned or math.isinf(growth) else growth
        needed = max(1, least, math.ceil((growth - 1) * have))
        if not limit.options:
            also = ", which will also teach the head" if self._learned else ""
            return needed, f"Try {needed:,} more labelled cases{also}."
        advice = (
            f"Draw enough further cases at random to get {needed:,} more {limit.cases}, or give "
            "such an option a max_miss and a sample of its own."
        )
        return needed, advice + (f" {_DECLINE}" if limit.key == "max_rare_miss" else "")


def shortfalls(search: Search) -> dict[Limit, Tally]:
    """Returns the limits that have too few held-out cases to pass, by their number and labels."""
    tests = search.expected(-np.inf)
    tests[search.limits[0]] = replace(tests[search.limits[0]], cases=len(search.held))
    return {limit: test for limit, test in tests.items() if test.cases < test.fewest}


def _growth(search: Search, limit: Limit) -> float:
    """Returns how many times as many cases would make a limit likely to pass, at some threshold."""
    thresholds = search.thresholds[:: -math.ceil(len(search.thresholds) / 10)]
    pairs = [(search.on_fit(it).tallies[limit], search.expected(it)[limit]) for it in thresholds]
    for growth in _GROWTHS:
        for known, test in pairs:
            grown = replace(test, cases=int(growth * test.cases))
            if chance_to_pass(known, grown, certain=True) >= LIKELY:
                return growth
    return math.inf


def _fail(cause: str, remedy: str = "") -> WordedVerdict:
    return WordedVerdict(Conclusion.FAIL, f"Nothing is certified: {cause}", remedy)


def _count(limit: Limit, tally: Tally, where: str = "") -> str:
    what = f"{limit.cases} are missed" if limit.options else "answers to automate are wrong"
    return f"{tally.errors:,} of {f'{tally.cases:,} {where}'.strip()} {what}, with {limit}"
