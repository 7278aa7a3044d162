"""What a change to the manifest means, worked out from two synthesized apps."""

from collections.abc import Sequence
from dataclasses import dataclass

from logitgate.pipeline.summary.answers import AnswerChanges, answer_changes
from logitgate.pipeline.summary.breaks import Break, breaks
from logitgate.pipeline.summary.costs import CostChange, cost_change
from logitgate.pipeline.summary.edits import Edit, decision_edits, model_edits, setting_edits
from logitgate.pipeline.summary.policies import PolicyChange, policy_changes
from logitgate.pipeline.summary.sides import DiffSide, transitions


@dataclass(frozen=True, kw_only=True)
class Summary:
    breaks: Sequence[Break]
    models: Sequence[Edit]
    decisions: Sequence[Edit]
    settings: Sequence[Edit]
    cost: CostChange
    policies: Sequence[PolicyChange]
    answers: Sequence[AnswerChanges]


def summarize(base: DiffSide, head: DiffSide) -> Summary:
    moves = transitions(base, head)
    return Summary(
        breaks=breaks(base.snapshot, head.snapshot),
        models=model_edits(base.snapshot, head.snapshot),
        decisions=decision_edits(base.snapshot, head.snapshot),
        settings=setting_edits(base.snapshot, head.snapshot),
        cost=cost_change(base.snapshot, head.snapshot),
        policies=policy_changes(moves),
        answers=answer_changes(moves, head.snapshot),
    )
