"""What a change to the manifest means, and what it breaks and costs, from two synthesized apps."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from logitgate.aws.instances import Range, monthly_fleet, total_range
from logitgate.ci.edits import Edit, decision_edits, model_edits, setting_edits
from logitgate.ci.policies import AnswerChanges, PolicyChange, answer_changes, policy_changes
from logitgate.ci.sides import DiffSide, transitions
from logitgate.files.columns import fold_label
from logitgate.manifest import Decision, Endpoint
from logitgate.manifest.decision import ANY_LABEL
from logitgate.releases.snapshot import ManifestSnapshot

_Fleets = Counter[tuple[tuple[str, ...], float, int]]
"""How many fleets have each list of instance types, least count and greatest count."""


@dataclass(frozen=True, kw_only=True)
class Break:
    """A decision or an option that a caller may expect, and no longer gets."""

    decision: str
    change: Literal["removed", "unserved", "renamed", "merged", "fields"]
    option: str | None = None
    """It is None if the change is to the whole decision."""
    into: str | None = None
    """The option that takes the place of one that is renamed or merged."""
    where: list[str]
    """The endpoints whose callers notice."""


def breaks(base: ManifestSnapshot, head: ManifestSnapshot) -> list[Break]:
    """Returns what breaks, of the decisions that an endpoint served."""
    found, now = [], _servers(head)
    for name, where in sorted(_servers(base).items()):
        if name not in head.decisions:
            found.append(Break(decision=name, change="removed", where=where))
            continue
        if left := [it for it in where if it not in now[name]]:
            found.append(Break(decision=name, change="unserved", where=left))
        old, new = base.decisions[name].settings, head.decisions[name].settings
        if set(old.fields) != set(new.fields):
            found.append(Break(decision=name, change="fields", where=where))
        found += _option_breaks(name, old, new, where)
    return found


def _servers(snapshot: ManifestSnapshot) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name, environment in snapshot.environments.items():
        for key, endpoint in environment.endpoints.items():
            for decision in endpoint.decisions:
                found[decision].append(f"{name}/{key}")
    return found


def _option_breaks(name: str, old: Decision, new: Decision, where: list[str]) -> Iterator[Break]:
    """An option's successor takes its id as a label, or else is new and has its description."""
    had, has = {it.id for it in old.options}, {it.id for it in new.options}
    added = {it.description: it.id for it in new.options if it.id not in had}
    labels = new.folded_labels
    successors = {
        it.id: labels.get(fold_label(it.id)) or added.get(it.description) or labels.get(ANY_LABEL)
        for it in old.options
        if it.id not in has
    }
    for option, into in successors.items():
        shared = into in had or list(successors.values()).count(into) > 1
        yield Break(
            decision=name,
            change="removed" if not into else "merged" if shared else "renamed",
            option=option,
            into=into,
            where=where,
        )


@dataclass(frozen=True, kw_only=True)
class Cost:
    """US dollars a month at the least and the greatest size, or None for a price not on record."""

    before: Range | None
    after: Range | None
    change: Range | None


@dataclass(frozen=True, kw_only=True)
class CostChange:
    endpoints: Cost
    shadows: Cost
    monitoring: Cost


def cost_change(base: ManifestSnapshot, head: ManifestSnapshot) -> CostChange:
    old, new = _endpoints(base), _endpoints(head)
    before, after = (
        round(sum(it.monitoring for it in side.environments.values()), 2) for side in (base, head)
    )
    change = round(after - before, 2)
    return CostChange(
        endpoints=_cost(_fleets(old), _fleets(new)),
        shadows=_cost(*(_fleets(it.shadow_fleet for it in side) for side in (old, new))),
        monitoring=Cost(before=(before, before), after=(after, after), change=(change, change)),
    )


def _endpoints(snapshot: ManifestSnapshot) -> list[Endpoint]:
    places = snapshot.environments.values()
    return [entry for place in places for entry in place.settings.endpoints.values()]


def _fleets(endpoints: Iterable[Endpoint | None]) -> _Fleets:
    return Counter(
        (it.instances, it.scaling.mean_minimum, it.scaling.most) for it in endpoints if it
    )


def _cost(old: _Fleets, new: _Fleets) -> Cost:
    """The change needs no price for a fleet that stays as it is."""
    added, removed, change = _total(new - old), _total(old - new), None
    if added and removed:
        change = round(added[0] - removed[0], 2), round(added[1] - removed[1], 2)
    return Cost(before=_total(old), after=_total(new), change=change)


def _total(fleets: _Fleets) -> Range | None:
    return total_range(monthly_fleet(*fleet) for fleet in fleets.elements())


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
