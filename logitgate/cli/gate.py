"""`logitgate gate`"""

import json
from typing import Annotated

import typer
from typer import Argument, Option

from logitgate.cli import options
from logitgate.errors import InputError
from logitgate.terminal import DEFAULT_MANIFESTS


def gate(
    environment: Annotated[str, Argument(metavar="ENV")],
    markdown: Annotated[bool, Option("--markdown", help="Report for a pull request.")] = False,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Check, offline, that every decision has passing evidence for every pool of ENV."""
    if markdown and as_json:
        raise InputError("give one of --markdown and --json")
    from logitgate.certification.gate import gate
    from logitgate.manifest import load_manifest
    from logitgate.reports import gate as gate_display

    report = gate(load_manifest(manifests), environment)
    if as_json:
        print(json.dumps(gate_display.as_json(report)))
    else:
        print(gate_display.as_markdown(report) if markdown else gate_display.as_text(report))
    raise typer.Exit(report.verdict.exit_status)
