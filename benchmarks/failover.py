"""Calls through boto3 while a real primary is first overloaded and then killed."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count
from unittest.mock import patch

import boto3

from logitgate.bulk.sample_rows import sample_row, words
from logitgate.client import Answer, BadRequestError, Client, LogitgateError
from logitgate.client.bodies import encode
from logitgate.client.transports import HttpTransport, UnreachableError
from tests.support import file_server
from tests.support.processes import serve
from tests.support.qwen import random_qwen
from tests.support.sagemaker_runtime import SageMakerRuntime

CALLS = 1000
BAD_CALLS = 50
CALLERS = 4


@dataclass(frozen=True)
class Phase:
    answered_by: Counter[str]
    """The valid calls, counted by the endpoint that answered or the error that they ended in."""
    requests: int
    """How many requests were sent for those calls."""
    primary_statuses: Counter[int]
    """The statuses that the primary's container gave. The status is 0 once it is dead."""
    bad_calls_refused: int
    sent_after_refusal: int


class _Recording(SageMakerRuntime):
    def __init__(self) -> None:
        super().__init__()
        self.log: list[tuple[str, str, int]] = []
        """Each request's endpoint, row and status."""

    def answer(self, request: file_server.Seen) -> file_server.Answer:
        answer = super().answer(request)
        status = json.loads(answer.body).get("OriginalStatusCode", answer.status)
        row = json.loads(request.body)["decision"]["id"]
        self.log.append((request.path.split("/")[2], row, status))
        return answer


def measure_failover() -> dict[str, Phase]:
    options = ["--gguf", random_qwen(), "--cpu", "--threads", 1]
    full = ["--max-wait-ms", 0, "--time-limit-ms", 3_600_000, "--cache-mb", 0]
    with serve(*options, *full) as primary, serve(*options) as spare, _Recording() as runtime:
        runtime.containers = {"primary": primary.url, "fallback": spare.url}
        session = boto3.Session("mock", "mock", region_name="us-east-1")
        with patch.dict("os.environ", {runtime.VARIABLE: runtime.url}):
            client = Client.for_endpoint("primary", fallback="fallback", session=session)
        threading.Thread(target=_flood, args=[primary.url], daemon=True).start()
        with client:
            overloaded = _phase(client, runtime, "overloaded")
            primary.process.kill()
            return {"overloaded": overloaded, "killed": _phase(client, runtime, "killed")}


def _flood(url: str) -> None:
    """Another caller keeps the engine full, until it dies."""
    with closing(HttpTransport(url)) as transport, suppress(UnreachableError):
        for turn in count():
            rows = [sample_row(n) | {"state": words(3000, (turn, n))} for n in range(8)]
            transport.send(encode({"decisions": rows}))


def _phase(client: Client, runtime: _Recording, name: str) -> Phase:
    def call(number: int) -> Answer | LogitgateError:
        try:
            if number % (CALLS // BAD_CALLS + 1) == 0:  # Only a server can know that this is bad.
                return client.decide("absent", "state", id=f"bad-{number}")
            return client.ask(words(14, (name, number)), "Which?", {"a": "One", "b": "Two"})
        except LogitgateError as error:
            return error

    runtime.log.clear()
    with ThreadPoolExecutor(CALLERS) as pool:
        outcomes = list(pool.map(call, range(1, (CALLS + BAD_CALLS) // 2 + 1)))
    refused: set[str] = set()
    again = 0
    for _, row, status in runtime.log:
        again += row in refused
        refused |= {row} if status == 400 else set()
    good = [it for it in outcomes if not isinstance(it, BadRequestError)]
    return Phase(
        answered_by=Counter(it.endpoint if isinstance(it, Answer) else str(it) for it in good),
        requests=sum(not row.startswith("bad-") for _, row, _ in runtime.log),
        primary_statuses=Counter(status for asked, _, status in runtime.log if asked == "primary"),
        bad_calls_refused=len(outcomes) - len(good),
        sent_after_refusal=again,
    )
