"""`logitgate bench`"""

import json
from contextlib import closing
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import say, warn
from logitgate.errors import InputError
from logitgate.terminal import DEFAULT_MANIFESTS
from logitgate_adapter.contract.settings import Settings


def bench(
    file: Annotated[
        Path | None, Argument(help="Rows to send in turn. Without it, unrelated 160-token rows.")
    ] = None,
    *,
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
    size_for: Annotated[
        float | None,
        Option(metavar="RATE", help="Say how many instances carry this many calls a second."),
    ] = None,
    instances: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The target's instances. An endpoint reports its own."),
    ] = None,
    target: options.TargetFlags,
    wording: options.WordingFlags,
    reading: options.RowFileFlags,
    pricing: options.PricingFlags,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Offer load at rising rates, and find the highest that holds a p95. Exits 1 if none does.

    With --size-for, it also says how many instances carry that rate, and what they cost a month.
    """
    from logitgate.bulk import sizing
    from logitgate.bulk.bench import MAX_RATE, LoadTest
    from logitgate.bulk.rows import read_rows
    from logitgate.bulk.sample_rows import sample_rows

    if size_for is None and (instances or options.given(pricing)):
        raise InputError(
            "--instances, --instance-type and --hourly-price are for sizing",
            "add --size-for with the calls a second to carry",
        )
    if size_for is not None and not 0 < size_for <= sizing.MAX_WANTED_RATE:
        most = f"{sizing.MAX_WANTED_RATE:,}"
        raise InputError(f"--size-for takes the calls a second, above 0 and up to {most}")
    stated, chosen = pricing.stated(), _parse_rates(rates, MAX_RATE)
    how, fields = reading.options_of(file, manifests, wording.decision), wording.row_fields()
    if not file and wording.own_fields():
        raise InputError("the sample rows have their own question and options", "give a FILE")
    given = cycle(read_rows(file, fields, options=how, warn=warn)) if file else None

    def tell(text: str) -> None:
        if not as_json:
            print(text, flush=True)

    loaded, sized = target.within(manifests), None
    with closing(loaded.connect(Settings())) as transport:
        rows = given or sample_rows(transport, wording.decision)
        test = LoadTest(transport, rows, seconds=seconds, p95_ms=p95_ms, retries=retries, tell=tell)
        if size_for:
            measured = partial(sizing.measured_instances, loaded, stated, instances, say)
            sized = sizing.size_for(size_for, test, chosen, measured)
            tell("\n".join([sized.summary(), *sized.notes()]))
        else:
            test.run(chosen)
    if as_json:
        print(json.dumps(test.as_json() | ({"sizing": sized.as_json()} if sized else {})))
    raise typer.Exit(0 if (sized.size.instances if sized else test.highest_rate) else 1)


def _parse_rates(text: str | None, most: int) -> list[float]:
    if text is None:
        return []
    try:
        rates = sorted(map(float, text.split(",")))
    except ValueError:
        rates = []
    if not rates or not all(0 < rate <= most for rate in rates):
        raise InputError(f"--rates takes numbers above 0 and up to {most}, as in 0.5,1,2")
    return rates
