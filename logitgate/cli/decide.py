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
from logitgate.cli.display import one_line, progress_display, report_counts, say, show_result, warn
from logitgate.errors import InputError, LogitgateError
from logitgate_adapter.contract.errors import RequestError

if TYPE_CHECKING:
    from logitgate.bulk.rows import AnyRow
    from logitgate.client import Client


def decide(
    file: Annotated[
        Path | None,
        Argument(metavar="FILE", help="Rows as JSON Lines, JSON, a table or Parquet; - is stdin."),
    ] = None,
    state: Annotated[str | None, Option(help="The text to decide on.")] = None,
    question: options.Question = None,
    option: options.Options = None,
    layout: options.PromptLayout = None,
    model: options.Model = None,
    gguf: options.Gguf = None,
    prompt: options.Prompt = None,
    url: options.Url = None,
    endpoint: options.Endpoint = None,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
    decision: options.Decision = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write .jsonl or .csv. A rerun resumes it.")
    ] = None,
    keep_going: Annotated[
        bool, Option("--keep-going", help="Report a malformed row in its place, and go on.")
    ] = False,
    concurrency: Annotated[int, Option(min=1, max=256, help="Requests in flight.")] = 1,
    state_column: options.StateColumn = None,
    id_column: options.IdColumn = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    threads: options.Threads = None,
) -> None:
    """Make one decision from flags, or a file of them.

    With a FILE, flags fill in what a row lacks. --json prints one result per line.
    """
    from logitgate.bulk.rows import row_file
    from logitgate.cli.targets import CommandTarget
    from logitgate.client import patient_policy

    given = options.row_defaults(decision, question, option, layout)
    given |= {} if state is None else {"state": state}
    reading = options.file_options(state_column, id_column, sheet, encoding)
    options.require_file(file, reading)
    with ExitStack() as stack:
        if file:
            source = stack.enter_context(row_file(file, given, options=reading, warn=warn))
            total, rows = source.check(allow_bad_rows=keep_going), source.rows()
        else:
            total, rows = 1, iter([_single_row(given)])
        target = CommandTarget(
            manifests=manifests,
            model=model,
            gguf=gguf,
            prompt=prompt,
            url=url,
            endpoint=endpoint,
            threads=threads,
        )
        policy = replace(patient_policy(), concurrency=concurrency)
        client = stack.enter_context(target.client(policy))
        if out:
            status = _write(client, rows, total, out, target.name, as_json=as_json)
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


def _write(
    client: "Client", rows: Iterator["AnyRow"], total: int, out: Path, target: str, *, as_json: bool
) -> int:
    from logitgate.bulk.decide import check_unchanged, fill
    from logitgate.bulk.results import result_file

    with result_file(out, target) as results, progress_display(unit="rows") as progress:
        if resumed := results.resume(rows):
            check_unchanged(results, client)
            say(f"{out} has {resumed:,} of {total:,} rows already")
        for done in fill(results, client, rows):
            progress("deciding", done, total)
    return report_counts(results.counts, out, as_json=as_json)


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
