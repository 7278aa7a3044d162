"""`logitgate audit`"""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from logitgate.cli import options
from logitgate.terminal import DEFAULT_MANIFESTS


def audit(
    name: Annotated[str, Argument(metavar="DECISION")],
    outcomes: Annotated[
        list[Path] | None,
        Argument(help="Filled sheets, or one file of ids and labels. With none, only drift."),
    ] = None,
    *,
    logs: options.LogFlags,
    reading: options.OutcomeFileFlags,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Join DECISION's logged answers with their OUTCOMES: does the certificate still hold?"""
    source = logs.source(manifests)
    from logitgate.reports import audit as report
    from logitgate.traffic.audit import audit

    found = audit(manifests, name, source, outcomes or (), reading.options())
    print(json.dumps(report.as_json(found)) if as_json else report.as_text(found))
    raise typer.Exit(found.verdict.exit_status)
