"""Looks for signs that cases are not independent, in which case a certificate claims too much."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from logitgate.errors import InputError
from logitgate.files.columns import ColumnNames, fold
from logitgate.files.records import read_records
from logitgate.manifest import Cases
from logitgate_adapter.prompts import state_text
from logitgate_adapter.wire import State

MIN_DISTINCT_SHARE = 0.8
_GROUPS = ("group", "customer", "thread", "conversation", "user", "account", "requester")


def undeclared_group(data: bytes, name: str, source: Cases, wanted: ColumnNames) -> str | None:
    """Returns a warning if a column that looks like a customer or a thread repeats its values."""
    taken = {fold(heading) for headings in wanted.names.values() for heading in headings}
    headings = [it for group in _GROUPS for it in (group, f"{group} id") if it not in taken]
    wider = ColumnNames({**wanted.names, **{it: [it] for it in headings}}, wanted.required)
    with suppress(InputError):  # A column that nobody asked for must not make a file unreadable.
        rows = read_records(data, name, wider, sheet=source.sheet, encoding=source.encoding)
        for heading in headings:
            values = [str(row[heading]) for _, row in rows if row.get(heading)]
            if len(rows) - len(values) + len(set(values)) < MIN_DISTINCT_SHARE * len(rows):
                return (
                    f'The column "{heading}" has only {len(set(values)):,} different values in '
                    f"{len(values):,} cases. If cases that share one are related, the certificate "
                    "claims too much. Name that column in cases.columns.group."
                )
    return None


def templated(states: Sequence[State]) -> str | None:
    """Returns a warning if many states are the same text with other numbers in it."""
    shapes = Counter(re.sub(r"\w*\d\w*", "0", state_text(state).casefold()) for state in states)
    if len(shapes) >= MIN_DISTINCT_SHARE * len(states):
        return None
    return (
        f"Apart from their numbers, the {len(states):,} cases are only {len(shapes):,} different "
        "texts. If they were filled in from templates, the certificate says little about real "
        "traffic. Draw the cases from that traffic."
    )
