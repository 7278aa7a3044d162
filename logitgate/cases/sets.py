"""Gathers all of a decision's labelled rows, and keeps those that teach from those that test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from logitgate.cases.case import SKIPPED, Case, CaseSet, holds_out, state_hash, with_recency
from logitgate.cases.groups import grouped, relatives
from logitgate.cases.keys import key_of
from logitgate.cases.private import change_files
from logitgate.cases.read import LabelRule, cases_in, discreetly, read_cases, row_fields
from logitgate.errors import InputError, listed
from logitgate.manifest import Cases, Decision, load_decision
from logitgate.manifest.decision import DECISIONS_FOLDER, NONE, MustPass
from logitgate.manifest.discovery import decision_path
from logitgate_adapter.contract.fields import in_fields
from logitgate_adapter.contract.wire import State, parse_row


def decision_cases(folder: Path, name: str, decision: Decision) -> CaseSet:
    """Returns a decision's cases, its options' own samples, must-pass cases and examples."""
    if not decision.cases:
        fix = f"add cases: FILE to its file in {DECISIONS_FOLDER}/, or start with logitgate sample"
        raise InputError(f"{name} has no cases", fix)
    fields = row_fields(decision.named(name))
    found = read_file(folder, name, decision, decision.cases)
    drawn, sets = with_recency(grouped(found.cases)), [found]

    def further(source: Cases, only: str | None = None) -> Sequence[Case]:
        sets.append(more := read_file(folder, name, decision, source, only))
        if found.ticket_columns and not (
            more.ticket_columns or source.older or source.columns.group == NONE
        ):
            fix = "write columns: {group: none} beside its source"
            refuse_if_threaded(found.cases, source.source, f'"{found.ticket_columns[0]}"', fix)
        return [case for case in more.cases if case.label != SKIPPED]

    own = [
        it for option in decision.options if option.cases for it in further(option.cases, option.id)
    ]
    files = [(source, further(source)) for source in decision.examples]
    offered = [case for _, rows in files for case in rows]
    newer = {case.hash for source, rows in files if not source.older for case in rows}
    cases = [*drawn, *_own_samples(own, drawn)]
    examples = _safe_examples(offered, cases)

    def stated(case: MustPass) -> State:
        return in_fields(case.state, decision.fields) if decision.fields else case.state

    picked = [
        Case(
            row=parse_row({"id": f"must_pass[{number}]", "state": stated(case), **fields}),
            hash=state_hash(case.state),
            label=case.label,
            must_pass=True,
        )
        for number, case in enumerate(decision.must_pass, 1)
    ]
    private = (
        it.content_key for it, file in zip(sets, decision.files, strict=True) if file.private
    )
    key = key_of(folder, name, decision) or next(private, None)
    return replace(
        found,
        cases=[*cases, *picked],
        blanks=sum(it.blanks for it in sets),
        examples=examples,
        announced=frozenset(case.label for case in examples if case.hash in newer),
        dropped=len(drawn) + len(own) + len(offered) - len(cases) - len(examples),
        warnings=[warning for it in sets for warning in it.warnings],
        checksums=[checksum for it in sets for checksum in it.checksums],
    ).keyed(key)


def teaching_cases(cases: CaseSet, *, learned: bool = True) -> list[Case]:
    """Returns the cases and examples that teach or fit, in an order that no file's can change."""
    labelled = (case for case in cases.drawn if case.label != SKIPPED)
    drawn = [it for it in labelled if not holds_out(it.group_id, learned=learned)]
    return sorted(
        [*drawn, *cases.examples], key=lambda it: (it.hash, it.group, it.label, it.recency)
    )


def read_file(
    folder: Path, name: str, decision: Decision, source: Cases, only: str | None = None
) -> CaseSet:
    """Reads one of a decision's files. The others may have the headings of its cases."""
    are_cases = source == decision.cases
    return read_cases(
        source,
        row_fields(decision.named(name)),
        base=folder / DECISIONS_FOLDER,
        folded=decision.folded_labels,
        like=None if are_cases else decision.reading,
        dated=are_cases,
        only=only,
    )


@discreetly()
def read_like(
    name: str, decision: Decision, source: Cases, data: bytes, *, labels: LabelRule
) -> CaseSet:
    """Reads an export that is not a decision's own, but may have the headings of its cases."""
    state = source.columns.state
    if state and (state if isinstance(state, tuple) else ()) != decision.fields:
        takes = f"the fields {listed(decision.fields)}" if decision.fields else "one text"
        raise InputError(f"a state of {name} is {takes}", "name such columns with --state-column")
    fields, like = row_fields(decision.named(name)), decision.reading
    how: dict[str, Any] = {"dated": like.time != NONE, "encoding_setting": "--encoding"}
    return cases_in(data, source.source, source, fields, like=like, labels=labels, **how)[1]


def check_local_cases(folder: Path, name: str, decision: Decision) -> None:
    """Raises `FileError` for the faults in a decision's files, if they are on this machine."""
    files = [(decision.cases, None), *((it.cases, it.id) for it in decision.options)]
    for source, only in [*files, *((it, None) for it in decision.examples)]:
        if source and (folder / DECISIONS_FOLDER / source.source).is_file():
            read_file(folder, name, decision, source, only)


def change_reading(folder: Path, name: str, keys: Mapping[str, Any]) -> Path | None:
    """Sets keys of a decision's `cases`, if they can then be read. Returns any changed file."""
    decision = load_decision(folder, name)
    if old := decision.cases:
        columns = old.columns.model_dump() | keys.get("columns", {})
        new = Cases.model_validate({**old.model_dump(), **keys, "columns": columns})
        decision = decision.model_copy(update={"cases": new})
    decision_cases(folder, name, decision)
    if decision.cases == old:
        return None
    change_files(path := decision_path(folder, name), {("cases",): keys})
    return path


def case_files(folder: Path, decision: Decision) -> list[Path]:
    """Returns the paths of a decision's local files of labelled rows, `cases` first."""
    return [folder / DECISIONS_FOLDER / it.source for it in decision.files if not it.remote]


def refuse_if_threaded(cases: Sequence[Case], file: str, column: str, otherwise: str) -> None:
    """Without ticket ids, a further file could hold other messages of the held-out tickets."""
    tickets = [id for case in cases for id in case.tickets]
    if len(set(tickets)) < len(tickets):
        raise InputError(
            f"{file} has no column {column}, so its rows could be from the same tickets as "
            "held-out cases",
            f"add that column, or {otherwise} if they cannot",
        )


def _own_samples(offered: Sequence[Case], drawn: Sequence[Case]) -> list[Case]:
    """Drops each row that a case has counted or taught already. A frequent state may recur."""
    if not offered:
        return []
    known = {case.hash for case in drawn}
    kept = [
        replace(case, own_sample=True)
        for case, related in zip(offered, relatives(drawn, offered), strict=True)
        if case.hash not in known
        and all(it.frequent and not it.ticket_ids & case.ticket_ids for it in related)
    ]
    return grouped(kept)


def _safe_examples(offered: Sequence[Case], cases: Sequence[Case]) -> list[Case]:
    """Drops each example that repeats a case, or is related to one that is held out.

    One that is related to a teaching case joins that case's group, and so its fold.
    """
    if not offered:
        return []
    known = {case.hash for case in cases}
    # Of two examples with the same state, the later file's is kept, as it may be a correction.
    new = grouped(list({case.hash: case for case in offered if case.hash not in known}.values()))
    return [
        replace(case, example=True, group=min((it.group_id for it in related), default=case.group))
        for case, related in zip(new, relatives(cases, new), strict=True)
        if not any(it.own_sample or holds_out(it.group_id, learned=True) for it in related)
    ]
