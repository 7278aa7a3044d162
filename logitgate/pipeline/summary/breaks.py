"""The changes to decisions that break an application which calls them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from logitgate.files.columns import fold_label
from logitgate.manifest import Decision
from logitgate.manifest.decision import ANY_LABEL
from logitgate.releases.snapshot import ManifestSnapshot


@dataclass(frozen=True, kw_only=True)
class Break:
    """A decision or an option that a caller may expect, and no longer gets."""

    decision: str
    change: Literal["removed", "unserved", "renamed", "merged"]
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
