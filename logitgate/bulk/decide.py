"""Sends the rows of a file through a client, in order and in constant memory."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from logitgate.bulk.results import ChangedError, ResultFile, ResultLine, result_file
from logitgate.bulk.rows import AnyRow, BadRow, sent_part
from logitgate.client import Answer, Client, Outcome, RefusedError
from logitgate.client.calls import WINDOW_ROWS
from logitgate.client.errors import caused_by_input, refusal
from logitgate.client.transports import Reply
from logitgate.errors import LogitgateError
from logitgate.terminal import Say
from logitgate_build.progress import Progress


def write_results(
    client: Client,
    rows: Iterator[AnyRow],
    total: int,
    out: Path,
    target: str,
    say: Say,
    progress: Progress,
) -> Mapping[str, int]:
    """Writes or resumes a file of results, and returns how many rows are answered and refused."""
    with result_file(out, target) as results:
        if resumed := results.resume(rows):
            check_unchanged(results, client)
            say(f"{out} has {resumed:,} of {total:,} rows already")
        for done in fill(results, client, rows):
            progress("deciding", done, total)
    return results.counts


def outcomes(
    client: Client, rows: Iterator[AnyRow]
) -> Iterator[tuple[AnyRow, Answer | RefusedError]]:
    """Yields each row with its answer or refusal. Any other error, like an outage, is raised."""
    while window := list(islice(rows, WINDOW_ROWS)):
        answers = client.stream(sent_part(row) for row in window if not isinstance(row, BadRow))
        for row in window:
            if isinstance(row, BadRow):
                outcome: Outcome = refusal(Reply.of(row.record(), 400))
            else:
                outcome = next(answers)
            if not isinstance(outcome, Answer | RefusedError):
                raise outcome
            yield row, outcome


def record_of(row: AnyRow, outcome: Answer | RefusedError) -> ResultLine:
    """Returns the line that a results file holds for this row and its outcome."""
    if isinstance(row, BadRow):
        return row.record()
    if isinstance(outcome, RefusedError):
        return {"id": row["id"], "error": str(outcome), "code": outcome.code}
    return {**outcome.result, **({"fallback": outcome.endpoint} if outcome.used_fallback else {})}


def check_unchanged(results: ResultFile, client: Client) -> None:
    """Raises unless the target still answers as it did, by sending it a kept row again."""
    for row, outcome in outcomes(client, iter(results.rows_to_recheck())):
        if isinstance(outcome, Answer):
            results.confirm(row, record_of(row, outcome))
        elif caused_by_input(outcome):
            results.refuse_mixing(f"the target, which now refuses one of their rows ({outcome}),")
        else:
            raise outcome


def fill(results: ResultFile, client: Client, rows: Iterator[AnyRow]) -> Iterator[int]:
    """Scores the rows into `results`, and yields the number written so far after each one.

    An error that is not the row's fault, such as an outage, ends the run and is not recorded.
    """
    try:
        for row, outcome in outcomes(client, rows):
            if isinstance(outcome, RefusedError) and not caused_by_input(outcome):
                raise outcome
            results.confirm(row, record := record_of(row, outcome))
            results.write(row, record)
            yield results.counts.total()
    except ChangedError:
        raise
    except LogitgateError as error:
        cause = f"{error}. {results.counts.total():,} rows are kept"
        raise LogitgateError(cause, "run the same command again to go on", error.code) from None
