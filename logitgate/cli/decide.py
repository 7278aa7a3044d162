"""`logitgate decide`"""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import progress_display, report_counts, say, show_result, warn
from logitgate.errors import InputError, LogitgateError
from logitgate.terminal import DEFAULT_MANIFESTS, one_line
from logitgate_adapter.contract.errors import RequestError

if TYPE_CHECKING:
    from logitgate.bulk.rows import AnyRow
    from logitgate.client import Client


def decide(
    file: Annotated[
        Path | None,
        Argument(metavar="FILE", help="Rows as JSON Lines, JSON, a table or Parquet; - is stdin."),
    ] = None,
    *,
    state: Annotated[str | None, Option(help="The text to decide on.")] = None,
    field: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=TEXT", help="In place of --state, each field of the decision's state."
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write .jsonl or .csv. A rerun resumes it.")
    ] = None,
    keep_going: Annotated[
        bool, Option("--keep-going", help="Report a malformed row in its place, and go on.")
    ] = False,
    wording: options.WordingFlags,
    target: options.TargetFlags,
    reading: options.RowFileFlags,
    concurrency: options.Concurrency = 1,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Make one decision from flags, or a file of them.

    With a FILE, flags fill in what a row lacks. --json prints one result per line.
    """
    from logitgate.bulk.decide import write_results
    from logitgate.bulk.rows import row_file
    from logitgate.client import patient_policy

    given = wording.row_fields()
    if field and (state is not None or not all("=" in it for it in field)):
        raise InputError("give --field NAME=TEXT for each field, and no --state")
    given |= {} if state is None else {"state": state}
    given |= {"state": dict(it.split("=", 1) for it in field)} if field else {}
    how = reading.options_of(file, manifests, wording.decision)
    with ExitStack() as stack:
        if file:
            source = stack.enter_context(row_file(file, given, options=how, warn=warn))
            total, rows = source.check(allow_bad_rows=keep_going), source.rows()
        else:
            total, rows = 1, iter([_single_row(given)])
        asked = target.within(manifests)
        policy = replace(patient_policy(), concurrency=concurrency)
        client = stack.enter_context(asked.client(policy))
        if out:
            with progress_display(unit="rows") as progress:
                counts = write_results(client, rows, total, out, asked.name, say, progress)
            status = report_counts(counts, out, as_json=as_json)
        else:
            status = _print(client, rows, as_json=as_json)
    raise typer.Exit(status)


def _print(client: "Client", rows: Iterator["AnyRow"], *, as_json: bool) -> int:
    from logitgate.bulk.decide import outcomes, record_of

    status = 0
    for row, outcome in outcomes(client, rows):
        record = record_of(row, outcome)
        if isinstance(outcome, LogitgateError):
            status = max(status, outcome.exit_status)
            say(one_line(f"error: [{record['id']}] {outcome}", 400))
        elif isinstance(row, dict) and not as_json:
            show_result(row, record)
        if as_json:
            print(json.dumps(record), flush=True)
    return status


def _single_row(given: dict[str, Any]) -> dict[str, Any]:
    from logitgate.client.bodies import check_row

    if "state" not in given or not ("name" in given or given.keys() >= {"question", "options"}):
        raise InputError(
            "give a FILE, or --state with --decision NAME, "
            "or --state, --question and two or more --option ID=TEXT"
        )
    row = {"id": "1", **given}
    try:
        check_row(row)
    except RequestError as error:
        raise InputError(error.cause, error.fix, error.code) from None
    return row
