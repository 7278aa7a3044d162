"""Checks a decision's logged answers against its evidence and against their known outcomes.

Reviewed cases lie below the threshold and complaints are not drawn at random, so only spot checks
give an unbiased error rate for the automated answers (Lakkaraju et al. 2017).
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from logitgate.certification.decision_log import EXPORT, Logged
from logitgate.certification.statistics.drift import Shift, mix_shift, value_shift
from logitgate.certification.statistics.metrics import Rate
from logitgate.certification.statistics.tally import Tally
from logitgate.errors import InputError
from logitgate.evidence.runs import read_run
from logitgate.evidence.store import Evidence, read_evidence
from logitgate.evidence.verdict import Conclusion, percent
from logitgate.manifest import Decision
from logitgate_adapter.decisions import Action


@dataclass(frozen=True)
class Stratum:
    """The answers that had one action, and how often a known outcome overturned them."""

    answers: int
    overturned: Rate


@dataclass(frozen=True, kw_only=True)
class Drift:
    """How the answers that were logged under one policy differ from the cases in its evidence."""

    hardware: str
    policy_version: str
    answers: int
    automated_before: float
    automated_now: float
    shifts: Mapping[str, Shift]


@dataclass(frozen=True, kw_only=True)
class Audit:
    """Whether the certificate still holds on live traffic, and the figures behind that verdict."""

    verdict: Conclusion
    sentence: str
    strata: Mapping[Action, Stratum]
    drift: Sequence[Drift]
    notes: Sequence[str]

    @property
    def overturn_rate(self) -> float | None:
        """Estimates the share of all answers that are overturned, or returns None if it cannot.

        Each action's rate is weighted by its number of answers, not by its number of outcomes.
        """
        used = [item for item in self.strata.values() if item.answers]
        if not all(item.overturned.total for item in used):
            return None
        expected = sum(item.answers * (item.overturned.share or 0) for item in used)
        return expected / sum(item.answers for item in used)


def audit(
    folder: Path, name: str, decision: Decision, log: Iterable[Logged], outcomes: Mapping[str, str]
) -> Audit:
    """Tests the certificate on the logged answers. `outcomes` gives the right label by id."""
    version = decision.named(name).version
    evidence = {
        item.policy.version: item
        for item in read_evidence(folder, name)[0]
        if item.terms.decision_version == version
    }
    logged = _without_retries(log)
    if not logged:
        raise InputError(f"the log holds no answer of {name}", EXPORT)
    own = [
        item
        for item in logged
        if item.decision_version == version and item.policy_version in (None, *evidence)
    ]
    if not own:
        raise InputError(
            f"the log's {len(logged):,} answers are of another wording or policy of {name} than "
            f"{folder} holds",
            "check out the commit that is deployed",
        )
    uses = Counter(item.id for item in logged)
    # A data frame writes the id 12 as 12.0 if its column has an empty cell.
    outcomes = {key if uses[key] else key.removesuffix(".0"): outcomes[key] for key in outcomes}
    known = {key: label for key, label in outcomes.items() if uses[key] == 1}
    groups = {action: [item for item in own if item.action is action] for action in Action}
    automated = groups[Action.AUTOMATE]
    census = all(item.id in known for item in automated)
    drawn = [item for item in automated if census or item.spot_check]
    strata = {
        action: Stratum(len(items), _overturned(drawn if items is automated else items, known))
        for action, items in groups.items()
    }
    by_policy = defaultdict(list)
    for item in own:
        if item.policy_version:
            by_policy[item.policy_version].append(item)
    bound = max((evidence[key].terms.max_error for key in by_policy), default=decision.max_error)
    checked, every = strata[Action.AUTOMATE].overturned, _overturned(automated, known)
    counts = {
        "Answers left out, as they are of another wording or policy": len(logged) - len(own),
        "Outcomes whose id is not in the log": sum(not uses[key] for key in outcomes),
        "Outcomes left out, as several states share their id": sum(uses[k] > 1 for k in outcomes),
        "Spot checks that lack an outcome, which may bias the rate": len(drawn) - checked.total,
        "Outcomes of automated answers left out, as they are not spot checks": (
            every.total - checked.total
        ),
    }
    notes = [f"{what}: {count:,}." for what, count in counts.items() if count]
    if any(option.max_miss for option in decision.options):
        notes.append("This tests max_error. To test max_miss, certify on newly drawn cases.")
    verdict, sentence = _conclude(Tally(checked.count, checked.total, bound), bool(automated))
    drift = [_drift(evidence[key], items) for key, items in by_policy.items()]
    return Audit(verdict=verdict, sentence=sentence, strata=strata, drift=drift, notes=notes)


def _without_retries(log: Iterable[Logged]) -> list[Logged]:
    """Keeps only the last answer to each id and prompt, since the caller acted on that one."""
    ordered = sorted(log, key=lambda item: item.time)
    return list({(item.id, item.prompt_sha256): item for item in ordered}.values())


def _overturned(answers: Sequence[Logged], outcomes: Mapping[str, str]) -> Rate:
    wrong = [item.choice != outcomes[item.id] for item in answers if item.id in outcomes]
    return Rate(sum(wrong), len(wrong))


def _conclude(tally: Tally, any_automated: bool) -> tuple[Conclusion, str]:
    if not any_automated:
        return (
            Conclusion.INCONCLUSIVE,
            "No answer was automated, so there is no certificate to test.",
        )
    counted = (
        f"{tally.errors:,} of {tally.cases:,} checked automated answers were overturned, with "
        f"max_error {percent(tally.bound)}"
    )
    if tally.refuted:
        fix = "Label cases from today's traffic, and certify again."
        return Conclusion.FAIL, f"The certificate no longer holds: {counted}. {fix}"
    if tally.passes:
        limit = f"With 95% confidence, the error is under {tally.upper_limit:.1%}."
        return Conclusion.PASS, f"The certificate holds: {counted}. {limit}"
    more = f"It takes at least {tally.cases_needed() - tally.cases:,} more spot checks."
    return Conclusion.INCONCLUSIVE, f"Too few outcomes to tell: {counted}. {more}"


def _drift(evidence: Evidence, answers: Sequence[Logged]) -> Drift:
    policy = evidence.policy
    judged = [
        case.judged(policy, evidence.terms.abstain) for case in read_run(evidence.path).sample
    ]
    before = [item for item in judged if item]
    actions = [item.reason.action for item in before]
    now = [item.action for item in answers]
    shifts = {}
    if before:
        shifts = {
            "actions": mix_shift(actions, now),
            "choices": mix_shift([it.choice for it in before], [item.choice for item in answers]),
            "confidence": value_shift(
                [it.confidence for it in before], [item.confidence for item in answers]
            ),
        }
    return Drift(
        hardware=policy.hardware,
        policy_version=policy.version,
        answers=len(answers),
        automated_before=actions.count(Action.AUTOMATE) / max(len(actions), 1),
        automated_now=now.count(Action.AUTOMATE) / len(now),
        shifts=shifts,
    )
