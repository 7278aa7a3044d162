"""What reuse gains over each peer, on four workloads."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from benchmarks.peers import Peer, Rows
from logitgate.bulk.sample_rows import sample_row, words


@dataclass(frozen=True)
class Workload:
    name: str
    target: float
    requests: list[Rows]
    untimed: int = 1
    """The first requests, which give each peer its chance to cache."""


@dataclass
class Cost:
    seconds: float = 0
    tokens: int = 0


def _questions_on_a_state(seed: str, count: int) -> list[dict[str, Any]]:
    return [sample_row(f"{seed}-{n}") | {"state": words(700, seed)} for n in range(count)]


def workloads() -> Iterator[Workload]:
    unrelated = [sample_row(f"unrelated-{n}") for n in range(17)]
    yield Workload("unrelated rows, SemIf's prompt", 1.2, [[row] for row in unrelated])
    question = sample_row("question") | {"layout": "question-first"}
    states = [question | {"state": words(8 + n % 13, f"short-{n}")} for n in range(27)]
    yield Workload("one question, many short states", 3.5, [[row] for row in states])
    later = _questions_on_a_state("later", 7)
    yield Workload("later questions on a 700-token state", 5, [[row] for row in later])
    eight = _questions_on_a_state("eight", 8)
    yield Workload("eight questions on a new 700-token state", 3, [eight], untimed=0)


def measure(workload: Workload, peers: Mapping[str, Peer]) -> dict[str, Cost]:
    """Peers take turns on every request, so that a slow spell of the machine hits them alike."""
    costs = {name: Cost() for name in peers}
    for index, rows in enumerate(workload.requests):
        for name, peer in peers.items():
            started = time.perf_counter()
            tokens = peer(rows)
            if index >= workload.untimed:
                costs[name].seconds += time.perf_counter() - started
                costs[name].tokens += tokens
    return costs
