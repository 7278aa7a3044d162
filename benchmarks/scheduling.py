"""What the queue does beside a long request, and under more load than it can serve."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from logitgate import client
from logitgate.bulk import bench
from logitgate.bulk.sample_rows import sample_row, words
from logitgate.client.transports import Transport

SHORT_ROWS = 10


def short_row_p95(transport: Transport, *, gap: float, overtaking: bool) -> float:
    """Short rows arrive every `gap` seconds from the start of one 3,000-token row.

    Without `overtaking`, the same server gets them one at a time in order of arrival.
    """

    def latency(row: dict[str, object], due: float) -> float:
        client.decide(transport, row, retries=0)
        return time.monotonic() - due

    long = sample_row("long") | {"state": words(2850, ("long", overtaking))}
    with ThreadPoolExecutor(SHORT_ROWS + 1 if overtaking else 1) as pool:
        first, shorts = pool.submit(latency, long, time.monotonic()), []
        for number in range(SHORT_ROWS):
            time.sleep(gap)
            row = sample_row(("short", overtaking, number))
            shorts.append(pool.submit(latency, row, time.monotonic()))
        first.result()
        return bench.percentile([short.result() for short in shorts], 0.95)


def peak_throughput(transport: Transport, seconds: float) -> float:
    """Two callers, so that the engine never waits for the next request."""
    numbers, started = count(), time.monotonic()

    def call_until_done(_: int) -> int:
        calls = 0
        while time.monotonic() < started + seconds:
            client.decide(transport, sample_row(("peak", started, next(numbers))), retries=0)
            calls += 1
        return calls

    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(call_until_done, range(2))) / (time.monotonic() - started)


def overload(transport: Transport, rate: float) -> bench.Step:
    rows = (sample_row(("overload", number)) for number in count())
    return bench.run_step(transport, rows, rate=rate, seconds=30, retries=0)
