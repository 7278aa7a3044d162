"""`logitgate rollback` and `logitgate history`. Both work even if the manifest is broken."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import say
from logitgate.cli.entries import show_entry
from logitgate.errors import InputError
from logitgate.files.text import decode

if TYPE_CHECKING:
    from logitgate.aws.account import Aws

_Environment = Annotated[str, Argument(metavar="ENV")]
_Region = Annotated[
    str | None,
    Option(metavar="NAME", help="The region. [default: the environment's, or else yours]"),
]


def rollback(
    environment: _Environment,
    to: Annotated[
        str | None, Option(metavar="RELEASE", help="An id from logitgate history, or its start.")
    ] = None,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="The reason, for the history.")
    ] = None,
    region: _Region = None,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Put ENV's previous releases back, with no synthesis, build or download."""
    from logitgate.promotion.rollback import rollback

    entry = rollback(
        _connect(environment, region, manifests), environment, say, to=to, reason=reason
    )
    if as_json:
        print(entry.model_dump_json())
    else:
        show_entry(entry)


def history(
    environment: _Environment,
    region: _Region = None,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Show who released what in ENV, on which evidence. The latest comes last."""
    from logitgate.promotion.rollback import open_history

    found = open_history(_connect(environment, region, manifests), environment)
    pending, live = found.pending(), found.live()
    if as_json:
        entries = [entry.model_dump(mode="json") for entry in found.entries]
        unfinished = pending and pending.model_dump(mode="json")
        print(json.dumps({"entries": entries, "pending": unfinished, "live": live.model_dump()}))
        return
    for entry in found.entries:
        show_entry(entry)
    if pending:
        print(f"A {pending.action} by {pending.by} has not finished.")
    elif live.endpoints != (found.last.endpoints if found.last else {}):
        serving = ", ".join(f"{name} {served}" for name, served in live.endpoints.items())
        print(f"After a plain cdk deploy or destroy, {environment} serves {serving or 'nothing'}.")


def _connect(environment: str, region: str | None, manifests: Path) -> "Aws":
    """Connects to `region`, or else to the one in the environment's file.

    It searches the file for that one line, so the rest of the file may be broken.
    """
    from logitgate.aws.account import Aws

    if not re.fullmatch("[a-z0-9-]+", environment):
        raise InputError(f'"{environment}" is not an environment\'s name', "write one such as prod")
    for path in manifests.glob(f"environments/{environment}.[yY]*[lL]"):
        text = decode(path.read_bytes(), str(path), errors="replace")
        if stated := re.search(r"(?m)^region: *['\"]?([a-zA-Z]+(?:-[a-zA-Z]+)+-\d+)", text):
            region = region or stated[1].lower()
    return Aws(region)
