"""Sorts the labels that come back from production into a random sample, and rows that only teach.

After go-live, a help desk's labels are mostly the model's own answers, and reviewed rows are the
hard ones. So only two things are a sample: a sheet that `sample` drew, and the spot checks together
with the same share of the reviews.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from logitgate.cases.case import SKIPPED, Case, state_hash
from logitgate.cases.draft import LIKE_TEXT
from logitgate.cases.labels import is_slip
from logitgate.cases.read import file_of_cases
from logitgate.cases.sets import read_like
from logitgate.cases.storage import cases_bytes
from logitgate.errors import MAX_PROBLEMS, FileError, InputError, LogitgateError, Problem
from logitgate.evidence.conclusion import Conclusion
from logitgate.files.columns import FileOptions, fold_label
from logitgate.manifest import Decision
from logitgate.statistics.regression import MIN_CASES_PER_OPTION
from logitgate.traffic.filled_sheet import read_sheet
from logitgate.traffic.log import EXPORT, Logged, LogSource, last_answers
from logitgate.traffic.outcomes import meaning_of, option_of
from logitgate_adapter.contract.decisions import Action, short_hash
from logitgate_adapter.contract.errors import quoted
from logitgate_adapter.contract.wire import Row

_ERRORS_TO_COMPARE = 7.5
"""A sample must be so large that this many of its rows would be wrong at the bound."""
_MOST_GAPS = 0.2
_REQUEST = "request "
"""What sets a spot check's id apart from that of any earlier case."""
_ABSENT_SHARE = 0.1
"""Rows without a text cannot be scored, so they may be only this share of max_error."""
_CONFIRMED_SHARE = 0.1
"""A file with more agreeing labels beside the spot checks holds answers that nobody checked."""


class TooFewLabelsError(LogitgateError):
    exit_status = Conclusion.INCONCLUSIVE.exit_status


@dataclass(frozen=True, kw_only=True)
class Returned:
    """The rows of one file. Their labels are as they were written."""

    sample: Sequence[Case] = ()
    examples: Sequence[Case] = ()
    found: str
    """A sentence about what the file is."""
    export: str | None = None
    """What the ids of all rows that are drawn from the same export start with."""
    later_exports: Collection[str] = ()

    def includes(self, case: Case) -> bool:
        """Says whether a stored case is of this sample. Draws from one export are one sample."""
        return case.row.id.startswith(f"{self.export}-") or case.row.id in self._ids

    def beside(
        self, decision: Decision, cases: Sequence[Case], retired: Iterable[Case]
    ) -> "Returned":
        """Returns what the file is worth to a decision with these cases and former cases.

        A short sample could not show that the cases are out of date, and they would drown it.
        """
        is_overtaken = any(it.row.id.partition("-")[0] in self.later_exports for it in cases)
        is_retired = 2 * len(self._ids & {it.row.id for it in retired}) > len(self.sample)
        if is_retired or (is_overtaken and not any(map(self.includes, cases))):
            return self._teaching("A later sample has replaced it, so it only teaches.")
        stored = {it.row.id for it in cases if self.includes(it) and it.label != SKIPPED}
        earlier = sum(not self.includes(it) for it in cases)
        rows, needed = len(stored | self._ids), math.ceil(_ERRORS_TO_COMPARE / decision.max_error)
        gaps = [it for it in self.sample if not (it.label or it.row.id in stored)]
        if self.export and len(gaps) > _MOST_GAPS * rows + 1:
            raise InputError(
                f"{self.found} But {len(gaps):,} of those have no label, and would count as wrong",
                'fill them in, with "?" if need be, or clear the labels below them',
            )
        if self.sample and rows < (needed := min(needed, earlier // 2)):
            why = f"It takes {needed:,} rows to tell whether the cases are still like the traffic"
            if not self.export:
                return self._teaching(f"{why}, so these only teach too.")
            raise TooFewLabelsError(f"{self.found} {why}, so nothing is changed", "label more")
        return self

    @cached_property
    def _ids(self) -> set[str]:
        return {case.row.id for case in self.sample}

    def _teaching(self, why: str) -> "Returned":
        rows = [
            replace(it, row=replace(it.row, id=it.row.id.removeprefix(_REQUEST)))
            for it in self.sample
        ]
        return Returned(examples=[*rows, *self.examples], found=f"{self.found} {why}")


def read_returned(
    folder: Path,
    name: str,
    decision: Decision,
    file: str,
    reading: FileOptions,
    log: LogSource | None,
) -> Returned:
    if "://" not in file and (sheet := read_sheet(folder, name, Path(file), reading)):
        sample = [
            Case(
                row=Row(id=row.case, state=row.state, question="", options=()),
                hash=state_hash(row.state),
                label=label,
                place=f"{Path(file).name}:{line}",
                tickets=row.tickets,
                time=row.time,
            )
            for row, label, line in sheet.rows
        ]
        drawn = len(sheet.draw.rows)
        part = f"the first {len(sample):,} of" if len(sample) < drawn else "all"
        found = f"{file} is a random sample: {part} the {drawn:,} rows that were drawn."
        return Returned(
            sample=sample,
            found=found,
            export=sheet.draw.export,
            later_exports=sheet.draw.later_exports(folder),
        )
    rows = read_examples(name, decision, file, reading, needs_ids=bool(log))
    if log:
        return _with_spot_checks(rows, last_answers(log, name), decision, file)
    return _teaching_only(rows, file, "it is no sheet that logitgate sample drew")


def read_examples(
    name: str, decision: Decision, file: str, reading: FileOptions, *, needs_ids: bool = False
) -> Sequence[Case]:
    source = file_of_cases(file, reading.for_fields(decision.fields).keys)
    found = read_like(name, decision, source, cases_bytes(source), labels="any")
    if needs_ids and not found.has_ids:
        fix = "name the column of the requests' ids with --id-column"
        raise InputError(f"{file} has no ids, by which the log could be joined", fix)
    if not any(case.label for case in found.cases):
        raise InputError(f"no row of {file} has a label", "to get some, run logitgate sample")
    return found.cases


def _teaching_only(rows: Sequence[Case], file: str, why: str) -> Returned:
    return Returned(examples=rows, found=f"{file} only teaches, since {why}.")


def _with_spot_checks(
    rows: Sequence[Case], logged: Sequence[Logged], decision: Decision, file: str
) -> Returned:
    """Takes the answers from the first to the last that has a label, as later ones may wait."""
    by_id = {case.row.id: case for case in rows if case.label}
    if not (known := [at for at, it in enumerate(logged) if it.id in by_id]):
        raise InputError(f"no id of {file} is among the log's {len(logged):,} answers", EXPORT)
    by_id = {case.row.id: case for case in rows} | by_id
    logged = logged[known[0] : known[-1] + 1]
    automated = [it for it in logged if it.action is Action.AUTOMATE]
    checks = sum(it.spot_check for it in automated)
    confirmed = sum(
        not it.spot_check
        and it.id in by_id
        and option_of(by_id[it.id].label, decision) == it.choice
        for it in automated
    )
    if automated and not checks:
        return _teaching_only(rows, file, "the log has no spot check in that time")
    if confirmed > _CONFIRMED_SHARE * checks:
        why = f"{confirmed:,} of its labels repeat automated answers that were no spot checks"
        return _teaching_only(rows, file, why)
    rate = checks / len(automated) if automated else 1
    drawn = [
        it
        for it in logged
        if (it.spot_check if it.action is Action.AUTOMATE else _uniform_hash(it.id) < rate)
    ]
    uses = Counter(it.id for it in logged)
    taken = {it.id: it for it in drawn if it.id in by_id and uses[it.id] == 1}
    if (absent := len(drawn) - len(taken)) > _ABSENT_SHARE * decision.max_error * len(drawn):
        example = quoted(next(it.id for it in drawn if it.id not in taken))
        why = f"it lacks {absent:,} of {len(drawn):,} spot checks and drawn reviews, such as "
        return _teaching_only(rows, file, why + example)
    return Returned(
        sample=[
            replace(
                by_id[id], row=replace(by_id[id].row, id=_REQUEST + id), time=it.time.timestamp()
            )
            for id, it in taken.items()
        ],
        examples=[case for case in rows if case.row.id not in taken],
        found=f"{file} holds a random sample of {len(taken):,} rows: its {checks:,} spot checks, "
        f"and {rate:.1%} of the reviews.",
    )


def _uniform_hash(id: str) -> float:
    """Returns a number from 0 to 1, which has nothing to do with the row's text or its label."""
    return int(short_hash(f"lot {id}")[:8], 16) / 16**8


def new_labels(cases: Sequence[Case], decision: Decision) -> list[str]:
    """Returns the labels that are to become options, each in its commonest spelling.

    An option is committed and callers get it. So it takes several rows, and a slip is refused.
    """
    counts = Counter(fold_label(case.label) for case in cases)
    found, slips = dict[str, str](), {}
    for label, _ in Counter(case.label for case in cases).most_common():
        if meaning_of(label, decision) or fold_label(label) in found:
            continue
        known = [*(it.id for it in decision.options), *found.values()]
        if like := next((it for it in known if is_slip(label, it)), None):
            slips[label] = (
                f"{quoted(label)} looks like a slip for {quoted(like)}; correct it, or add it to "
                "the decision's options if it is new"
            )
        elif counts[fold_label(label)] >= MIN_CASES_PER_OPTION and not LIKE_TEXT.search(label):
            found[fold_label(label)] = label
    if problems := [_problem(it, slips[it.label]) for it in cases if it.label in slips]:
        raise FileError(problems[:MAX_PROBLEMS])
    return sorted(found.values())


def _problem(case: Case, message: str) -> Problem:
    file, _, line = case.place.rpartition(":")
    return Problem(file, int(line), message) if line.isdigit() else Problem(case.place, 1, message)
