"""`logitgate audit`"""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from logitgate.cli import options
from logitgate.errors import InputError
from logitgate.terminal import DEFAULT_MANIFESTS


def audit(
    name: Annotated[str, Argument(metavar="DECISION")],
    outcomes: Annotated[
        Path | None,
        Argument(help="A file of ids and their right options. Without it, only drift is checked."),
    ] = None,
    *,
    endpoint: Annotated[
        str | None, Option(metavar="ENV/NAME", help="Read this endpoint's log in CloudWatch.")
    ] = None,
    log: options.Log = None,
    since: options.Since = None,
    reading: options.OutcomeFileFlags,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Join DECISION's logged answers with their OUTCOMES: does the certificate still hold?"""
    if bool(endpoint) == bool(log):
        raise InputError("give one of --endpoint ENV/NAME and --log FILE")
    start = options.log_start(since, saved=bool(log))
    from logitgate.reports import audit as report
    from logitgate.traffic.audit import audit
    from logitgate.traffic.log import LogSource

    source = LogSource(files=log or (), endpoint=endpoint or "", manifests=manifests, since=start)
    found = audit(manifests, name, source, outcomes, reading.options())
    print(json.dumps(report.as_json(found)) if as_json else report.as_text(found))
    raise typer.Exit(found.verdict.exit_status)
