"""Tries one model on a decision's cases. Of the held-out ones, it knows only the number."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import compress
from operator import add
from pathlib import Path

import numpy as np

from logitgate.cases.case import Case, CaseSet, holds_out
from logitgate.cases.sets import teaching_cases
from logitgate.certification.advice import letter_warnings
from logitgate.certification.certificate import fitted_policy, split_of
from logitgate.errors import InputError, LogitgateError
from logitgate.evidence.bounds import design_effect, limits_of
from logitgate.evidence.heads import taught
from logitgate.evidence.looks import Looks, delta_of
from logitgate.evidence.runs import Run, RunHeader, Scored, ScorerIdentity
from logitgate.evidence.store import terms_of
from logitgate.learning.dataset import group_numbers
from logitgate.learning.heads import current_head, score_with_head
from logitgate.manifest import Decision
from logitgate.scoring.features import FeatureReader
from logitgate.scoring.score import (
    Connection,
    collect,
    earlier_scores,
    identify,
    keep_scores,
    row_key,
    score,
    score_of,
)
from logitgate.statistics.forecast import NOTHING, Forecast, HoldoutPlan, forecast
from logitgate.statistics.metrics import Rate, latency_ms
from logitgate.statistics.regression import FOLDS
from logitgate.statistics.threshold import CANDIDATES, LEARNED_CANDIDATES, NEVER, Split
from logitgate_adapter.contract.errors import Code

TIMED_CASES = 50


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that choosing may know of a decision."""

    folder: Path
    name: str
    decision: Decision
    fit: Sequence[Case]
    """The cases that fit the policy or teach the head, with any examples."""
    timed: Sequence[Case]
    """Those of them that every model is timed on."""
    must_pass: Sequence[Case]
    """The must-pass cases, without any whose state is also held out."""
    holdout: HoldoutPlan
    look: int
    """The number that a new look would have."""

    @property
    def drawn(self) -> list[Case]:
        return [case for case in self.fit if case.drawn]


def plan_for(folder: Path, name: str, decision: Decision, cases: CaseSet) -> Plan:
    learned, terms = decision.learn, terms_of(folder, decision, cases.checksums)
    held = [case for case in cases.drawn if holds_out(case.group_id, learned=learned)]
    own = [case for case in cases.cases if case.own_sample]
    fit = teaching_cases(cases, learned=learned)
    if not (drawn := list({case.hash: case for case in fit if case.drawn}.values())):
        raise InputError(f"every case of {name} is held out", "add more labelled cases")
    look = Looks.before(folder, name, held).look("", terms).number
    aside = {case.hash for case in (*held, *own)}
    labels = cases.labels
    return Plan(
        folder=folder,
        name=name,
        decision=decision,
        fit=fit,
        # With the same cases each time, a server would answer a second run from its cache.
        timed=random.sample(drawn, min(len(drawn), TIMED_CASES)),
        must_pass=[case for case in cases.cases if case.must_pass and case.hash not in aside],
        holdout=HoldoutPlan(
            held_out=len(held),
            own_samples=Counter(case.label for case in own),
            design_effect=design_effect(case.group_id for case in cases.drawn),
            limits=limits_of(terms, [it.id for it in decision.options], labels),
            min_coverage=decision.min_coverage,
            delta=delta_of(look),
            candidates=LEARNED_CANDIDATES if learned else CANDIDATES,
        ),
        look=look,
    )


@dataclass(frozen=True, kw_only=True)
class ModelEvaluation:
    """What was measured and forecast of one model."""

    origin: ScorerIdentity
    accuracy: Rate
    forecast: Forecast
    obstacle: str | None
    """Why nothing can be certified, whatever the held-out cases would show."""
    failed: int
    """How many cases the model refused or failed on. They count as wrong."""
    warnings: Sequence[str]
    latency_ms: Mapping[str, float]
    per_second: float
    cost_per_thousand: float | None


@dataclass(frozen=True)
class _Scores:
    timed: Run
    known: Split
    """The drawn cases, each judged by a policy or a head that was fitted without it."""
    failed: int
    must_pass: Sequence[Scored]
    warnings: Sequence[str] = ()


def try_model(connection: Connection, plan: Plan) -> ModelEvaluation:
    """Raises `LogitgateError` if the target cannot serve the decision. Writes only to the cache."""
    # With fewer requests in flight than instances, the others are idle and would not be needed.
    busy = replace(
        connection.instances, count=min(connection.instances.count, connection.concurrency)
    )
    read = _learned if plan.decision.learn else _prompted
    scores = read(replace(connection, instances=busy), plan)
    header, obstacle = scores.timed.header, None
    if not (header.origin.fingerprint and header.origin.hardware):
        obstacle = "it reports no fingerprint and hardware, to which evidence is bound"
    elif wrong := [case for case in scores.must_pass if not case.right]:
        obstacle = f"it gets {wrong[0].name} wrong, which is labelled {wrong[0].label}"
    return ModelEvaluation(
        origin=header.origin,
        accuracy=Rate(int((~scores.known.wrong).sum()), len(scores.known)),
        forecast=NOTHING if obstacle else forecast(scores.known, plan.holdout),
        obstacle=obstacle,
        failed=scores.failed,
        warnings=scores.warnings,
        latency_ms=latency_ms(scores.timed.cases),
        per_second=header.pace.per_second if header.pace else 0,
        cost_per_thousand=scores.timed.cost_per_thousand,
    )


def _prompted(connection: Connection, plan: Plan) -> _Scores:
    def run_as(step: str) -> RunHeader:
        """A title of its own keeps the step apart from the unfinished runs of eval and certify."""
        return header.model_copy(update={"title": f"{plan.name}/{step}"})

    try:
        header = identify(connection, plan.name)
    except LogitgateError as error:
        if error.code != Code.NOT_LEARNED:
            raise
        cause = "it is an embedding model, which answers only learned decisions"
        raise InputError(cause, f"add learn: true to {plan.name} to try it") from None
    ask = partial(score, connection)
    timed = _answered(ask(run_as("timing"), plan.timed, resume=False).run)
    pairs = zip(plan.timed, timed.cases, strict=True)
    known = {row_key(case.row): score_of(scored) for case, scored in pairs if scored.logits}
    cases = [*plan.fit, *plan.must_pass]
    rest = [case for case in cases if row_key(case.row) not in known]
    known |= earlier_scores(connection.transport, header.origin, rest)
    scoring = ask(run_as("choosing"), cases, known=known)
    if scoring.unsettled:  # A second failure is final.
        scoring = ask(run_as("choosing"), cases, known=known)
    run = scoring.run
    if run.header.origin == timed.header.origin == header.origin:
        keep_scores(cases, run)
    fit, abstain = run.sample, plan.decision.named(plan.name).abstain
    folds, dealt = [], group_numbers(plan.fit) % FOLDS
    for fold in range(FOLDS):
        policy = fitted_policy(run.header, list(compress(fit, dealt != fold)), None)
        folds.append(split_of(list(compress(fit, dealt == fold)), policy, abstain))
    failed = sum(not case.answered for case in fit)
    return _Scores(
        timed, reduce(add, folds), failed, run.cases[len(fit) :], [*letter_warnings(run)]
    )


def _learned(connection: Connection, plan: Plan) -> _Scores:
    clock = FeatureReader(connection, fresh=True, one_by_one=True)
    clock.read(plan.timed)
    answers = [clock.asked[clock.key(case.row)] for case in plan.timed]
    header = RunHeader(title=plan.name, origin=clock.origin)
    timed = collect(connection, header, plan.timed, answers, answers)
    reader, named = FeatureReader(connection), plan.decision.named(plan.name)
    head = current_head(reader, plan.folder, plan.name, plan.decision, plan.fit).head
    run = score_with_head(reader, head, named, plan.must_pass)
    fit = taught(head.file, run.header.option_ids)
    drawn = [case for case in fit if not case.example]
    known = split_of(drawn, fitted_policy(run.header, fit, head), named.abstain)
    failed = len(plan.drawn) - len(drawn)
    unread = Split(np.full(failed, NEVER), np.ones(failed, bool), np.full(failed, ""))
    return _Scores(_answered(timed), unread + known, failed, run.cases)


def _answered(timed: Run) -> Run:
    if not latency_ms(timed.cases):
        raise LogitgateError(
            f"it answers none of {len(timed.cases):,} cases ({timed.cases[0].error})",
            "send it one with logitgate decide to see why",
        )
    return timed
