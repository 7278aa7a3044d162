"""`make accuracy`: how many labelled cases a model gets right through `/invocations`."""

import argparse
import random
import statistics
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from scipy.stats import binomtest

from logitgate.client import decide
from logitgate.client.transports import HttpTransport, Transport
from logitgate_adapter.contract.wire import Layout
from tests.support.datasets import DATA, Case, banking77, jevbench
from tests.support.processes import serve

HELD_MODEL = "flan-t5-base"
# The file, its reader, and the share that the model above must get right.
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


def report(title: str, right: list[bool], seconds: list[float], floor: float) -> bool:
    """Prints one line, and returns whether the share that is right reaches the floor."""
    share = sum(right) / len(right)
    print(
        f"{title:<42} {sum(right):>3} of {len(right):>3} right ({share:.1%}), median "
        f"{statistics.median(seconds):.2f} s{'' if share >= floor else ', BELOW TARGET'}",
        flush=True,
    )
    return share >= floor


def report_difference(state_first: list[bool], question_first: list[bool]) -> None:
    """Prints how many cases only one layout gets right, with an exact sign test of the two."""
    pairs = list(zip(state_first, question_first, strict=True))
    lost, gained = pairs.count((True, False)), pairs.count((False, True))
    chance = binomtest(lost, lost + gained).pvalue if lost + gained else 1
    print(f"  question-first loses {lost} and gains {gained}, p = {chance:.2g}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=HELD_MODEL)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--both-layouts", action="store_true", help="score question-first too")
    parser.add_argument("--most", type=int, help="draw this many cases from a larger set")
    args = parser.parse_args()
    if absent := [name for name, *_ in SETS if not (args.data / name).exists()]:
        parser.error(f"{args.data} lacks {', '.join(absent)}; see benchmarks/README.md")
    layouts, met = list(Layout) if args.both_layouts else [Layout.STATE_FIRST], True
    with serve("--model", args.model) as server, closing(HttpTransport(server.url)) as transport:
        print(f"{args.model}, {server.model['threads']} threads, {server.model['hardware']}")
        for name, read, floor in SETS:
            cases, outcomes = list(read(args.data / name)), []
            if sampled := bool(args.most and len(cases) > args.most):
                cases = random.Random(0).sample(cases, args.most)
            for layout in layouts:
                laid_out = [(row | {"layout": layout}, label) for row, label in cases]
                right, seconds = score(transport, laid_out)
                held = args.model == HELD_MODEL and layout is Layout.STATE_FIRST and not sampled
                met &= report(f"{name}, {layout}", right, seconds, floor if held else 0)
                outcomes.append(right)
            if args.both_layouts:
                report_difference(*outcomes)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
