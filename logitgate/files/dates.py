"""Reads a column of dates, in the spellings that help desks and spreadsheets export."""

import re
import warnings
from collections.abc import Sequence
from datetime import UTC, datetime

from dateutil import parser

_DAY_AND_MONTH = re.compile(r"(?<![\d./-])(\d{1,2})([./-])(\d{1,2})\2\d{2}")
_YEAR_FIRST = re.compile(r"\d{4}([./-])\d{1,2}\1\d{1,2}(?!\d)|(19|20)\d\d[01]\d[0-3]\d(T|$)")
_MONTH_NAME = re.compile(
    r"\d{1,2}\w{0,2}\.?[ /-][^\W\d]{3,9}\.?,?[ /-]\d{2}|[^\W\d]{3,9}\.? \d{1,2}\w{0,2},? .*\d{4}"
)
_MOST_CHARS = 48
_COUNTS = [
    (re.compile(r"[3-6]\d{4}(\.\d+)?"), 86400, 25569),  # A spreadsheet's days.
    (re.compile(r"[12]\d{9}(\.\d+)?"), 1, 0),
    (re.compile(r"[12]\d{12}(\.0)?"), 0.001, 0),
]
"""Dates that are numbers, each with its unit in seconds and its value at the start of 1970."""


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
    return bool(_YEAR_FIRST.match(text) or _DAY_AND_MONTH.match(text) or _MONTH_NAME.search(text))


def read_dates(texts: Sequence[str]) -> list[float | None]:
    """Returns seconds since 1970, or None for a text without digits. The default zone is UTC."""
    day_first = _is_day_first(texts)
    seconds: dict[str, float | None] = {}
    with warnings.catch_warnings(action="ignore"):  # A zone such as EST is read as UTC.
        for place, text in enumerate(texts):
            try:
                if text not in seconds:
                    seconds[text] = _seconds(text, day_first) if re.search(r"\d", text) else None
            except (ValueError, OverflowError):
                raise DateError(f"{text[:_MOST_CHARS]!r} is not a date", place) from None
    return [seconds[text] for text in texts]


def _is_day_first(texts: Sequence[str]) -> bool:
    """Tells from a number over 12, since a whole column is written in one way."""
    found = {
        place: (int(match[1]), int(match[3]))
        for place, text in enumerate(texts)
        if (match := _DAY_AND_MONTH.search(text)) and match[1] != match[3]
    }
    readings = {
        first > 12: place for place, (first, second) in found.items() if max(first, second) > 12
    }
    if found and len(readings) != 1:
        place = max(readings.values(), default=min(found))
        cause = "the column does not show whether the day or the month comes first"
        raise DateError(f"{cause}, as in {texts[place][:_MOST_CHARS]!r}", place)
    return True in readings


def _seconds(text: str, day_first: bool) -> float:
    for form, unit, epoch in _COUNTS:
        if form.fullmatch(text):
            return (float(text) - epoch) * unit
    if not looks_like_date(text, numbers=True):
        raise ValueError
    moment: datetime = parser.parse(text, dayfirst=day_first and bool(_DAY_AND_MONTH.search(text)))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
