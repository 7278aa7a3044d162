"""`make bench-evidence`: the guarantee in simulation and on real labels, and its cost in time."""

import argparse
import json
import math
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from logitgate.certification.certificate import assess
from logitgate.certification.certify import Certification
from logitgate.certification.compare import compare
from logitgate.evidence.conclusion import DELTA
from logitgate.evidence.runs import CertificationTerms, Run, RunHeader, Scored, ScorerIdentity
from logitgate.reports import text
from logitgate.reports.html import render
from logitgate.reports.report import Report, of_certification, of_comparison, of_run
from logitgate_adapter.contract.decisions import short_hash
from tests.support.datasets import DATA, banking77
from tests.support.processes import ROOT, logitgate
from tests.support.simulation import WORLDS, simulate

RUNS = 4000
SIZES = (100, 200, 500, 2000)
MAX_GROWTH = 12
MIN_COVERAGE = 0.9
OPTIONS = tuple("abcdef")
TERMS = CertificationTerms(
    decision_version="", cases="", must_pass="", abstain=(), max_error=0.05, max_miss={}
)

Results = Iterator[tuple[str, bool]]
"""A line, and whether it meets its target."""


def guarantee() -> Results:
    limit = DELTA + 2 * math.sqrt(DELTA * (1 - DELTA) / RUNS)
    for world in WORLDS:
        for size in SIZES:
            found = simulate(world, size, RUNS)
            line = f"{found.false_share:.1%} false certificates, coverage {found.coverage:.0%}"
            yield f"{world}, {size:,} held out: {line}", found.false_share <= limit


def scale() -> Results:
    def certifying(run: Run, _: Run) -> Report:
        run = Run(run.header.model_copy(update={"terms": TERMS}), run.cases)
        return of_certification(
            Certification(run=run, certificate=assess(run, TERMS), min_coverage=0)
        )

    commands: dict[str, Callable[[Run, Run], Report]] = {
        "eval": lambda run, _: of_run(run),
        "certify": certifying,
        "compare": lambda old, new: of_comparison(compare(old, new), old, new),
    }
    pairs = [(_drawn(count, 0), _drawn(count, 1)) for count in (10_000, 100_000)]
    for name, find in commands.items():
        small, large = np.median([[_seconds(find, *pair) for pair in pairs] for _ in range(7)], 0)
        line = f"{small:.2f} s for 10,000 cases, {large:.2f} s for 100,000"
        yield f"{name}: {line}, {large / small:.1f} times", large <= MAX_GROWTH * small


def banking() -> Results:
    source = DATA / "banking77/six-intents.csv"
    row, _ = next(banking77(source))
    decision = {key: row[key] for key in ("question", "options")} | {"cases": str(source)}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(ROOT / "manifests/models.yaml", folder)
        Path(folder, "decisions").mkdir()
        Path(folder, "decisions/intent.yaml").write_text(json.dumps(decision))
        found = _report("certify", "intent", "--model", "flan-t5-base", "--manifests", folder)
    line = f"Banking77, temperature {found['temperature']}, {found['automated']}"
    yield f"{line}: {found['sentence']}", found["coverage"] >= MIN_COVERAGE


def jevbench() -> Results:
    with tempfile.TemporaryDirectory() as folder:
        good, poor = (Path(folder, name) for name in ("flan-t5-base", "smollm2-135m"))
        for run in (good, poor):
            flags = ["--model", run.name, "--flip-cases", 0, "--out", run]
            _report("eval", DATA / "jevbench/easy.jsonl", *flags)
        for run in (poor, good):
            found = _report("compare", good, run)
            line = f"JevBench easy, {run.name} against {good.name}: {found['verdict']}"
            yield f"{line}. {found['sentence']}", (found["verdict"] == "fail") == (run is poor)


def _report(*arguments: object) -> Any:
    ran = logitgate(*arguments, "--json")
    return json.loads(ran.stdout) if ran.stdout else sys.exit(ran.stderr)


def _drawn(count: int, seed: int) -> Run:
    labels = np.arange(count) % len(OPTIONS)
    logits = np.random.default_rng(seed).normal(3 * np.eye(len(OPTIONS))[labels])
    cases = [
        Scored(
            hash=short_hash(str(number)),
            label=OPTIONS[label],
            option_ids=OPTIONS,
            logits=tuple(row),
            id=str(number),
            text=f"Case {number}",
            seconds=0.1,
        )
        for number, (label, row) in enumerate(zip(labels, logits.tolist(), strict=True))
    ]
    return Run(RunHeader(title="drawn", origin=ScorerIdentity(), option_ids=OPTIONS), cases)


def _seconds(find: Callable[[Run, Run], Report], first: Run, second: Run) -> float:
    started = time.process_time()
    findings = find(first, second)
    text.as_text(findings)
    render(findings)
    return time.process_time() - started


def main() -> int:
    parts = {part.__name__: part for part in (guarantee, scale, banking, jevbench)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    chosen = parser.parse_args().only or list(parts)
    if {"banking", "jevbench"} & set(chosen) and not DATA.is_dir():
        parser.error(f"the public labelled data is not in {DATA}; see benchmarks/README.md")
    missed = False
    for name in chosen:
        for line, met in parts[name]():
            missed |= not met
            print(line + ("" if met else " MISSES ITS TARGET"), flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
