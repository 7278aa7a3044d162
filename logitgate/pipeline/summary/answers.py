"""The labelled cases whose answer changes, found by comparing the evidence of the two sides."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from logitgate.cases.case import Case
from logitgate.cases.read import read_cases, row_fields
from logitgate.errors import InputError
from logitgate.evidence.runs import Scored, UnreadableRunError, read_run
from logitgate.manifest.decision import DECISIONS_FOLDER
from logitgate.pipeline.summary.sides import Serving, Transition, Transitions
from logitgate.releases.snapshot import ManifestSnapshot
from logitgate_adapter.prompts import state_text

EXCERPT_CHARS = 60
OUTCOMES = NOW_WRONG, STILL_WRONG, NOW_RIGHT = "now wrong", "still wrong", "now right"
"""What becomes of a case whose answer changes, with the worst first."""


@dataclass(frozen=True, kw_only=True)
class ChangedCase:
    hash: str
    id: str | None
    """Its id or else its row's number. Like `excerpt`, it is None unless the file is in git."""
    excerpt: str | None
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


def answer_changes(transitions: Transitions, head: ManifestSnapshot) -> list[AnswerChanges]:
    by_decision: dict[str, dict[Transition, list[str]]] = defaultdict(dict)
    for it, endpoints in transitions.items():
        served = it.before.scorer and it.after.scorer
        certified = it.before.evidence and it.after.evidence
        if served and (certified or it.before.scorer != it.after.scorer):
            by_decision[it.decision][it] = endpoints
    return [_changes(name, moves, head) for name, moves in sorted(by_decision.items())]


def _changes(name: str, transitions: Transitions, head: ManifestSnapshot) -> AnswerChanges:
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
    texts = _local_cases(head, name) if changed else {}
    return AnswerChanges(
        decision=name,
        compared=len(compared),
        changed=[_described(pair, texts) for pair in sorted(changed.values(), key=_rank)],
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


def _described(pair: tuple[Scored, Scored], texts: Mapping[str, Case]) -> ChangedCase:
    old, new = pair
    case = texts.get(new.hash)
    return ChangedCase(
        hash=new.hash,
        id=case.row.id if case else None,
        excerpt=_excerpt(state_text(case.row.state)) if case else None,
        label=new.label,
        before=old.choice,
        after=new.choice,
        outcome=OUTCOMES[_rank(pair)],
    )


def _excerpt(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= EXCERPT_CHARS else f"{text[: EXCERPT_CHARS - 3]}..."


def _local_cases(snapshot: ManifestSnapshot, name: str) -> dict[str, Case]:
    """Returns a decision's cases by hash. It returns none that are private."""
    decision = snapshot.decisions[name].settings
    if decision.cases and not decision.private:
        fields, base = row_fields(decision.named(name)), snapshot.manifests / DECISIONS_FOLDER
        with suppress(InputError):
            found = read_cases(decision.cases, fields, base=base, folded=decision.folded_labels)
            return {case.hash: case for case in found.cases}
    return {}
