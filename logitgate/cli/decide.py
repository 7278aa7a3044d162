"""`logitgate decide`"""

import json
import re
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import one_line, show_result
from logitgate.errors import InputError
from logitgate.row_files import read_rows
from logitgate_adapter.errors import RequestError
from logitgate_adapter.settings import Settings
from logitgate_adapter.wire import Layout, parse_row

_PATIENT = Settings(time_limit_ms=3_600_000)
"""A model in this process has no SageMaker in front of it."""


def decide(
    file: Annotated[
        Path | None, Argument(help="Rows as JSON Lines or JSON; - for standard input.")
    ] = None,
    state: Annotated[str | None, Option(help="What the decision is about.")] = None,
    question: Annotated[str | None, Option(help="What to decide.")] = None,
    option: Annotated[
        list[str] | None, Option(metavar="ID=TEXT", help="An option; give 2 to 16.")
    ] = None,
    layout: Annotated[Layout | None, Option(help="[default: state-first]")] = None,
    model: options.Model = None,
    gguf: options.Gguf = None,
    prompt: options.Prompt = None,
    url: options.Url = None,
    endpoint: options.Endpoint = None,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Make one decision from flags, or a file of them.

    With a FILE, flags fill in what a row lacks. --json prints one result per line.
    """
    from logitgate import client
    from logitgate.cli.targets import Target

    flags = {"state": state, "question": question, "options": _options(option), "layout": layout}
    given = {key: value for key, value in flags.items() if value is not None}
    rows = read_rows(file, given) if file else [_single_row(given)]
    target = Target(
        manifests=manifests, model=model, gguf=gguf, prompt=prompt, url=url, endpoint=endpoint
    )
    status = 0
    with closing(target.connect(_PATIENT)) as transport:
        for row in rows:
            try:
                result = client.decide(transport, row)
            except client.RefusedError as error:
                status = max(status, error.exit_status)
                print(one_line(f"error: [{row['id']}] {error}", 400), file=sys.stderr)
                if as_json:
                    print(json.dumps({"id": row["id"], "error": str(error), "code": error.code}))
                continue
            if as_json:
                print(json.dumps(result), flush=True)
            else:
                show_result(row, result)
    raise typer.Exit(status)


def _options(flags: list[str] | None) -> list[dict[str, str]] | None:
    """A flag that does not start with an id and "=" is both the id and the text."""
    pairs = [re.fullmatch(r"([\w .:/-]+)=(.+)", flag, re.DOTALL) or flag for flag in flags or []]
    named = [(pair, pair) if isinstance(pair, str) else pair.groups() for pair in pairs]
    return [{"id": name, "description": text} for name, text in named] or None


def _single_row(given: dict[str, Any]) -> dict[str, Any]:
    if not given.keys() >= {"state", "question", "options"}:
        raise InputError("give a FILE, or --state, --question and two or more --option ID=TEXT")
    row = {"id": "1", **given}
    try:
        parse_row(row)
    except RequestError as error:
        raise InputError(str(error)) from None
    return row
