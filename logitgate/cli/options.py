"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from logitgate.errors import InputError
from logitgate.files.columns import FileOptions
from logitgate_adapter.contract.wire import Layout

DEFAULT_MANIFESTS = Path("manifests")

Manifests = Annotated[Path, Option(metavar="DIR", help="The manifest folder.")]
Json = Annotated[bool, Option("--json", help="Report as JSON.")]
Model = Annotated[str | None, Option(metavar="NAME", help="Run this model of the manifest here.")]
Gguf = Annotated[Path | None, Option(metavar="FILE", help="Run this GGUF here, without a pin.")]
Prompt = Annotated[
    str | None,
    Option(metavar="VERSION", help="The prompt version for --gguf. [default: as pin chooses]"),
]
Url = Annotated[str | None, Option("--url", metavar="URL", help="Ask the server at this address.")]
Endpoint = Annotated[
    str | None, Option(metavar="ENV/NAME", help="Ask this endpoint, or one by its SageMaker name.")
]
Decision = Annotated[
    str | None, Option("--decision", metavar="NAME", help="A decision of the manifest.")
]
Question = Annotated[str | None, Option(help="What to decide.")]
Options = Annotated[list[str] | None, Option(metavar="ID=TEXT", help="An option; give 2 to 255.")]
PromptLayout = Annotated[
    Layout | None, Option(help="The order of the prompt's parts. [default: state-first]")
]
Threads = Annotated[
    int | None,
    Option(
        min=1, metavar="N", help="CPU threads for a model that runs here. [default: one per core]"
    ),
]


def _column(what: str) -> object:
    return Option(metavar="NAME", help=f"The column, or a path such as a.0.b, that holds {what}.")


StateColumn = Annotated[str | None, _column("the state")]
LabelColumn = Annotated[str | None, _column("the right option")]
IdColumn = Annotated[str | None, _column("the id")]
GroupColumn = Annotated[str | None, _column("what relates rows, such as a customer; or none")]
TimeColumn = Annotated[str | None, _column("each row's date; or none")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="The file's encoding if it is not UTF-8, such as cp1252."),
]


def file_options(
    state_column: str | None, id_column: str | None, sheet: str | None, encoding: str | None
) -> FileOptions:
    named = {key: it for key, it in (("state", state_column), ("id", id_column)) if it}
    return FileOptions(columns=named, sheet=sheet or None, encoding=encoding or None)


def require_file(file: object, reading: FileOptions) -> None:
    if not file and reading != FileOptions():
        raise InputError(
            "a column, a sheet or an encoding goes with a file of rows", "give the file"
        )


def row_defaults(
    decision: str | None, question: str | None, options: list[str] | None, layout: Layout | None
) -> dict[str, Any]:
    """Returns the fields of a row that these flags give."""
    fields = {"question": question, "options": _options(options), "layout": layout}
    given = {key: value for key, value in fields.items() if value is not None}
    if decision is not None and given:
        raise InputError(f"a named decision has its own {min(given)}", "leave that flag out")
    return given if decision is None else {"name": decision}


def _options(flags: list[str] | None) -> list[dict[str, str]] | None:
    """Parses each --option as ID=TEXT. One that is not in that form is both the id and the text."""
    pairs = [re.fullmatch(r"([\w .:/-]+)=(.+)", flag, re.DOTALL) or flag for flag in flags or []]
    named = [(pair, pair) if isinstance(pair, str) else pair.groups() for pair in pairs]
    return [{"id": name, "description": text} for name, text in named] or None
