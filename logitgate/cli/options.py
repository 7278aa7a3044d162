"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from logitgate.errors import InputError
from logitgate_adapter.wire import Layout

DEFAULT_MANIFESTS = Path("manifests")

Manifests = Annotated[Path, Option(metavar="DIR", help="The manifest folder.")]
Json = Annotated[bool, Option("--json", help="Report as JSON.")]
Model = Annotated[str | None, Option(metavar="NAME", help="Run this model of the manifest here.")]
Gguf = Annotated[Path | None, Option(metavar="FILE", help="Run this GGUF here, without a pin.")]
Prompt = Annotated[
    str | None,
    Option(metavar="VERSION", help="The prompt version for --gguf. [default: direct-options-v1]"),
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
