"""Finds the columns of an export that hold each row's ticket and its time."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice

from logitgate.cases.labels import cell
from logitgate.errors import FileError
from logitgate.files.columns import fold
from logitgate.files.dates import DateError, looks_like_date, read_dates
from logitgate.files.records import column, headings_of, problem_at
from logitgate.files.tables import TableRow

_THREAD = "ticket|thread|conversation|conv|dialogue|dialog|chat"
_CASE = "case|issue|incident|request|session|call|parent|complaint|interaction|vorgangs?"
_ID = "id|no|nr|num|number|nummer|key|ref|reference|uuid|guid|sid|ts|url|link|#"
_TICKET = re.compile(
    rf"(.* )?({_THREAD}|{_CASE}) ?({_ID})|(id|no|number) (\w+ )?({_THREAD})|{_THREAD}"
)
_TICKET_IF_NUMBERED = re.compile(rf"{_CASE}|{_ID}")
"""Under such a heading, a column of words holds categories."""
_NO_TICKET = {"", "-", "0", "n/a", "na", "nan", "none", "null", "unknown"}
_TIMES = [
    re.compile(r"\b(creat|open|receiv|sent|submit|start)"),
    re.compile(r"^(date|time|date ?time|time ?stamp|ts|day)$"),
    re.compile(r"\b(date|time|updat|modif|clos|resolv|solv)"),
]
"""The headings that a row's time may have, best first. Any other column of dates comes last."""
_OTHER_TIMES = re.compile(
    r"\b(birth|dob|due|expir|sign ?up|since|join|regist|customer|account|user)"
)
_SAMPLED = 50


def ticket_columns(records: Sequence[TableRow], taken: Iterable[str]) -> list[str]:
    """Returns the headings, other than those `taken`, that name a ticket or a thread."""
    found = []
    for heading in _others(records, taken):
        name = _plain(heading.rpartition(".")[2] or heading)
        if _TICKET.fullmatch(_plain(heading)) or _TICKET.fullmatch(name):
            found.append(heading)
        elif _TICKET_IF_NUMBERED.fullmatch(_plain(heading)):
            ids = list(filter(None, ticket_ids(column(records, heading))))
            if len(set(ids)) < len(ids) and _mostly(re.compile(r"\d").search, ids):
                found.append(heading)
    return found


def ticket_ids(values: Iterable[object]) -> list[str]:
    """Returns each value as text. It is empty for the words that exports use for no ticket."""
    texts = (cell(value).casefold().removesuffix(".0") for value in values)
    return ["" if text in _NO_TICKET else text for text in texts]


def time_column(records: Sequence[TableRow], taken: Iterable[str]) -> str | None:
    """Returns the heading of the column of dates that is likeliest to say when each row came."""

    def rank(heading: str) -> int:
        name = _plain(heading)
        return next((at for at, names in enumerate(_TIMES) if names.search(name)), len(_TIMES))

    for heading in sorted(_others(records, taken), key=rank):
        is_date = partial(looks_like_date, numbers=rank(heading) < len(_TIMES))
        texts = map(cell, column(records, heading))
        if not _OTHER_TIMES.search(_plain(heading)) and _mostly(is_date, texts):
            return heading
    return None


def times(records: Sequence[TableRow], values: Iterable[object], name: str) -> list[float | None]:
    """Reads the values of a column of dates, or raises `FileError` for the file `name`."""
    try:
        return read_dates(list(map(cell, values)))
    except DateError as error:
        fix = "write dates like 2026-01-31, or give --time-column another column, or none"
        raise FileError([problem_at(name, records, error.place + 1, f"{error}; {fix}")]) from None


def _others(records: Sequence[TableRow], taken: Iterable[str]) -> list[str]:
    used = set(map(fold, taken))
    return [heading for heading in headings_of(records) if fold(heading) not in used]


def _plain(heading: str) -> str:
    """Returns a heading's words, so that "ticketId", "Ticket no." and "ticket.id" are alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[^\w#]", " ", heading)
    return fold(spaced)


def _mostly(test: Callable[[str], object], texts: Iterable[str]) -> bool:
    sample = list(islice(filter(None, texts), _SAMPLED))
    return 2 * sum(bool(test(text)) for text in sample) > len(sample)
