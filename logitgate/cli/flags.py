"""Options that the evidence commands share."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from typer import Option

from logitgate.errors import InputError

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

Concurrency = Annotated[int, Option(min=1, max=256, metavar="N", help="Requests in flight.")]
FlipCases = Annotated[
    int, Option(min=0, metavar="N", help="Also score this many cases with their options rotated.")
]
InstanceType = Annotated[
    str | None,
    Option(metavar="TYPE", help="The target's instance type. An endpoint reports its own."),
]
HourlyPrice = Annotated[
    float | None,
    Option(
        min=0, max=1e6, metavar="USD", help="One instance's price, instead of the one on record."
    ),
]
Out = Annotated[Path | None, Option(metavar="FILE", help="Save the run, for compare.")]
Report = Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report.")]
NoText = Annotated[bool, Option("--no-text", help="Leave the cases' text out of all output.")]
ShowText = Annotated[
    bool, Option("--show-text", help="Put the text of private cases in reports, runs and logs.")
]
Log = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Read a saved log; give any number.")
]
Since = Annotated[
    str | None,
    Option(metavar="TIME", help="Like 12h, 30d or 2026-01-31. [default: 7d, or all of a --log]"),
]


def log_start(since: str | None, *, saved: bool) -> datetime:
    """Parses --since. A date or time without a zone is taken to be in UTC, as the log is."""
    text = since or ("1970-01-01" if saved else "7d")
    try:
        if span := re.fullmatch(r"(\d+) ?([mhdw])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[span[2]]: int(span[1])})
        moment = datetime.fromisoformat(text.strip())
    except (ValueError, OverflowError):
        raise InputError(
            f'"{text}" is not a time', "write one like 12h, 7d or 2026-01-31"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_margin(text: str | None) -> float | None:
    """Parses --margin, if it was given, as a share above 0 and below 1."""
    if text is None:
        return None
    from pydantic import TypeAdapter, ValidationError

    from logitgate.manifest.decision import Bound

    try:
        return TypeAdapter[float](Bound).validate_python(text.strip())
    except ValidationError:
        raise InputError(f'"{text}" is not a margin', "write one like 0.02 or 2%") from None
