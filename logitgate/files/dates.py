"""Reads a column of dates, in the spellings that help desks and spreadsheets export."""

import re
import warnings
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from dateutil import parser

_DAY_AND_MONTH = re.compile(r"(?<![\d./-])(\d{1,2})([./-])(\d{1,2})\2(\d{2,4})")
_YEAR_FIRST = re.compile(r"(19|20)\d\d([./-]\d{1,2}(?!\d)|[01]\d[0-3]\d(\d{6})?(?!\d))")
_MONTH_NAME = re.compile(
    r"\d{1,2}\w{0,2}\.?[ /-]?[^\W\d]{3,9}\.?,?[ /-]?\d{2}"
    r"|[^\W\d]{3,9}\.? (\d{1,2}\w{0,2},? .*)?\d{4}"
)
_ZONE_NAME = re.compile(r" ?\(.*\)$| [A-Z]\w+/\w+$| [A-Z][\w ]+ Time$|(?<=[+-]\d{4}) [A-Z]+$")
_MOST_CHARS = 80
_COUNTS = [
    (re.compile(r"[3-6]\d{4}(\.\d+)?"), 86400, 25569),  # A spreadsheet's days.
    (re.compile(r"1\d{9}(\.\d+)?"), 1, 0),
    (re.compile(r"1\d{12}(\.0)?"), 1e-3, 0),
    (re.compile(r"1\d{15}"), 1e-6, 0),
]
"""Dates that are numbers, each with its unit in seconds and its value at the start of 1970."""
_DEFAULT = datetime(2000, 1, 1)


class _Order(NamedTuple):
    """How to read a date like 01/02/26."""

    dayfirst: bool = False
    yearfirst: bool = False


class DateError(ValueError):
    def __init__(self, message: str, place: int) -> None:
        super().__init__(message)
        self.place = place
        """The index of the value at fault."""


def looks_like_date(text: str, *, numbers: bool) -> bool:
    """A number may be anything, so it counts only if `numbers` is set."""
    if numbers and any(form.fullmatch(text) for form, *_ in _COUNTS):
        return True
    if len(text) > _MOST_CHARS or (text.isdigit() and not numbers):
        return False
    return bool(_YEAR_FIRST.match(text) or _DAY_AND_MONTH.search(text) or _MONTH_NAME.search(text))


def read_dates(texts: Sequence[str]) -> list[float | None]:
    """Returns seconds since 1970, or None for a text without digits. The default zone is UTC.

    If day and month could be either way round, it goes on only if that leaves the rows' order.
    """
    short = {at: match for at, text in enumerate(texts) if (match := _DAY_AND_MONTH.search(text))}
    readings = [_read(texts, order) for order in _orders(list(short.values()))]
    rankings = {tuple(sorted(short, key=lambda at: it[at] or 0)) for it in readings}
    if len(rankings) != 1:
        cause = "the column does not show whether the day or the month comes first"
        raise DateError(f"{cause}, as in {texts[min(short)][:_MOST_CHARS]!r}", min(short))
    return min(
        readings, key=lambda it: max(filter(None, it), default=0) - min(filter(None, it), default=0)
    )


def _orders(dates: Sequence[re.Match[str]]) -> list[_Order]:
    """Returns the orders that fit every date, since a whole column is written in one way."""
    firsts, seconds, lasts = ({int(date[part]) for date in dates} for part in (1, 3, 4))
    if not dates:
        return [_Order()]
    fits_year_first = min(firsts) > 9 and max(seconds) <= 12 and max(lasts) <= 31
    if fits_year_first and len(lasts) > 2 * len(firsts):  # Years vary less than days.
        return [_Order(yearfirst=True)]
    months = {True: seconds, False: firsts}
    return [_Order(dayfirst) for dayfirst in months if max(months[dayfirst]) <= 12]


def _read(texts: Sequence[str], order: _Order) -> list[float | None]:
    seconds: dict[str, float | None] = {}
    with warnings.catch_warnings(action="ignore"):  # A zone such as EST is read as UTC.
        for place, text in enumerate(texts):
            try:
                if text not in seconds:
                    seconds[text] = _seconds(text, order) if re.search(r"\d", text) else None
            except (ValueError, OverflowError):
                raise DateError(f"{text[:_MOST_CHARS]!r} is not a date", place) from None
    return [seconds[text] for text in texts]


def _seconds(text: str, order: _Order) -> float:
    for form, unit, epoch in _COUNTS:
        if form.fullmatch(text):
            return (float(text) - epoch) * unit
    if not looks_like_date(text, numbers=True):
        raise ValueError
    order = order if _DAY_AND_MONTH.search(text) else _Order()
    moment: datetime = parser.parse(_ZONE_NAME.sub("", text), default=_DEFAULT, **order._asdict())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
