"""Keeps the scores that no evidence holds, so that certifying need not ask for them again.

They are those of private cases and those from choosing a model. They are kept for each fingerprint
and hardware, without text or timing.
"""

from collections.abc import Sequence
from contextlib import closing

from logitgate.cases.case import Case
from logitgate.client.transports import Transport
from logitgate.evidence.runs import Run, ScorerIdentity
from logitgate.models.local import cache_folder
from logitgate.scoring.journal import Journal, JournalEntry
from logitgate.scoring.score import KEY_DIGITS, entry_of, row_key, verified_cached_scores

_FOLDER = "scores"


def keep_answers(cases: Sequence[Case], run: Run) -> None:
    origin = run.header.origin
    if not (origin.fingerprint and origin.hardware):
        return
    with closing(_journal(origin)) as journal:
        for case, scored in zip(cases, run.cases, strict=True):
            key = row_key(case.row)[:KEY_DIGITS]
            if scored.logits and scored.logits != journal.answers.get(key, JournalEntry()).logits:
                journal.add(key, entry_of(scored))


def kept_answers(
    transport: Transport, origin: ScorerIdentity, cases: Sequence[Case]
) -> dict[str, JournalEntry]:
    """Returns the kept answers to these cases by their rows' keys, if the target repeats a few."""
    if not any((cache_folder() / _FOLDER).glob(f"{origin.key}.*")):
        return {}
    with closing(_journal(origin)) as journal:
        return verified_cached_scores(transport, cases, journal.answers)


def _journal(origin: ScorerIdentity) -> Journal:
    return Journal(cache_folder() / _FOLDER, origin.key)
