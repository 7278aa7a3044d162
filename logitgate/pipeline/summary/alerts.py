"""Puts into words what a reviewer must not miss: what breaks callers, and a gate that is shut."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from logitgate.pipeline.markdown import code
from logitgate.pipeline.summary.breaks import Break
from logitgate.pipeline.summary.phrases import Names
from logitgate.pipeline.summary.sections import Section

_OPTION_CHANGES = {"removed": "is removed", "renamed": "is renamed to", "merged": "is merged into"}
_GATES = {"now": "This change shuts the gate of", "still": "The gate stays shut for"}


def alerts(
    breaks: Sequence[Break], removed_endpoints: Sequence[str], shut_gates: Mapping[str, str]
) -> list[Section]:
    """Returns the sections that have something to say, with every name in them."""
    callers = list(_callers(breaks, removed_endpoints))
    gates = [
        f"{_GATES[since]} {code(name)}, which cannot be deployed until "
        f"{code(f'logitgate gate {name}')} passes."
        for name, since in shut_gates.items()
    ]
    found = [
        Section.of("Breaks callers", callers, "Check the applications that rely on these."),
        Section("Gate", " ".join(gates)),
    ]
    return [it for it in found if it.line]


def _callers(breaks: Sequence[Break], removed_endpoints: Sequence[str]) -> Iterator[str]:
    names = Names()
    if removed_endpoints:
        yield f"{_removed('endpoint', removed_endpoints)}."
    whole = [it for it in breaks if it.option is None]
    if removed := [it.decision for it in whole if it.change == "removed"]:
        yield f"{_removed('decision', removed)}."
    unserved = sorted((it.where, it.decision) for it in whole if it.change == "unserved")
    for where, group in groupby(unserved, lambda it: it[0]):
        verb = "serve" if where[1:] else "serves"
        yield f"{names(where)} no longer {verb} {names([name for _, name in group])}."
    for name, options in groupby((it for it in breaks if it.option), lambda it: it.decision):
        yield f"In {code(name)}, {'; '.join(map(_option, options))}."


def _removed(noun: str, found: Sequence[str]) -> str:
    plural, verb = ("s", "are") if found[1:] else ("", "is")
    return f"The {noun}{plural} {Names()(found)} {verb} removed"


def _option(it: Break) -> str:
    into = f" {code(it.into)}" if it.into else ""
    return f"the option {code(str(it.option))} {_OPTION_CHANGES[it.change]}{into}"
