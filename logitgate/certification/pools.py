"""A decision's results on several pools, and certifying them again from their evidence alone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from logitgate.cases.case import Case
from logitgate.cases.sets import decision_cases, teaching_cases
from logitgate.certification.certify import (
    Certification,
    certification_of,
    tested_cases,
    whole_run,
    with_facts,
)
from logitgate.certification.compare import Comparison
from logitgate.errors import InputError
from logitgate.evidence import store
from logitgate.evidence.conclusion import Conclusion
from logitgate.evidence.looks import Looks, held_out_states
from logitgate.evidence.runs import Run
from logitgate.evidence.store import Evidence
from logitgate.learning.heads import committed_head
from logitgate.learning.train import teaching_hash
from logitgate.manifest import Decision, load_decision
from logitgate.manifest.load import load_models


@dataclass(frozen=True, kw_only=True)
class PoolResult:
    """The result of certifying one decision on one instance type."""

    decision: str
    model: str
    instance_type: str
    certification: Certification | None = None
    path: Path | None = None
    comparison: Comparison | None = None
    """The comparison with the first instance type that ran the same model."""
    untested: str | None = None
    """Why the instance type could not be tested, if it could not."""

    @property
    def verdict(self) -> Conclusion:
        return self.certification.verdict if self.certification else Conclusion.INCONCLUSIVE


def recertify_pools(folder: Path, name: str) -> list[PoolResult]:
    """Certifies a decision again on each pool that has evidence, and saves the results."""
    decision = load_decision(folder, name)
    if not (scored := scored_evidence(folder, name, decision)):
        raise InputError(
            f"{name} has no evidence for its present wording and cases",
            "give one target: --model, --gguf, --url or --endpoint",
        )
    pins = {(model.sha256, model.prompt) for model in load_models(folder).values()}
    pinned = [it for it in scored if (it.origin.sha256, it.origin.prompt) in pins]
    return [from_evidence(folder, name, decision, evidence) for evidence in pinned or scored]


def accept_baselines(
    folder: Path, results: Sequence[PoolResult], decisions: Collection[str]
) -> dict[str, Path | None]:
    """Gives a new baseline to each of these decisions that passes on all its tested pools."""
    tested: dict[str, list[Certification]] = {}
    for it in results:
        tested.setdefault(it.decision, []).extend(filter(None, [it.certification]))
    return {
        name: own[0].accept(folder) if {it.verdict for it in own} == {Conclusion.PASS} else None
        for name, own in tested.items()
        if name in decisions
    }


def from_evidence(folder: Path, name: str, decision: Decision, evidence: Evidence) -> PoolResult:
    """Certifies a decision with its present bounds from earlier evidence, and saves the result."""
    certification = recertify(folder, name, decision, evidence)
    return PoolResult(
        decision=name,
        model=evidence.origin.model or "",
        instance_type=evidence.origin.instance_type or "local",
        certification=certification,
        path=certification.save(folder),
    )


def recertify(folder: Path, name: str, decision: Decision, evidence: Evidence) -> Certification:
    """Derives the policy for the decision's present bounds from evidence, with no target.

    The evidence must be one of those that `scored_evidence` returns.
    """
    head = committed_head(folder, name, decision, evidence.origin)
    run = _todays_run(folder, name, decision, evidence)
    assert run
    looks = Looks.at(folder, name, held_out_states(run))
    return certification_of(run, decision, store.terms_of(folder, decision), looks, head)


def scored_evidence(folder: Path, name: str, decision: Decision) -> list[Evidence]:
    """Returns the whole evidence that has every score which certifying the decision would need."""
    terms, found = store.terms_of(folder, decision), store.read_evidence(folder, name)[0]
    return [
        it for it in found if it.is_scored_for(terms) and _todays_run(folder, name, decision, it)
    ]


def _todays_run(folder: Path, name: str, decision: Decision, evidence: Evidence) -> Run | None:
    """Returns evidence as a run of today's format, or None if it lacks scores for that."""
    if not (run := whole_run(evidence.path)) or run.header.facts:
        return run
    cases = decision_cases(folder, name, decision).keyed(None)
    if decision.learn:
        head = committed_head(folder, name, decision, evidence.origin)
        wanted = teaching_hash(teaching_cases(cases), evidence.terms.abstain)
        if not head or head.info.teaching != wanted:
            return None
    tested = tested_cases(cases, learned=decision.learn)
    run = _with_scores_of(run, tested)
    return run and with_facts(run, tested, cases, ())


def _with_scores_of(earlier: Run, cases: Sequence[Case]) -> Run | None:
    """Gives cases their scores from a run that has each state once, if it has them all."""
    scores = {row.hash: row for row in earlier.cases}
    if not all(case.hash in scores for case in cases):
        return None
    return Run(earlier.header, [replace(scores[case.hash], **case.marks) for case in cases])
