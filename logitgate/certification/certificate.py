"""Derives a decision's policy from its scored cases.

It calls no model and reads no file, so the gate can repeat the calculation offline.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from logitgate.certification.statistics.calibration import fit_temperature, is_separable
from logitgate.certification.statistics.threshold import (
    NEVER,
    Split,
    Tally,
    Trial,
    fewest_cases,
    find_threshold,
)
from logitgate.evidence.runs import CertificationTerms, Run, Scored
from logitgate.evidence.verdict import DELTA, Conclusion, percent
from logitgate_adapter.decisions import DecisionPolicy, Reason

_LABELS_PER_HELD_OUT = 1.5


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """The policy that was found for a run, and whether the held-out cases support it."""

    verdict: Conclusion
    sentence: str
    policy: DecisionPolicy
    """The fitted policy. It has a threshold only if the verdict is a pass."""
    step: Trial
    """The trial of the certified threshold, or of the first one tried if none passed."""
    fit: int
    """How many cases were used for fitting, and so not held out."""
    held_out: Sequence[Scored]
    held_part: Split
    """The held-out cases again, as the arrays that `find_threshold` was given."""
    separable: bool
    """Whether no fitting case was wrong, in which case the temperature was fitted on soft targets.
    """
    must_pass_wrong: Sequence[Scored]
    labels_needed: int | None = None
    """At least how many more labelled cases are needed, if the verdict is inconclusive."""

    @property
    def coverage(self) -> float:
        """Returns the share of held-out cases that the policy automates."""
        if self.policy.threshold is None:
            return 0.0
        return self.step.automated.cases / len(self.held_out)

    def falls_short_of(self, min_coverage: float) -> bool:
        """Says whether the certificate passes, but automates too few cases to be of use."""
        return self.verdict is Conclusion.PASS and self.coverage < min_coverage


def is_held_out(case: Scored) -> bool:
    """Says whether a case is among the two thirds that test the policy and do not fit it.

    Only the state decides, so adding rows, reordering them or changing the model moves no case.
    """
    return int(case.hash, 16) % 3 != 0


def automatable_confidence(case: Scored, policy: DecisionPolicy, abstain: Sequence[str]) -> float:
    """Returns the confidence that the server would report, or `NEVER` if it would not automate."""
    judged = case.judged(policy, abstain)
    return judged.confidence if judged and judged.reason is Reason.CERTIFIED else NEVER


def assess(
    run: Run, terms: CertificationTerms, *, stored_temperature: float | None = None
) -> Certificate:
    """Fits a policy on a third of a run's cases, and tests it on the rest.

    It uses `stored_temperature` if this machine's fit differs from that only by rounding.
    """
    option_ids, sample = run.header.option_ids, run.sample
    fit = [case for case in sample if not is_held_out(case)]
    held = [case for case in sample if is_held_out(case)]
    answered = [case for case in fit if case.logits]
    logits = np.array([case.logits for case in answered]).reshape(-1, len(option_ids))
    labels = np.array([option_ids.index(case.label) for case in answered], dtype=np.intp)
    temperature = fit_temperature(logits, labels)
    if stored_temperature and math.isclose(temperature, stored_temperature, rel_tol=2e-4):
        temperature = stored_temperature
    seen = {case.label for case in answered}
    anything = DecisionPolicy(
        hardware=run.header.origin.hardware or "",
        temperature=temperature,
        threshold=0,
        tested=tuple(option for option in option_ids if option in seen),
    )

    def part(cases: Sequence[Scored]) -> Split:
        return Split(
            np.array([automatable_confidence(case, anything, terms.abstain) for case in cases]),
            np.array([not case.right for case in cases], dtype=bool),
            np.array([case.label for case in cases], dtype=str),
        )

    held_part = part(held)
    step = find_threshold(part(fit), held_part, terms.max_error, terms.max_miss)
    wrong = [case for case in run.cases if case.must_pass and not case.right]
    verdict, sentence, needed = _conclude(step, sample, len(held), wrong)
    return Certificate(
        verdict=verdict,
        sentence=sentence,
        policy=replace(anything, threshold=step.threshold if verdict is Conclusion.PASS else None),
        step=step,
        fit=len(fit),
        held_out=held,
        held_part=held_part,
        separable=is_separable(logits, labels),
        must_pass_wrong=wrong,
        labels_needed=needed,
    )


def _conclude(
    step: Trial, sample: Sequence[Scored], held: int, wrong: Sequence[Scored]
) -> tuple[Conclusion, str, int | None]:
    """Returns the verdict, its sentence and, if inconclusive, how many more labels are needed."""
    automated = step.automated
    if wrong:
        case = wrong[0]
        got = f"gets {case.choice}" if case.choice else f"fails with {case.error}"
        more = f", and {len(wrong) - 1} more are wrong" if wrong[1:] else ""
        cause = f"the must-pass case {case.name}, labelled {case.label}, {got}{more}"
        return Conclusion.FAIL, f"Nothing is certified: {cause}.", None
    if step.passes:
        bounds = f"at most {percent(automated.bound)} of those answers are wrong" + "".join(
            f" and at most {percent(miss.bound)} of {option} cases are missed"
            for option, miss in step.misses.items()
        )
        return (
            Conclusion.PASS,
            f"A threshold of {step.threshold:.3f} automates {automated.cases / held:.1%} of cases; "
            f"with {percent(1 - DELTA)} confidence, {bounds}.",
            None,
        )
    option, tally = next(
        (pair for pair in [(None, automated), *step.misses.items()] if pair[1].refuted),
        next(pair for pair in [(None, automated), *step.misses.items()] if not pair[1].passes),
    )
    counted = _count(option, tally)
    if held >= fewest_cases(automated.bound):
        if not automated.cases:
            cause = (
                "in every held-out case, the model abstains, fails, cannot read the state, picks "
                "an untested option or gives too little probability to the option letters"
            )
            return Conclusion.FAIL, f"Nothing is certified: {cause}.", None
        if tally.refuted:
            return (
                Conclusion.FAIL,
                f"Nothing is certified: {counted}, which is clearly too many.",
                None,
            )
    have = sum(option in (None, case.label) for case in sample)
    per_case = have / tally.cases if tally.cases else _LABELS_PER_HELD_OUT
    needed = max(1, math.ceil(tally.cases_needed() * per_case) - have)
    labelled = f"cases labelled {option}" if option else "labelled cases"
    return (
        Conclusion.INCONCLUSIVE,
        f"Too few labels to certify: {counted}. It needs at least {needed:,} more {labelled}.",
        needed,
    )


def _count(option: str | None, tally: Tally) -> str:
    cases = f"{tally.errors:,} of {tally.cases:,} held-out"
    if option:
        return f"{cases} {option} cases are missed, with max_miss {percent(tally.bound)}"
    return f"{cases} answers to automate are wrong, with max_error {percent(tally.bound)}"
