"""Options that the evidence commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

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


def _column(what: str) -> object:
    return Option(metavar="NAME", help=f"The column that holds {what}.")


StateColumn = Annotated[str | None, _column("the state")]
LabelColumn = Annotated[str | None, _column("the right option")]
IdColumn = Annotated[str | None, _column("the id")]
GroupColumn = Annotated[str | None, _column("a customer or thread, which then counts once")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="The file's encoding if it is not UTF-8, such as cp1252."),
]
