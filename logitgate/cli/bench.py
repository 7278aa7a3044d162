"""`logitgate bench`"""

import json
import secrets
from contextlib import closing
from dataclasses import asdict
from itertools import count, cycle
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from logitgate.cli import flags, options
from logitgate.cli.display import one_line, warn
from logitgate.errors import InputError
from logitgate_adapter.contract.errors import Code
from logitgate_adapter.contract.settings import Settings

if TYPE_CHECKING:
    from logitgate.bulk.bench import Step
    from logitgate.cli.sizing import SizingFlags
    from logitgate.client.transports import Transport

MAX_RATE = 2000
"""The most calls a second that one Python process can send."""
_COLUMNS = "offered/s answered/s p50_ms p95_ms p99_ms calls rejected failed sent/call reused"


def bench(
    file: Annotated[
        Path | None, Argument(help="Rows to send in turn. Without it, unrelated 160-token rows.")
    ] = None,
    rates: Annotated[
        str | None,
        Option(metavar="1,2,4", help="Calls a second. Without it, they rise until p95 is missed."),
    ] = None,
    seconds: Annotated[float, Option(min=0.1, max=3600, help="How long to run at each rate.")] = 20,
    p95_ms: Annotated[
        float | None,
        Option(min=0, help="The p95 latency to stay within. [default: 5 times a lone call's]"),
    ] = None,
    retries: Annotated[int, Option(min=0, max=6, help="Retries after a retryable refusal.")] = 2,
    model: options.Model = None,
    gguf: options.Gguf = None,
    prompt: options.Prompt = None,
    url: options.Url = None,
    endpoint: options.Endpoint = None,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
    decision: options.Decision = None,
    state_column: options.StateColumn = None,
    id_column: options.IdColumn = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    question: options.Question = None,
    option: options.Options = None,
    layout: options.PromptLayout = None,
    threads: options.Threads = None,
    size_for: Annotated[
        float | None,
        Option(metavar="RATE", help="Say how many instances carry this many calls a second."),
    ] = None,
    instances: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The target's instances. An endpoint reports its own."),
    ] = None,
    instance_type: flags.InstanceType = None,
    hourly_price: flags.HourlyPrice = None,
) -> None:
    """Offer load at rising rates, and find the highest that holds a p95. Exits 1 if none does.

    With --size-for, it also says how many instances carry that rate, and what they cost a month.
    """
    from logitgate.bulk.bench import climb, highest_rate, run_step, sample_row, single_call_ms
    from logitgate.bulk.rows import read_rows
    from logitgate.cli.targets import CommandTarget

    wanted = _sizing_flags(size_for, instances, instance_type, hourly_price)

    def tell(text: str) -> None:
        if not as_json:
            print(text, flush=True)

    # A random id goes into the sample rows, so that no run finds an earlier run's rows cached.
    chosen, run = _parse_rates(rates), secrets.token_hex(4)
    reading = options.file_options(state_column, id_column, sheet, encoding)
    options.require_file(file, reading)
    fields = options.row_defaults(decision, question, option, layout)
    if not file and fields.keys() - {"name"}:
        raise InputError("the sample rows have their own question and options", "give a FILE")
    given = cycle(read_rows(file, fields, options=reading, warn=warn)) if file else None
    target = CommandTarget(
        manifests=manifests,
        model=model,
        gguf=gguf,
        prompt=prompt,
        url=url,
        endpoint=endpoint,
        threads=threads,
    )
    with closing(target.connect(Settings())) as transport:
        name = decision or (None if given else _needed_decision(transport))
        rows = given or (sample_row(f"{run}-{n}", name) for n in count())
        single_ms = single_call_ms(transport, rows)
        limit_ms = round(5 * single_ms) if p95_ms is None else p95_ms
        before = wanted and wanted.measured(target)

        def measure(rate: float, seconds: float) -> "Step":
            step = run_step(transport, rows, rate=rate, seconds=seconds, retries=retries)
            tell(_describe(step))
            return step

        tell(f"A lone call takes {single_ms:.0f} ms.\n{_line(_COLUMNS.split())}")
        steps = [measure(rate, seconds) for rate in chosen] or climb(
            measure, single_ms, p95_ms=limit_ms, seconds=seconds, most=MAX_RATE
        )
        best = highest_rate(steps, limit_ms)
        tell(
            f"The highest rate tried that holds a p95 of {limit_ms:g} ms is {best:g} a second."
            if best
            else f"The lowest rate tried does not hold a p95 of {limit_ms:g} ms."
        )
        report: dict[str, Any] = {
            "single_call_ms": single_ms,
            "p95_ms": limit_ms,
            "highest_rate": best,
            "steps": [asdict(step) for step in steps],
        }
        if wanted and before:
            from logitgate.bulk.sizing import run_trials
            from logitgate.cli.sizing import SizingReport

            trials = []
            if not chosen and (best or single_ms <= limit_ms):
                tell("Longer trials now look for a rate that lasts. Each may take ten minutes.")
                trials = run_trials(measure, steps, p95_ms=limit_ms, seconds=seconds)
            sizing = SizingReport(
                rate=wanted.rate,
                p95_ms=limit_ms,
                single_ms=single_ms,
                steps=steps,
                trials=trials,
                before=before,
                after=wanted.measured(target),
            )
            tell("\n".join([sizing.summary(), *sizing.notes()]))
            report["sizing"], best = sizing.as_json(), sizing.size.instances
    if as_json:
        print(json.dumps(report))
    raise typer.Exit(0 if best else 1)


def _sizing_flags(
    rate: float | None, instances: int | None, instance_type: str | None, price: float | None
) -> "SizingFlags | None":
    if rate is None:
        if (instances, instance_type, price) != (None, None, None):
            raise InputError(
                "--instances, --instance-type and --hourly-price are for sizing",
                "add --size-for with the calls a second to carry",
            )
        return None
    from logitgate.cli.sizing import SizingFlags

    return SizingFlags(
        rate=rate, instances=instances, instance_type=instance_type, hourly_price=price
    )


def _needed_decision(transport: "Transport") -> str | None:
    """Returns a learned decision's name if the target takes no questions, and otherwise None."""
    from logitgate import client
    from logitgate.bulk.bench import sample_row
    from logitgate.client.features import learned_decision

    try:
        client.decide(transport, sample_row("first"))
    except client.BadRequestError as error:
        if error.code == Code.NOT_LEARNED:
            return learned_decision(transport)
        raise
    return None


def _parse_rates(text: str | None) -> list[float]:
    if text is None:
        return []
    try:
        rates = sorted(map(float, text.split(",")))
    except ValueError:
        rates = []
    if not rates or not all(0 < rate <= MAX_RATE for rate in rates):
        raise InputError(f"--rates takes numbers above 0 and up to {MAX_RATE}, as in 0.5,1,2")
    return rates


def _describe(step: "Step") -> str:
    latencies = [
        "-" if ms is None else f"{ms:.0f}" for ms in (step.p50_ms, step.p95_ms, step.p99_ms)
    ]
    counts = map(str, (step.calls, step.rejections, step.failures))
    shares = [f"{step.retry_amplification:.2f}", f"{step.reused_share:.0%}"]
    line = _line([f"{step.rate:g}", f"{step.throughput:.2f}", *latencies, *counts, *shares])
    if step.first_failure:
        line += "\n" + one_line(f"  first failure: {step.first_failure}", 200)
    return line


def _line(cells: list[str]) -> str:
    names = _COLUMNS.split()
    return "  ".join(cell.rjust(len(name)) for cell, name in zip(cells, names, strict=True))
