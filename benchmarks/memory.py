"""The server's resident memory over many mixed requests, on the four-layer model."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from benchmarks.peers import loopback_client
from logitgate.bulk.sample_rows import sample_row, words
from tests.support.processes import resident_mb, serve
from tests.support.qwen import random_qwen

REQUESTS = 5000
CACHE_MB = 64


@dataclass(frozen=True)
class Footprint:
    model_mb: float
    resident_mb: list[float]
    """The resident size after each hundred requests."""


def measure_memory() -> Footprint:
    gguf, resident = random_qwen(), []
    with (
        serve("--gguf", gguf, "--cache-mb", CACHE_MB, "--cpu") as server,
        loopback_client(server.url) as http,
        ThreadPoolExecutor(4) as pool,
    ):

        def send(number: int) -> None:
            body, status = _mixed_request(number)
            assert http.post("/invocations", json=body).status_code == status

        for start in range(0, REQUESTS, 100):
            list(pool.map(send, range(start, start + 100)))
            resident.append(resident_mb(server.process.pid))
    return Footprint(gguf.stat().st_size / (1 << 20), resident)


def _mixed_request(number: int) -> tuple[dict[str, Any], int]:
    """A body, and the status that it should get."""
    draw, row = random.Random(number), sample_row(number)
    state = words(draw.choice([30, 100, 300]), draw.choice([number, number % 20]))
    if number % 100 == 0:
        return {"decision": row | {"state": words(3500, number)}}, 200
    if number % 25 == 0:
        return {"decision": row | {"state": words(6000, number)}}, 413
    if number % 25 == 1:
        return {"decision": row | {"options": []}}, 400
    if number % 10 == 2:
        return {"decisions": [sample_row((number, n)) | {"state": state} for n in range(4)]}, 200
    return {
        "decision": row | draw.choice([{}, {"state": state}, {"layout": "question-first"}])
    }, 200
