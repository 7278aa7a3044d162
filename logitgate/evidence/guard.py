"""Sums evidence up for the traffic guard, which compares live answers with it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from logitgate.evidence.private import coarse
from logitgate.evidence.run_file import UnreadableRunError, read_run
from logitgate.evidence.runs import Run
from logitgate.evidence.store import Evidence
from logitgate_adapter.contract.decisions import AUTOMATABLE, Reason
from logitgate_adapter.contract.guard import GuardReference

_STEPS, _MOST_HELD_BACK = 20, 0.6
"""The thresholds go up in so many steps, until they hold back this share of the cases' answers."""
_AIM = 0.8
"""The guard aims at this share of max_error, as its estimate misses a new topic's surest errors."""
_BOLDNESS = 0.9
"""If a threshold admits a share of the expected errors, it admits this power of it of a new topic.

A topic that is near a known one gets somewhat surer answers than the cases' errors do.
"""


class _Answer(NamedTuple):
    confidence: float
    """It is 0 if no threshold would automate the answer."""
    wrong: bool
    frequent: bool


_known: dict[tuple[str, str], GuardReference | None] = {}
"""Synthesis assembles a release many times, and each would read all of its evidence."""


def guard_of(evidence: Evidence) -> GuardReference | None:
    """Damaged evidence has none, and is for the gate to refuse."""
    if (key := (str(evidence.path), evidence.header.model_dump_json())) not in _known:
        with suppress(UnreadableRunError):
            _known[key] = guard_reference(read_run(evidence.path))
    return _known.get(key)


def guard_reference(run: Run) -> GuardReference | None:
    """Returns None if the evidence automates nothing."""
    policy, terms = run.header.policy, run.header.terms
    assert policy and terms
    if (least := policy.threshold) is None:
        return None
    answers = [
        _Answer(it.confidence * (it.reason in AUTOMATABLE), not case.right, case.frequent)
        for case in {case.hash: case for case in run.sample}.values()
        if (it := case.judged(policy, terms.abstain)) and it.reason is not Reason.ABSTAIN_OPTION
    ]

    def admitted_by(threshold: float, answers: Sequence[_Answer]) -> list[_Answer]:
        return sorted(it for it in answers if it.confidence and it.confidence >= threshold)

    # The server counts a template once or many times, by what fills it in. Of the two readings,
    # the less sure one cannot tighten the guard on traffic that has not changed.
    readings = filter(None, (answers, [it for it in answers if not it.frequent]))
    shares = {len(admitted_by(least, it)) / len(it): it for it in readings}
    answers = shares[min(filter(None, shares))] if any(shares) else []
    if not (automated := admitted_by(least, answers)):
        return None
    # A rounded confidence reaches a rounded threshold just if the exact one does.
    stride = _MOST_HELD_BACK * len(automated) / _STEPS
    steps = {coarse(automated[int(at * stride)].confidence) for at in range(_STEPS + 1)}
    thresholds = (least, *sorted(it for it in steps if it > automated[0].confidence))
    familiar, *admitted = (admitted_by(it, answers) for it in (0, *thresholds))
    wrong = tuple(sum(it.wrong for it in each) for each in admitted)
    return GuardReference(
        hardware=policy.hardware,
        max_error=round(max(_AIM * terms.max_error, wrong[0] / len(automated)), 6),
        cases=len(answers),
        familiar=len(familiar),
        thresholds=thresholds,
        admitted=tuple(map(len, admitted)),
        wrong=wrong,
        new_share=tuple(round((_doubt(it) / _doubt(familiar)) ** _BOLDNESS, 4) for it in admitted),
    )


def _doubt(answers: Sequence[_Answer]) -> float:
    """It sums rounded confidences, so that every machine gives a release the same id."""
    return math.fsum(1 - coarse(it.confidence) for it in answers)
