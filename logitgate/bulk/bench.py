"""Measures a target under open-loop load.

Calls start on schedule, whether or not earlier ones have been answered.
"""

import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from logitgate import client
from logitgate.client.transports import Reply, Transport
from logitgate.errors import LogitgateError
from logitgate.evidence.probes import THROUGH_MODEL
from logitgate.terminal import Say, one_line
from logitgate_adapter.contract.wire import is_named

MAX_IN_FLIGHT = 512
"""The most calls at once. Others wait, but their latency still counts from when they were due."""
MAX_RATE = 2000
"""The most calls a second that one Python process can send."""
MAX_STEPS = 12
GROWTH = 1.5

Rows = Iterator[Mapping[str, Any]]

_COLUMNS = "offered/s answered/s p50_ms p95_ms p99_ms calls rejected failed sent/call reused"


@dataclass(frozen=True, kw_only=True)
class Call:
    """The record of one call, which may have taken several requests."""

    due: float
    ended: float
    requests: int
    rejections: int
    result: Mapping[str, Any] | None
    error: LogitgateError | None


@dataclass(frozen=True, kw_only=True)
class Step:
    """The measurements at one rate. A percentile that falls on an unanswered call is None."""

    rate: float
    calls: int
    answered: int
    throughput: float
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    rejections: int
    """The number of requests, including retries, that got a retryable refusal."""
    failures: int
    """The number of calls that ended in anything but an answer or a retryable refusal."""
    first_failure: str | None
    retry_amplification: float
    """The average number of requests per call."""
    reused_share: float
    """The share of prompt tokens that were reused.

    Repeated rows raise it and flatter the server.
    """

    def holds(self, p95_ms: float) -> bool:
        """Returns whether the 95th-percentile latency stayed within the limit."""
        return self.p95_ms is not None and self.p95_ms <= p95_ms


Measure = Callable[[float, float], Step]
"""Offers a rate for a number of seconds."""


class LoadTest:
    """Offers rows to a target at several rates, and tells a line of a table for each."""

    def __init__(
        self,
        transport: Transport,
        rows: Rows,
        *,
        seconds: float,
        p95_ms: float | None,
        retries: int,
        tell: Say,
    ) -> None:
        rows = (row | {"synthetic": True} if is_named(row) else row for row in map(dict, rows))
        self._transport, self._rows, self._retries = transport, rows, retries
        self.seconds, self.tell = seconds, tell
        self.single_ms = single_call_ms(transport, rows)
        self.p95_ms = round(5 * self.single_ms) if p95_ms is None else p95_ms
        self.steps: list[Step] = []

    @property
    def highest_rate(self) -> float | None:
        return highest_rate(self.steps, self.p95_ms)

    def run(self, rates: Sequence[float]) -> None:
        """Measures these rates, or else rising ones until the p95 is missed."""
        self.tell(f"A lone call takes {self.single_ms:.0f} ms.\n{_line(_COLUMNS.split())}")
        self.steps = [self.measure(rate, self.seconds) for rate in rates] or climb(
            self.measure, self.single_ms, p95_ms=self.p95_ms, seconds=self.seconds, most=MAX_RATE
        )
        limit = f"a p95 of {self.p95_ms:g} ms"
        self.tell(
            f"The highest rate tried that holds {limit} is {self.highest_rate:g} a second."
            if self.highest_rate
            else f"The lowest rate tried does not hold {limit}."
        )

    def measure(self, rate: float, seconds: float) -> Step:
        step = run_step(
            self._transport, self._rows, rate=rate, seconds=seconds, retries=self._retries
        )
        self.tell(_describe(step))
        return step

    def as_json(self) -> dict[str, Any]:
        return {
            "single_call_ms": self.single_ms,
            "p95_ms": self.p95_ms,
            "highest_rate": self.highest_rate,
            "steps": [asdict(step) for step in self.steps],
        }


def run_step(
    transport: Transport, rows: Rows, *, rate: float, seconds: float, retries: int
) -> Step:
    """Makes `rate` calls a second for `seconds`, at random times, and measures them."""
    # Given their number, the arrivals of a Poisson process are uniform over the interval.
    arrivals = random.Random(rate)
    offsets = sorted(arrivals.uniform(0, seconds) for _ in range(max(1, round(rate * seconds))))
    pool, futures, start = ThreadPoolExecutor(MAX_IN_FLIGHT), [], time.monotonic()
    try:
        for offset, row in zip(offsets, rows, strict=False):
            time.sleep(max(0, start + offset - time.monotonic()))
            futures.append(pool.submit(_call, transport, row, start + offset, retries))
        calls = [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return summarize(
        calls, rate=rate, seconds=max(seconds, *(call.ended - start for call in calls))
    )


def single_call_ms(transport: Transport, rows: Rows) -> float:
    """Returns the median latency of five calls made in turn.

    None of them skips the model, as the rows that it reads set the p95. Raises if the target does
    not answer.
    """
    times = []
    for row in islice(rows, 5):
        started = time.monotonic()
        client.decide(transport, {**row, **THROUGH_MODEL} if is_named(row) else row)
        times.append(1000 * (time.monotonic() - started))
    return statistics.median(times)


def rising_rates(single_ms: float) -> list[float]:
    """Returns the rates to try, from a quarter of one server's capacity to about 20 times it."""
    return [float(f"{250 / single_ms * GROWTH**step:.3g}") for step in range(MAX_STEPS)]


def climb(
    measure: Measure, single_ms: float, *, p95_ms: float, seconds: float, most: float = math.inf
) -> list[Step]:
    """Measures rising rates, until one misses the p95 or is `most`."""
    steps = []
    for rate in rising_rates(single_ms):
        steps.append(measure(min(rate, most), seconds))
        if rate >= most or not steps[-1].holds(p95_ms):
            break
    return steps


def highest_rate(steps: Sequence[Step], p95_ms: float) -> float | None:
    """Returns the highest rate that met the latency limit, as did every rate below it."""
    best = None
    for step in sorted(steps, key=lambda step: step.rate):
        if not step.holds(p95_ms):
            break
        best = step.rate
    return best


def percentile(values: Sequence[float], share: float) -> float:
    """Returns a percentile by the nearest-rank method."""
    return sorted(values)[math.ceil(share * len(values)) - 1]


def summarize(calls: Sequence[Call], *, rate: float, seconds: float) -> Step:
    results = [call.result for call in calls if call.result]
    latencies = [1000 * (call.ended - call.due) if call.result else math.inf for call in calls]
    ranked = [percentile(latencies, share) for share in (0.5, 0.95, 0.99)]
    p50, p95, p99 = (value if math.isfinite(value) else None for value in ranked)
    failures = [str(call.error) for call in calls if call.error and call.rejections < call.requests]
    tokens = sum(result.get("input_tokens", 0) for result in results)
    return Step(
        rate=rate,
        calls=len(calls),
        answered=len(results),
        throughput=len(results) / seconds,
        p50_ms=p50,
        p95_ms=p95,
        p99_ms=p99,
        rejections=sum(call.rejections for call in calls),
        failures=len(failures),
        first_failure=next(iter(failures), None),
        retry_amplification=sum(call.requests for call in calls) / len(calls),
        reused_share=sum(result.get("reused_tokens", 0) for result in results) / max(tokens, 1),
    )


class _Counting:
    """Wraps a transport, to count the requests and rejections of one call."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.requests = self.rejections = 0

    def send(self, body: bytes) -> Reply:
        self.requests += 1
        reply = self._transport.send(body)
        self.rejections += reply.retryable
        return reply

    def close(self) -> None:
        """Does nothing, because the wrapped transport is shared with other calls."""


def _call(transport: Transport, row: Mapping[str, Any], due: float, retries: int) -> Call:
    counting, result, error = _Counting(transport), None, None
    try:
        result = client.decide(counting, row, retries=retries)
    except LogitgateError as failure:
        error = failure
    return Call(
        due=due,
        ended=time.monotonic(),
        requests=counting.requests,
        rejections=counting.rejections,
        result=result,
        error=error,
    )


def _describe(step: Step) -> str:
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
