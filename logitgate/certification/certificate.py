"""Derives a decision's policy from its scored cases.

It calls no model and reads no file, so the gate can repeat the calculation offline.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitgate.cases.split import holds_out
from logitgate.certification.learning.record import taught
from logitgate.certification.statistics.calibration import fit_temperature, is_separable
from logitgate.certification.statistics.threshold import (
    CANDIDATES,
    LEARNED_CANDIDATES,
    NEVER,
    Split,
    Tally,
    Trial,
    fewest_cases,
    find_threshold,
    measure,
)
from logitgate.evidence.looks import delta_of
from logitgate.evidence.runs import CertificationTerms, Run, RunHeader, Scored
from logitgate.evidence.verdict import DELTA, Conclusion, percent
from logitgate_adapter.decisions import DecisionPolicy, Reason
from logitgate_adapter.head import Head

_LABELS_PER_HELD_OUT = {False: 1.5, True: 3}
"""For a prompted and for a learned decision."""
_LOW_MASS = "gives too little probability to the option letters"
_PROMPTED_REMEDY = "Try learn: true, clearer descriptions, another model or a looser bound."
_LEARNED_REMEDY = "Try more labels, merging confused options, another model or a looser bound."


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
    fit_cases: Sequence[Scored] = ()
    """The cases that fitted the policy or taught the head. All advice comes from these alone."""

    @property
    def could_pass(self) -> bool:
        """Whether there were enough cases for a pass. If not, the look is free."""
        return not _too_few(self.step, len(self.held_out))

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
    """Says whether a prompted decision's case is among the two thirds that test the policy."""
    return holds_out(case.hash, learned=False)


def automatable_confidence(case: Scored, policy: DecisionPolicy, abstain: Sequence[str]) -> float:
    """Returns the confidence that the server would report, or `NEVER` if it would not automate."""
    judged = case.judged(policy, abstain)
    return judged.confidence if judged and judged.reason is Reason.CERTIFIED else NEVER


def split_of(cases: Sequence[Scored], policy: DecisionPolicy, abstain: Sequence[str]) -> Split:
    return Split(
        np.array([automatable_confidence(case, policy, abstain) for case in cases]),
        np.array([not case.right for case in cases], dtype=bool),
        np.array([case.label for case in cases], dtype=str),
    )


def fitted_policy(header: RunHeader, fit: Sequence[Scored], head: Head | None) -> DecisionPolicy:
    """Returns the policy that these cases, or the head that they taught, give before any test."""
    return _learned_policy(header, head, fit) if head else _prompted_policy(header, fit, None)[0]


def assess(
    run: Run,
    terms: CertificationTerms,
    *,
    stored_temperature: float | None = None,
    head: Head | None = None,
) -> Certificate:
    """Fits a policy on some of a run's cases, or on those that taught its head, and tests it.

    It uses `stored_temperature` if this machine's fit differs from that only by rounding. For a run
    with a head, but without that `head` at hand, it tests only the policy that the run has.
    """
    header = run.header
    if header.head:
        fit, held, separable = taught(head, header.option_ids) if head else [], run.sample, False
        anything = _learned_policy(header, head, fit)
    else:
        fit = [case for case in run.sample if not is_held_out(case)]
        held = [case for case in run.sample if is_held_out(case)]
        anything, separable = _prompted_policy(header, fit, stored_temperature)

    part = partial(split_of, policy=anything, abstain=terms.abstain)
    held_part, own = part(held), part([case for case in run.cases if case.own_sample])
    drawn = [case for case in fit if not case.example]
    delta = delta_of(header.look.number) if header.look else DELTA
    bounds = terms.max_error, terms.max_miss
    if header.head and not head:
        assert header.policy
        step = measure(held_part, header.policy.threshold or 0, *bounds, own=own, delta=delta)
    else:
        steps = LEARNED_CANDIDATES if head else CANDIDATES
        step = find_threshold(
            part(drawn), held_part, *bounds, own=own, delta=delta, candidates=steps
        )
    wrong = [case for case in run.cases if case.must_pass and not case.right]
    verdict, sentence, needed = _conclude(step, run, [*drawn, *held], len(held), wrong)
    return Certificate(
        verdict=verdict,
        sentence=sentence,
        policy=replace(anything, threshold=step.threshold if verdict is Conclusion.PASS else None),
        step=step,
        fit=len(fit),
        held_out=held,
        held_part=held_part,
        separable=separable,
        must_pass_wrong=wrong,
        labels_needed=needed,
        fit_cases=fit,
    )


def _prompted_policy(
    header: RunHeader, fit: Sequence[Scored], stored_temperature: float | None
) -> tuple[DecisionPolicy, bool]:
    """Returns a policy with a threshold of 0, and whether no fitting case was wrong."""
    option_ids, answered = header.option_ids, [case for case in fit if case.logits]
    logits = np.array([case.logits for case in answered]).reshape(-1, len(option_ids))
    labels = np.array([option_ids.index(case.label) for case in answered], dtype=np.intp)
    temperature = fit_temperature(logits, labels)
    if stored_temperature and math.isclose(temperature, stored_temperature, rel_tol=2e-4):
        temperature = stored_temperature
    return _open_policy(header, temperature, answered), is_separable(logits, labels)


def _learned_policy(header: RunHeader, head: Head | None, fit: Sequence[Scored]) -> DecisionPolicy:
    if not head:
        assert header.policy
        return replace(header.policy, threshold=0)
    policy = _open_policy(header, head.info.temperature, fit)
    return replace(policy, head=head.sha256, min_familiarity=head.info.min_familiarity)


def _open_policy(header: RunHeader, temperature: float, fit: Sequence[Scored]) -> DecisionPolicy:
    seen = {case.label for case in fit}
    return DecisionPolicy(
        hardware=header.origin.hardware or "",
        temperature=temperature,
        threshold=0,
        tested=tuple(option for option in header.option_ids if option in seen),
    )


def _tallies(step: Trial) -> list[tuple[str | None, Tally]]:
    """Returns the tally of max_error, under None, and that of each option's max_miss."""
    return [(None, step.automated), *step.misses.items()]


def _too_few(step: Trial, held: int) -> list[tuple[str | None, Tally]]:
    """Returns the tallies that have too few cases to pass, by their number and labels alone."""
    return [
        (option, tally)
        for option, tally in _tallies(step)
        if (tally.cases if option else held) < fewest_cases(tally.bound, tally.delta)
    ]


def _conclude(
    step: Trial, run: Run, sample: Sequence[Scored], held: int, wrong: Sequence[Scored]
) -> tuple[Conclusion, str, int | None]:
    """Returns the verdict, its sentence and, if inconclusive, how many more labels are needed."""
    automated, look, learned = step.automated, run.header.look, bool(run.header.head)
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
    refuted = [pair for pair in _tallies(step) if pair[1].refuted]
    too_few = _too_few(step, held) if look else []
    option, tally = (refuted or too_few or [it for it in _tallies(step) if not it[1].passes])[0]
    counted, enough = _count(option, tally), held >= fewest_cases(automated.bound)
    if enough and not automated.cases:
        doubt = "finds the state unfamiliar" if learned else _LOW_MASS
        cause = (
            "in every held-out case, the model abstains, fails, cannot read the state, picks an "
            f"untested option or {doubt}"
        )
        return Conclusion.FAIL, f"Nothing is certified: {cause}.", None
    if tally.refuted and (enough or look):  # Format 1 called a small sample inconclusive.
        remedy = _LEARNED_REMEDY if learned else _PROMPTED_REMEDY
        cause = f"{counted}, which is clearly too many"
        return Conclusion.FAIL, f"Nothing is certified: {cause}. {remedy}", None
    if too_few:  # This look is free, so what it advises must not depend on the held-out errors.
        tally, counted = replace(tally, errors=0), _shortfall(option, tally)
    elif look:  # This look is spent, so the next test is stricter.
        tally = replace(tally, delta=delta_of(look.number + 1))
    needed, labelled = _labels_needed(option, tally, run, sample)
    advice = f"It needs at least {needed:,} more {labelled}."
    if learned and not too_few and not option:
        needed = min(needed, len(sample))
        advice = f"Try {needed:,} more {labelled}, which will also teach the head."
    return Conclusion.INCONCLUSIVE, f"Too few labels to certify: {counted}. {advice}", needed


def _labels_needed(
    option: str | None, tally: Tally, run: Run, sample: Sequence[Scored]
) -> tuple[int, str]:
    """Returns how many more cases a tally needs if the model stays as it is, and of which kind."""
    if any(case.own_sample and case.label == option for case in run.cases):
        return max(1, tally.cases_needed() - tally.cases), f"cases in the sample of {option}"
    have = sum(option in (None, case.label) for case in sample)
    per_case = have / tally.cases if tally.cases else _LABELS_PER_HELD_OUT[bool(run.header.head)]
    needed = max(1, math.ceil(tally.cases_needed() * per_case) - have)
    return needed, f"cases labelled {option}" if option else "labelled cases"


def _shortfall(option: str | None, tally: Tally) -> str:
    key, what = ("max_miss", f"{option} cases") if option else ("max_error", "answers to automate")
    fewest = fewest_cases(tally.bound, tally.delta)
    return f"{key} {percent(tally.bound)} takes {fewest:,} held-out {what}, not {tally.cases:,}"


def _count(option: str | None, tally: Tally) -> str:
    cases = f"{tally.errors:,} of {tally.cases:,} held-out"
    if option:
        return f"{cases} {option} cases are missed, with max_miss {percent(tally.bound)}"
    return f"{cases} answers to automate are wrong, with max_error {percent(tally.bound)}"
