"""Puts a summary into words, with one section for each question that a reviewer has."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import TypeVar

from logitgate.ci.edits import DECISION, ENDPOINTS, FILE, HEAD, IMAGE, Edit
from logitgate.ci.markdown import Names, changed, code, counted, dollars, spread
from logitgate.ci.policies import OUTCOMES, AnswerChanges, ChangedCase, PolicyChange, Status
from logitgate.ci.stacks import ChangedFleets
from logitgate.ci.summary import Break, CostChange, Summary
from logitgate.terminal import shortened

_UNTIL = "so nothing is automated until it is certified"
_CAUSES = {
    Status.CERTIFIED: "",
    Status.NOT_CERTIFIED: "The evidence certifies no threshold.",
    Status.ADVISORY: "It is advisory, so it is never automated.",
    Status.STALE: f"The evidence is now stale, {_UNTIL} again.",
    Status.NO_EVIDENCE: f"No evidence applies there, {_UNTIL}.",
    Status.DAMAGED: "The evidence is damaged.",
    Status.UNSERVED: "It is no longer served there.",
}
_MOVES = "If that is another place, every fleet is created there, and the old ones keep running."
_Key = TypeVar("_Key")

_OPTION_CHANGES = {"removed": "is removed", "renamed": "is renamed to", "merged": "is merged into"}
_GATES = {"now": "This change shuts the gate of", "still": "The gate stays shut for"}


@dataclass(frozen=True)
class Section:
    """A line that is always shown, and details of which only the first few may be."""

    title: str
    line: str = ""
    """It is empty if nothing changes."""
    details: Sequence[str] = ()

    @classmethod
    def of(cls, title: str, details: Sequence[str], overview: str) -> "Section":
        """A single detail needs no overview."""
        return cls(title, overview, details) if details[1:] else cls(title, "".join(details))


def sections(summary: Summary, fleets: ChangedFleets, names: Names) -> list[Section]:
    return [
        _edits("Models", summary.models, lambda it: _endpoint_edit(it, names), names),
        _edits("Decisions", summary.decisions, lambda it: _decision_edit(it, names), names),
        _edits("Settings", summary.settings, lambda it: _endpoint_edit(it, names), names),
        _policies(summary.policies, names),
        fleet_section(fleets, names),
        _cost(summary.cost),
        _automated(summary.policies, names),
        _answers(summary.answers, names),
    ]


def fleet_section(fleets: ChangedFleets, names: Names) -> Section:
    kinds = {
        "changed in a way that scaling to zero does not allow in place, so the deploy fails "
        "unless it gets a new name": fleets.refused,
        "replaced": fleets.replaced,
        "created": fleets.created,
        "removed": fleets.removed,
        "no longer in the app, but billed until destroyed": fleets.abandoned,
    }
    sentences = [
        f"{len(found):,} {'are' if found[1:] else 'is'} {verb}: {names(found)}."
        for verb, found in kinds.items()
        if found
    ]
    return Section("Fleets", " ".join(sentences))


def _edits(title: str, edits: Sequence[Edit], show: Callable[[Edit], str], names: Names) -> Section:
    places = {place for it in edits for place in it.where}
    overview = f"{counted(len(edits), 'change')} to {names(places)}."
    return Section.of(title, [show(it) for it in edits], overview)


def _endpoint_edit(edit: Edit, names: Names) -> str:
    if edit.key == IMAGE:
        return f"Another version of logitgate builds a new image for {names(edit.where)}."
    key = "" if edit.key == "model" else f"{code(edit.key)}: "
    moves = f" {_MOVES}" if edit.key in ("account", "region") else ""
    return f"{key}{changed(edit.before, edit.after)} on {names(edit.where)}.{moves}"


def _decision_edit(edit: Edit, names: Names) -> str:
    key = code(shortened(edit.key, 80))
    if edit.key == DECISION:
        what = "added" if edit.after else "removed"
    elif edit.key == FILE:
        what = f"other rows in {code(shortened(edit.after, 80))}"
    elif edit.key == HEAD:
        what = "a new head"
    elif edit.key == ENDPOINTS:
        moves = {"now served on": edit.after, "no longer served on": edit.before}
        what = "; ".join(f"{verb} {names(places)}" for verb, places in moves.items() if places)
    elif edit.before is None and edit.after is None:
        what = f"other {key} cases"
    else:
        what = f"{changed(edit.before, edit.after)} in {key}"
    return f"{names(edit.where)}: {what}."


def _policies(changes: Sequence[PolicyChange], names: Names) -> Section:
    changes = [it for it in changes if it.before.policy_version != it.after.policy_version]
    details = []
    for name, found in _by(changes, lambda it: it.decision).items():
        before = spread((it.before.threshold for it in found), ".3f", "none")
        after = spread((it.after.threshold for it in found), ".3f", "none")
        what = f"threshold {before} → {after}"
        if before == after:
            what = f"a new policy with the same threshold, {after},"
        details.append(f"{code(name)}: {what} on {_where(found, names)}.")
    overview = f"They change for {counted(len(details), 'decision')} on {_where(changes, names)}."
    return Section.of("Policies", details, overview)


def _cost(cost: CostChange) -> Section:
    parts = {"Endpoints": cost.endpoints, "Shadows": cost.shadows, "Monitoring": cost.monitoring}
    sentences = []
    for name, it in parts.items():
        if not it.change:
            sentences.append(f"{name}: unknown, as an instance type has no price on record.")
        elif any(it.change):
            total = f", for a total of {dollars(it.after)}" if it.after else ""
            sentences.append(f"{name}: {dollars(it.change, signed=True)}{total}.")
    return Section("Monthly cost", " ".join(sentences))


def _automated(changes: Sequence[PolicyChange], names: Names) -> Section:
    groups = _by(changes, lambda it: (it.decision, it.after.status))
    lines_of, details = Counter(name for name, _ in groups), []
    for (name, status), found in sorted(groups.items(), key=lambda it: _rise(it[1])):
        before = spread((it.before.automated for it in found), ".1%", "unknown")
        after = spread((it.after.automated for it in found), ".1%", "unknown")
        where = _where(found, names)
        if lines_of[name] > 1 and (hardware := {it.hardware for it in found if it.hardware}):
            where += f", with {names(hardware)}"
        details.append(f"{code(name)}: {before} → {after} on {where}. {_CAUSES[status]}".rstrip())
    known = [it for it in changes if None not in (it.before.automated, it.after.automated)]
    overview = "It is unknown."
    if means := [_means(found) for found in _by(known, lambda it: it.decision).values()]:
        was, now = map(fmean, zip(*means, strict=True))
        overview = f"{was:.1%} → {now:.1%} on average, for {counted(len(means), 'decision')}."
    if stale := [name for name, status in groups if status is Status.STALE]:
        overview += f" Evidence of {names(stale)} is now stale, {_UNTIL} again there."
    return Section.of("Share automated", details, overview)


def _means(changes: Sequence[PolicyChange]) -> tuple[float, float]:
    """Returns the shares before and after. An unknown share counts as none."""
    before = fmean(it.before.automated or 0 for it in changes)
    return before, fmean(it.after.automated or 0 for it in changes)


def _rise(changes: Sequence[PolicyChange]) -> float:
    before, after = _means(changes)
    return after - before


def _answers(answers: Sequence[AnswerChanges], names: Names) -> Section:
    cases = [(it.decision, case) for it in answers for case in it.changed]
    cases.sort(key=lambda pair: OUTCOMES.index(pair[1].outcome))
    sentences = []
    if compared := sum(it.compared for it in answers):
        outcomes = Counter(case.outcome for _, case in cases)
        tally = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items())
        total = f"The answer changes in {len(cases):,} of {counted(compared, 'case')}"
        sentences.append(f"{total}: {tally}." if cases else f"{total}.")
    if unknown := [it for it in answers if it.unknown_on]:
        where = names.or_count({place for it in unknown for place in it.unknown_on}, "endpoint")
        sentences.append(
            f"The changes are unknown for {names([it.decision for it in unknown])} on {where}, "
            "as there is no evidence from both before and after."
        )
    return Section("Answers", " ".join(sentences), _cases(cases))


def _cases(cases: Sequence[tuple[str, ChangedCase]]) -> list[str]:
    """Gives a committed case a line of its own. Private ones that change alike share one."""
    lines = Counter(
        (name, it.id, it.excerpt, changed(it.before, it.after), it.outcome) for name, it in cases
    )
    ranked = sorted(lines.most_common(), key=lambda line: OUTCOMES.index(line[0][-1]))
    return [
        f"{code(name)}, case {code(shortened(id))} {code(text)}: {answers}, {outcome}."
        if id and text
        else f"{code(name)}: {answers} in {counted(count, 'case')}, {outcome}."
        for (name, id, text, answers, outcome), count in ranked
    ]


def _where(changes: Iterable[PolicyChange], names: Names) -> str:
    return names.or_count({place for it in changes for place in it.endpoints}, "endpoint")


def _by(
    changes: Iterable[PolicyChange], key: Callable[[PolicyChange], _Key]
) -> dict[_Key, list[PolicyChange]]:
    groups = defaultdict(list)
    for it in changes:
        groups[key(it)].append(it)
    return groups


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
    if reshaped := [it.decision for it in whole if it.change == "fields"]:
        yield f"The fields of the state change in {names(reshaped)}."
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
