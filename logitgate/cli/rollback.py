"""`logitgate rollback` and `logitgate history`. Both work even if the manifest is broken."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import say
from logitgate.terminal import DEFAULT_MANIFESTS, printable

if TYPE_CHECKING:
    from logitgate.promotion.history import HistoryEntry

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
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Put ENV's previous releases back, with no synthesis, build or download."""
    from logitgate.promotion.rollback import connect_to, rollback

    entry = rollback(
        connect_to(environment, region, manifests), environment, say, to=to, reason=reason
    )
    if as_json:
        print(entry.model_dump_json())
    else:
        _show_entry(entry)


def history(
    environment: _Environment,
    region: _Region = None,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Show who released what in ENV, on which evidence. The latest comes last."""
    from logitgate.promotion.rollback import connect_to, open_history

    found = open_history(connect_to(environment, region, manifests), environment)
    pending, live = found.pending(), found.live()
    if as_json:
        entries = [entry.model_dump(mode="json") for entry in found.entries]
        unfinished = pending and pending.model_dump(mode="json")
        print(json.dumps({"entries": entries, "pending": unfinished, "live": live.model_dump()}))
        return
    for entry in found.entries:
        _show_entry(entry)
    if pending:
        print(f"A {pending.action} by {pending.by} has not finished.")
    elif live.endpoints != (found.last.endpoints if found.last else {}):
        serving = ", ".join(f"{name} {served}" for name, served in live.endpoints.items())
        print(f"After a plain cdk deploy or destroy, {environment} serves {serving or 'nothing'}.")


def _show_entry(entry: "HistoryEntry") -> None:
    by = f" by {entry.by}" if entry.by else ", as cdk deploy left it"
    print(f"{entry.releases}  {entry.time}  {entry.action}{by}")
    details = [f"{name}: {served}" for name, served in entry.endpoints.items()]
    details += [f"evidence: {path}" for path in entry.evidence]
    details += [
        f"{key}: {it}" for key in ("commit", "override", "reason") if (it := getattr(entry, key))
    ]
    details += [f"held back: what {hold.endpoint} served before" for hold in entry.holds]
    for detail in details:
        print(f"  {printable(detail)}")
