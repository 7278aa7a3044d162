"""Finds the evidence in formats 1 and 2 whose certificate may be false, and so is stale.

Those formats took every row to be distinct, independent and timeless, and bounded no rare option.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from logitgate.cases.sets import decision_cases
from logitgate.cases.split import holds_out
from logitgate.errors import InputError
from logitgate.evidence.bounds import automated, design_effect, late_change, promised, rare_limit
from logitgate.evidence.heads import read_head
from logitgate.evidence.runs import RunHeader, Scored, read_run
from logitgate.evidence.taught import HASH_DIGITS, taught
from logitgate.manifest import Decision

_NEGLIGIBLE = 0.01
"""So small a share of rows may repeat another, since any large file has a few by chance."""
_CHANCE_LIKENESS, _CHANCE_EFFECT = 0.25, 2.5
"""Separate questions are sometimes worded alike: a sixth of Banking77's, for an effect of 1.9."""
_flaws: dict[tuple[Path, int, str], str | None] = {}
"""Synthesis asks about a file once for each endpoint, and the answer takes reading the cases."""


def flaw_of(
    folder: Path, name: str, decision: Decision, path: Path, header: RunHeader
) -> str | None:
    """Says what is wrong with passing evidence that is otherwise current, or returns None."""
    key = (path.resolve(), path.stat().st_mtime_ns, header.model_dump_json())
    if key not in _flaws:
        _flaws[key] = _flaw(folder, name, decision, path, header)
    return _flaws[key]


def _flaw(folder: Path, name: str, decision: Decision, path: Path, header: RunHeader) -> str | None:
    assert header.terms
    try:
        scored = read_run(path).sample
        head = read_head(folder, name, decision, header.origin.sha256, header.origin.prompt)
    except InputError:
        return None  # The gate reports the damage.
    scored += [case for case in taught(head, header.option_ids) if not case.example] if head else []
    if rare := rare_limit(header.terms, header.option_ids, Counter(case.label for case in scored)):
        return f"the decision is lopsided, and nothing bounded its misses of {rare.options[0]}"
    if not decision.cases or decision.cases.private:
        return None
    return _flaw_in_cases(folder, name, decision, header, scored)


def _flaw_in_cases(
    folder: Path, name: str, decision: Decision, header: RunHeader, scored: Sequence[Scored]
) -> str | None:
    assert header.terms and header.policy
    options = tuple(option.model_copy(update={"cases": None}) for option in decision.options)
    try:
        alone = decision.model_copy(update={"options": options, "examples": (), "hash_key": None})
        cases = decision_cases(folder, name, alone)
    except InputError as error:
        return f"its cases cannot be checked for a late change ({error})"
    drawn = cases.drawn
    if cases.repeats > _NEGLIGIBLE * len(drawn):
        return f"it left out {cases.repeats:,} rows that repeat a state"
    tickets = [case.tickets[0] for case in drawn if case.tickets]
    if (shared := len(tickets) - len(set(tickets))) > _NEGLIGIBLE * len(drawn):
        return f"it ignored that {shared:,} rows share a ticket with another"
    marks = {case.hash[:HASH_DIGITS]: case for case in drawn}
    dated = [
        replace(row, group=case.group_id, frequent=case.frequent, recency=case.recency)
        for row in scored
        if (case := marks.get(row.hash[:HASH_DIGITS]))
    ]
    if _rests_on_likeness(header, dated, [case.group_id for case in drawn]):
        related = sum(bool(case.group) for case in drawn)
        return f"it ignored that {related:,} rows have nearly the text of another"
    if late_change(dated, header.policy, header.terms.abstain, promised(header, header.terms)):
        return f'the newest rows, by the column "{cases.time_column}", refute its bound'
    return None


def _rests_on_likeness(header: RunHeader, rows: Sequence[Scored], groups: Sequence[str]) -> bool:
    """Says whether rows are more alike than by chance, or the unrelated ones miss the bound."""
    assert header.terms and header.policy
    learned = bool(header.head)
    if len(set(groups)) == len(groups):
        return False
    if (
        len(set(groups)) < (1 - _CHANCE_LIKENESS) * len(groups)
        or design_effect(groups) > _CHANCE_EFFECT
    ):
        return True
    # Those formats split by the whole of each state's hash, of which a head keeps only the start.
    held = [row for row in rows if row.hash[HASH_DIGITS:] and holds_out(row.hash, learned=learned)]
    seen = {row.group_id for row in rows if not row.hash[HASH_DIGITS:]}
    apart = {row.group_id: row for row in held if row.group_id not in seen}.values()
    wrong = [not row.right for row in apart if automated(row, header.policy, header.terms.abstain)]
    return sum(wrong) > header.terms.max_error * len(wrong)
