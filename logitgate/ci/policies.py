"""What the evidence of the two sides shows: the policies that change, and the answers that do."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from logitgate.cases.case import Case
from logitgate.cases.read import read_cases, row_fields
from logitgate.ci.sides import Serving, Transition, Transitions
from logitgate.errors import InputError
from logitgate.evidence.run_file import UnreadableRunError, read_header, read_run
from logitgate.evidence.runs import Scored
from logitgate.evidence.store import Evidence, predicted_shares
from logitgate.manifest.decision import DECISIONS_FOLDER
from logitgate.releases.snapshot import ManifestSnapshot
from logitgate_adapter.contract.decisions import Action

EXCERPT_CHARS = 60
OUTCOMES = NOW_WRONG, STILL_WRONG, NOW_RIGHT = "now wrong", "still wrong", "now right"
"""What becomes of a case whose answer changes, with the worst first."""


class Status(StrEnum):
    """Whether a decision is automated, or else why not."""

    CERTIFIED = "certified"
    NOT_CERTIFIED = "not_certified"
    ADVISORY = "advisory"
    STALE = "stale"
    """It had evidence, which this change makes stale."""
    NO_EVIDENCE = "no_evidence"
    DAMAGED = "damaged"
    UNSERVED = "unserved"


@dataclass(frozen=True, kw_only=True)
class PolicyState:
    """What may be automated of one decision on one kind of hardware."""

    status: Status
    policy_version: str | None = None
    threshold: float | None = None
    automated: float | None = 0.0
    """The share that is automated, or None if the evidence's cases cannot be read."""


@dataclass(frozen=True, kw_only=True)
class PolicyChange:
    decision: str
    endpoints: list[str]
    hardware: str | None
    before: PolicyState
    after: PolicyState


def policy_changes(transitions: Transitions) -> list[PolicyChange]:
    standing = cache(_standing)
    return [
        PolicyChange(
            decision=it.decision,
            endpoints=endpoints,
            hardware=it.hardware,
            before=standing(it.before),
            after=PolicyState(status=Status.STALE) if _goes_stale(it) else standing(it.after),
        )
        for it, endpoints in transitions.items()
    ]


def _goes_stale(transition: Transition) -> bool:
    old, new = transition.before, transition.after
    lost = bool(old.evidence) and _lack(new) is Status.NO_EVIDENCE
    return lost and (old.scorer, old.terms) != (new.scorer, new.terms)


def _lack(serving: Serving) -> Status | None:
    if not serving.scorer:
        return Status.UNSERVED
    if serving.advisory:
        return Status.ADVISORY
    return None if serving.evidence else Status.NO_EVIDENCE


def _standing(serving: Serving) -> PolicyState:
    if lack := _lack(serving):
        return PolicyState(status=lack)
    path = serving.folder / str(serving.evidence)
    with suppress(UnreadableRunError):
        header = read_header(path)
        if (terms := header.terms) and (policy := header.policy):
            evidence = Evidence(
                path=path, origin=header.origin, terms=terms, policy=policy, header=header
            )
            return PolicyState(
                status=Status.NOT_CERTIFIED if policy.threshold is None else Status.CERTIFIED,
                policy_version=policy.version,
                threshold=policy.threshold,
                automated=predicted_shares(evidence)[Action.AUTOMATE],
            )
    return PolicyState(status=Status.DAMAGED, automated=None)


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
        excerpt=_excerpt(case.text) if case else None,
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
