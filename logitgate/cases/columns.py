"""Finds the columns of an export that hold each row's ticket and its time."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice

from logitgate.cases.labels import cell
from logitgate.errors import FileError
from logitgate.files.columns import fold
from logitgate.files.dates import DateError, looks_like_date, read_dates
from logitgate.files.records import column, headings_of, problem_at
from logitgate.files.tables import TableRow

_THREAD = "ticket|thread|conversation|conv|convo|dialogue|dialog|chat"
_CASE = (
    "case|issue|incident|inc|task|item|request|session|call|parent|complaint|[ei]nquiry|vorgangs?"
)
_ID = "id|identifier|no|nr|num|number|nummer|key|code|ref|reference|uuid|guid|sid|ts|url|link|#"
_TICKET = re.compile(
    rf"(.* )?({_THREAD}|{_CASE})s? ?({_ID})( .*)?|(id|no|number) (\w+ )?({_THREAD})|{_THREAD}"
)
_TICKET_IF_REPEATED = re.compile(rf"{_CASE}|{_ID}")
_SOME_ID = re.compile(rf"(.* )?({_ID})|.*(id|nummer|#)")
_PARTY = re.compile(
    r"\b(customer|client|user|account|requester|contact|org|company|agent|assignee|author|owner)"
)
"""To group by a person or a company is for the user to choose."""
_NO_TICKET = {"", "-", "0", "n/a", "na", "nan", "none", "null", "unknown"}
_FEWEST_TICKETS, _LONGEST_MEAN, _AGREEMENT = 10, 40, 0.8
_CAME = "creat|open|receiv|sent|submit|request|report|logg|contact|erstell"
_OWN_TIME = re.compile(
    rf"((ticket|case|issue|conversation|message|sys|date|time|date time) )?"
    rf"(({_CAME})(ed|t)?|date|time ?stamp|date ?time)( ?(at|on|date|time|utc))*"
)
_TIMES = [
    _OWN_TIME,
    re.compile(rf"(.* )?({_CAME})(ed|ion|t)?\b.*|time|ts|day"),
    re.compile(r"(.* )?(date|time|updat|modif|clos|resolv|solv).*"),
]
"""The headings that a row's time may have, best first. Any other column of dates comes last."""
_OTHER_TIMES = re.compile(r"\b(birth|dob|due|expir|sign ?up|since|join|regist)")
_SAMPLED, _SAMPLED_CHARS = 50, 1000


def ticket_columns(records: Sequence[TableRow], taken: Iterable[str]) -> list[str]:
    """Returns the headings, other than those `taken`, whose values name a ticket or a thread."""
    return [heading for heading in _others(records, taken) if _holds_tickets(records, heading)]


def _holds_tickets(records: Sequence[TableRow], heading: str) -> bool:
    name, values = _plain(heading), partial(column, records, heading)
    numbered = _mostly(re.compile(r"\d\d|^\d$").search, map(cell, values()))
    if not (numbered or _TICKET.fullmatch(name)):
        return False
    ids = ticket_ids(values())
    sizes = Counter(filter(None, ids))
    if len(sizes) < _FEWEST_TICKETS < sizes.total() / 2 and not re.search(r"\d\d", " ".join(sizes)):
        # It holds a kind, as in Chat: Yes.
        return False
    threads = sum(size > 1 for size in sizes.values())
    if _TICKET.fullmatch(name) or (threads and _TICKET_IF_REPEATED.fullmatch(name)):
        return True
    if threads < _FEWEST_TICKETS or sizes.total() > _LONGEST_MEAN * len(sizes):
        return False
    # Under any other heading, rows with one id must have one text, or one label if it says "id".
    return not _PARTY.search(name) and (
        _agree(ids, records, "state")
        or bool(_SOME_ID.fullmatch(name) and _agree(ids, records, "label"))
    )


def _agree(ids: Sequence[str], records: Sequence[TableRow], field: str) -> bool:
    """Says whether most rows that repeat an id also repeat that id's last value of a field."""
    last: dict[str, object] = {}
    same = []
    for id, (_, record) in zip(ids, records, strict=True):
        if id and id in last:
            same.append(last[id] == record.get(field))
        last[id] = record.get(field)
    return sum(same) >= _AGREEMENT * len(same)


def ticket_ids(values: Iterable[object]) -> list[str]:
    """Returns each value as text. It is empty for the words that exports use for no ticket."""
    texts = (cell(value).casefold().removesuffix(".0") for value in values)
    return ["" if text in _NO_TICKET else text for text in texts]


def time_column(records: Sequence[TableRow], taken: Iterable[str]) -> str | None:
    """Returns the heading of the column of dates that is likeliest to say when each row came."""

    def rank(heading: str) -> tuple[bool, int]:
        name = _plain(heading)
        place = next((at for at, it in enumerate(_TIMES) if it.fullmatch(name)), len(_TIMES))
        return bool(place and _PARTY.search(name) and "creat" in name), place

    others = [it for it in _others(records, taken) if not _OTHER_TIMES.search(_plain(it))]
    for heading in sorted(others, key=rank):
        _, place = rank(heading)
        is_date = partial(looks_like_date, numbers=place < len(_TIMES))
        # Dates in an unknown spelling are taken too, so that they are refused and not ignored.
        test = is_date if place else re.compile(r"(\D*\d){4}|[^\W\d]{3}.\d\d").search
        if _mostly(test, map(cell, column(records, heading))):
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
    sample = [text[:_SAMPLED_CHARS] for text in islice(filter(None, texts), _SAMPLED)]
    return 2 * sum(bool(test(text)) for text in sample) > len(sample)
