"""`make accuracy`: how many labelled cases a model gets right through `/invocations`."""

import argparse
import statistics
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from logitgate.client import decide
from logitgate.client.transports import HttpTransport, Transport
from tests.support.datasets import DATA, Case, banking77, jevbench
from tests.support.processes import serve

# The file, its reader, and the share that the demo model must get right.
SETS = [
    ("jevbench/easy.jsonl", jevbench, 38 / 48),
    ("jevbench/original.jsonl", jevbench, 0.0),
    ("banking77/six-intents.csv", banking77, 0.9),
]


def score(transport: Transport, cases: Iterable[Case]) -> tuple[list[bool], list[float]]:
    """Whether each answer is right, and how long it took."""
    right, seconds = [], []
    for row, label in cases:
        result = decide(transport, row)
        ranked = zip(result["probabilities"], result["option_ids"], strict=True)
        right.append(max(ranked)[1] == label)
        seconds.append(result["total_seconds"])
    return right, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="flan-t5-base")
    parser.add_argument("--data", type=Path, default=DATA)
    args = parser.parse_args()
    if absent := [name for name, *_ in SETS if not (args.data / name).exists()]:
        parser.error(f"{args.data} lacks {', '.join(absent)}; see docs/performance.md")
    missed = False
    with serve("--model", args.model) as server, closing(HttpTransport(server.url)) as transport:
        print(f"{args.model}, {server.model['threads']} threads, {server.model['hardware']}")
        for name, read, floor in SETS:
            right, seconds = score(transport, read(args.data / name))
            share = sum(right) / len(right)
            missed |= share < floor
            print(
                f"{name:<26} {sum(right):>3} of {len(right):>3} right ({share:.1%}), median "
                f"{statistics.median(seconds):.2f} s{'' if share >= floor else ', BELOW TARGET'}",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
