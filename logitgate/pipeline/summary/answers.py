"""The labelled cases whose answer changes, found by comparing the evidence of the two sides."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from logitgate.evidence.runs import Scored, UnreadableRunError, read_run
from logitgate.pipeline.summary.sides import Serving, Transition, Transitions

OUTCOMES = NOW_WRONG, STILL_WRONG, NOW_RIGHT = "now wrong", "still wrong", "now right"
"""What becomes of a case whose answer changes, with the worst first."""


@dataclass(frozen=True, kw_only=True)
class ChangedCase:
    """It has nothing from the file of cases, since a summary goes to a CI log."""

    hash: str
    label: str
    before: str | None
    """The answer, or None if the row failed."""
    after: str | None
    outcome: str


@dataclass(frozen=True, kw_only=True)
class AnswerChanges:
    """What happens to the answers of one decision, on any of its endpoints and hardware."""

    decision: str
    compared: int
    changed: list[ChangedCase]
    unknown_on: list[str]
    """The endpoints whose answers may change, but that have no cases to compare."""


def answer_changes(transitions: Transitions) -> list[AnswerChanges]:
    by_decision: dict[str, dict[Transition, list[str]]] = defaultdict(dict)
    for it, endpoints in transitions.items():
        served = it.before.scorer and it.after.scorer
        certified = it.before.evidence and it.after.evidence
        if served and (certified or it.before.scorer != it.after.scorer):
            by_decision[it.decision][it] = endpoints
    return [_changes(name, moves) for name, moves in sorted(by_decision.items())]


def _changes(name: str, transitions: Transitions) -> AnswerChanges:
    compared, changed = set(), dict[str, tuple[Scored, Scored]]()
    everywhere, known = set[str](), set[str]()
    for it, endpoints in transitions.items():
        pairs = list(_pairs(it.before, it.after))
        everywhere.update(endpoints)
        known.update(endpoints if pairs else ())
        for old, new in pairs:
            compared.add(new.hash)
            if old.choice != new.choice:  # A case counts once, by the worst that happens to it.
                changed[new.hash] = min(changed.get(new.hash, (old, new)), (old, new), key=_rank)
    return AnswerChanges(
        decision=name,
        compared=len(compared),
        changed=[_described(pair) for pair in sorted(changed.values(), key=_rank)],
        unknown_on=sorted(everywhere - known),
    )


def _pairs(before: Serving, after: Serving) -> Iterator[tuple[Scored, Scored]]:
    if before.evidence and after.evidence:
        with suppress(UnreadableRunError):
            old = {case.hash: case for case in read_run(before.folder / before.evidence).sample}
            new = read_run(after.folder / after.evidence).sample
            yield from ((old[case.hash], case) for case in new if case.hash in old)


def _rank(pair: tuple[Scored, Scored]) -> int:
    """Returns the place in `OUTCOMES`. Both answers are judged by the new label."""
    old, new = pair
    return 1 + new.right - (old.choice == new.label)


def _described(pair: tuple[Scored, Scored]) -> ChangedCase:
    old, new = pair
    outcome = OUTCOMES[_rank(pair)]
    return ChangedCase(
        hash=new.hash, label=new.label, before=old.choice, after=new.choice, outcome=outcome
    )
