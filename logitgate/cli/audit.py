"""`logitgate audit`"""

import json
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from logitgate.cli import flags, options
from logitgate.errors import InputError


def audit(
    name: Annotated[str, Argument(metavar="DECISION")],
    outcomes: Annotated[
        Path | None,
        Argument(help="A file of ids and their right options. Without it, only drift is checked."),
    ] = None,
    endpoint: Annotated[
        str | None, Option(metavar="ENV/NAME", help="Read this endpoint's log in CloudWatch.")
    ] = None,
    log: flags.Log = None,
    since: flags.Since = None,
    id_column: options.IdColumn = None,
    label_column: options.LabelColumn = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Join DECISION's logged answers with their OUTCOMES: does the certificate still hold?"""
    if bool(endpoint) == bool(log):
        raise InputError("give one of --endpoint ENV/NAME and --log FILE")
    start = flags.log_start(since, saved=bool(log))
    from logitgate.manifest import load_decision, load_decisions
    from logitgate.reports import audit as audit_display
    from logitgate.traffic import log as decision_log
    from logitgate.traffic.audit import audit
    from logitgate.traffic.outcomes import read_outcomes_by_decision

    decision, settled = load_decision(manifests, name), {}
    if outcomes:
        settled = read_outcomes_by_decision(
            outcomes,
            {name: decision},
            load_decisions(manifests).keys() - {name},
            id_column=id_column,
            label_column=label_column,
            sheet=sheet,
            encoding=encoding,
        ).get(name, {})
    sources = list(map(decision_log.file_lines, log or []))
    if endpoint:
        from logitgate.aws.account import Aws
        from logitgate.client.sagemaker import locate

        address = locate(endpoint, manifests)
        sources = [decision_log.endpoint_lines(Aws(address.region), address.name, name, start)]
    answers = decision_log.answers(chain(*sources), name)
    found = audit(manifests, name, decision, (a for a in answers if a.time >= start), settled)
    print(json.dumps(audit_display.as_json(found)) if as_json else audit_display.as_text(found))
    raise typer.Exit(found.verdict.exit_status)
