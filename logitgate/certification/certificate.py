"""Derives a decision's policy from its scored cases.

It calls no model and reads no file, so the gate can repeat the calculation offline.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from logitgate.cases.case import SKIPPED, holds_out
from logitgate.certification.verdict import VerdictWriter, WordedVerdict, shortfalls
from logitgate.evidence.bounds import late_change, promised
from logitgate.evidence.conclusion import DELTA, Conclusion
from logitgate.evidence.heads import taught
from logitgate.evidence.looks import delta_of
from logitgate.evidence.private import coarse
from logitgate.evidence.runs import CertificationTerms, Run, RunHeader, Scored
from logitgate.statistics.metrics import fit_temperature, is_separable
from logitgate.statistics.threshold import (
    CANDIDATES,
    LEARNED_CANDIDATES,
    NEVER,
    WORTH_A_LOOK,
    Search,
    Split,
    Trial,
)
from logitgate_adapter.contract.decisions import DecisionPolicy, Reason
from logitgate_adapter.engine.head import Head


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """The policy that was found for a run, and whether the held-out cases support it."""

    worded: WordedVerdict
    served_worst: str
    """A sentence about the option that is served worst."""
    policy: DecisionPolicy
    """The fitted policy. It has a threshold only if the verdict is a pass."""
    opened: bool
    """Whether the held-out cases were tested, which spends a look. If not, nothing shows them."""
    step: Trial
    """The trial of the certified threshold, or of the first one tried if none passed."""
    shown: Sequence[Scored]
    """The cases that `step` counts: the held-out ones if they were opened, or else the others."""
    shown_part: Split
    """Those cases again, as the arrays that were searched."""
    search: Search
    held_out: int
    separable: bool
    """Whether no fitting case was wrong, in which case the temperature was fitted on soft targets.
    """
    must_pass_wrong: Sequence[Scored]
    fit_cases: Sequence[Scored] = ()
    """The cases that fitted the policy or taught the head. All advice comes from these alone."""

    @property
    def verdict(self) -> Conclusion:
        return self.worded.verdict

    @property
    def labels_needed(self) -> int | None:
        """About how many more labelled cases are needed, if the verdict is inconclusive."""
        return self.worded.labels_needed

    @property
    def sentence(self) -> str:
        return " ".join(filter(None, [self.worded.finding, self.worded.remedy, self.served_worst]))

    @property
    def coverage(self) -> float:
        """Returns the share of held-out cases that the policy automates."""
        return 0.0 if self.policy.threshold is None else self.step.automated.cases / self.held_out

    def falls_short_of(self, min_coverage: float) -> bool:
        """Says whether the certificate passes, but automates too few cases to be of use."""
        return self.verdict is Conclusion.PASS and self.coverage < min_coverage


def automatable_confidence(case: Scored, policy: DecisionPolicy, abstain: Sequence[str]) -> float:
    """Returns the confidence that the server would report, or `NEVER` if it would not automate."""
    judged = case.judged(policy, abstain)
    return judged.confidence if judged and judged.reason is Reason.CERTIFIED else NEVER


def split_of(cases: Sequence[Scored], policy: DecisionPolicy, abstain: Sequence[str]) -> Split:
    return Split(
        np.array([automatable_confidence(case, policy, abstain) for case in cases]),
        np.array([not case.right for case in cases], dtype=bool),
        np.array([case.label for case in cases], dtype=str),
        np.array([case.group_id for case in cases], dtype=str),
        np.array([case.frequent for case in cases], dtype=bool),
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
    opened: bool | None = None,
) -> Certificate:
    """Fits a policy on some of a run's cases, or on those that taught its head, and tests it.

    It uses `stored_temperature` if this machine's fit differs from that only by rounding. For a run
    with a head, but without that `head` at hand, it tests only the policy that the run has. Unless
    `opened` says so, it tests the held-out cases only if the others show that they may well pass.
    """
    header, facts, abstain = run.header, run.header.facts, terms.abstain
    # Evidence and a fresh run must give the same row of each group first.
    sample = sorted(run.sample, key=lambda case: (case.hash, case.label))
    if header.head:
        fit, held, separable = taught(head.file, header.option_ids) if head else [], sample, False
        anything = _learned_policy(header, head, fit)
    else:
        fit, held = (
            [case for case in sample if holds_out(case.group_id, learned=False) == side]
            for side in (False, True)
        )
        anything, separable = _prompted_policy(header, fit, stored_temperature)
    drawn = [case for case in fit if not case.example]
    steady = [case for case in held if not case.burst]

    def part(cases: Sequence[Scored]) -> Split:
        split = split_of(cases, anything, abstain)
        if not header.hash_key:
            return split
        rounded = [it if it == NEVER else coarse(it) for it in split.confidence.tolist()]
        return replace(split, confidence=np.array(rounded))

    search = Search(
        part(drawn),
        part(held),
        promised(header, terms),
        own=part([case for case in run.cases if case.own_sample]),
        steady=part(steady) if len(steady) < len(held) else None,
        delta=delta_of(header.look.number) if header.look else DELTA,
        candidates=LEARNED_CANDIDATES if head else CANDIDATES,
        earlier_rules=not facts,
    )
    wrong = [case for case in run.cases if case.must_pass and not case.right]
    if not facts:
        opened = True
    elif opened is None:
        hopeless = wrong or facts.unsampled or shortfalls(search)
        opened = not hopeless and search.chance() >= WORTH_A_LOOK
    if header.head and not head:
        assert header.policy
        step = search.trial(header.policy.threshold or 0)
    else:
        step = search.best() if opened else search.on_fit(search.order[0])
    policy = replace(anything, threshold=step.threshold)
    change = late_change([*drawn, *held] if opened else drawn, policy, abstain, search.limits)
    writer = VerdictWriter(header=header, search=search, step=step, opened=opened)
    worded = writer.verdict(wrong, change)
    return Certificate(
        worded=worded,
        served_worst=writer.served_worst(),
        policy=policy if worded.verdict is Conclusion.PASS else replace(policy, threshold=None),
        opened=opened,
        step=step,
        shown=held if opened else drawn,
        shown_part=search.held if opened else search.fit,
        held_out=len(held),
        separable=separable,
        must_pass_wrong=wrong,
        search=search,
        fit_cases=fit,
    )


def _prompted_policy(
    header: RunHeader, fit: Sequence[Scored], stored_temperature: float | None
) -> tuple[DecisionPolicy, bool]:
    """Returns a policy with a threshold of 0, and whether no fitting case was wrong."""
    option_ids = header.option_ids
    answered = [case for case in fit if case.answered and case.label != SKIPPED]
    if header.policy and any(case.chosen for case in answered):  # No logits are left to fit.
        return _open_policy(header, header.policy.temperature, answered), False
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
        profile=header.facts.profile if header.facts else None,
    )
