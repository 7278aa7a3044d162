"""`logitgate smoke`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from logitgate.cli import options
from logitgate.cli.display import findings_json, say, show_findings
from logitgate.errors import InputError
from logitgate.terminal import DEFAULT_MANIFESTS

DEFAULT_REPORT = Path("reports/smoke.md")


def smoke(
    target: Annotated[
        str | None,
        typer.Argument(
            help="ENV, ENV/NAME, or an endpoint's SageMaker name. "
            "With --all, the default is every environment."
        ),
    ] = None,
    wait: Annotated[
        int,
        typer.Option(metavar="SECONDS", min=0, max=3600, help="How long to wait for CloudWatch."),
    ] = 300,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
    everything: Annotated[
        bool,
        typer.Option("--all", help="Also write a report that is safe to attach to a public bug."),
    ] = False,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            dir_okay=False,
            help=f"Where --all writes its report. [default: {DEFAULT_REPORT}]",
        ),
    ] = None,
) -> None:
    """Check live endpoints: release, identity, device, one request, logs and metrics."""
    if report and not everything:
        raise InputError("only --all writes a report", "add --all")
    if target is None and not everything:
        raise InputError(
            "smoke needs a target", "name an environment or an endpoint, or pass --all"
        )
    from logitgate.files.writing import write_whole
    from logitgate.operations.findings import exit_status
    from logitgate.operations.selection import select
    from logitgate.operations.smoke import smoke
    from logitgate.operations.smoke_report import smoke_all

    if sys.stderr.isatty():
        say(f"Sending requests, then waiting up to {wait} s for CloudWatch")
    report = report or DEFAULT_REPORT
    if everything:
        found = smoke_all(manifests, target, wait_seconds=wait, say=say)
        findings = found.findings
    else:
        findings = smoke(*select(manifests, target or ""), wait_seconds=wait, say=say)
    if as_json:
        print(findings_json(findings, **{"report": str(report)} if everything else {}))
    elif findings:
        show_findings(findings)
    else:
        print("No environment has an endpoint.")
    if everything:
        write_whole(report, found.markdown().encode())
        say(f"Wrote {report}. Attach that to a bug, and not this output, which names your account.")
    raise typer.Exit(exit_status(findings))
