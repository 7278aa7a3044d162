"""`make bench-strain`: scoring beside busy processes, forked workers, and large exports."""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import openpyxl
from openpyxl.styles import Font

from benchmarks.forks import own_answers
from benchmarks.verdicts import Verdicts, run_parts
from logitgate.bulk.rows import RowFile
from logitgate.bulk.sample_rows import words
from logitgate.client import Client
from tests.support.processes import ROOT

ROUNDS, ROWS, CALLS = 5, 12, 10_000
USUAL_ROWS = 2000
OPENMPS_OWN = {"GOMP_SPINCOUNT": "300000"}
"""How long GNU OpenMP spins if nobody says."""


def _score(variables: dict[str, str], neighbours: int) -> float:
    """Returns the seconds for some rows, in a process that has not loaded OpenMP yet."""
    os.environ |= variables
    with (
        Client.for_model("flan-t5-base", manifests=ROOT / "manifests") as client,
        ExitStack() as stack,
    ):
        for _ in range(neighbours):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        started = time.perf_counter()
        for number in range(ROWS):
            client.ask(words(60, number), "Is this urgent?", {"yes": "It is", "no": "It is not"})
        return time.perf_counter() - started


def check_neighbours(verdicts: Verdicts) -> None:
    cores = os.cpu_count() or 1
    cases = [({}, 0), (OPENMPS_OWN, 0), ({}, cores), (OPENMPS_OWN, cores)]
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        rounds = [[pool.submit(_score, *case).result() for case in cases] for _ in range(ROUNDS)]
    idle, own_idle, busy, own_busy = map(statistics.median, zip(*rounds, strict=True))
    print(f"Flan-T5 on {cores} cores, the median of {ROUNDS} rounds")
    figure = f"{busy / idle:.2f}  (OpenMP's own: {own_busy / own_idle:.2f})"
    verdicts.check(
        "time beside busy processes, over idle", figure, "at most 2.5", met=busy <= 2.5 * idle
    )
    figure = f"{idle / own_idle:.3f}  ({idle:.2f} s, {own_idle:.2f} s)"
    verdicts.check(
        "idle time, over OpenMP's own", figure, "at most 1.03", met=idle <= 1.03 * own_idle
    )


def check_forks(verdicts: Verdicts) -> None:
    print(f"{CALLS:,} calls from four forked workers")
    for through in ("HTTP", "boto3"):
        counts = own_answers(through, CALLS)
        verdicts.check(
            f"answers through {through}", str(dict(counts)), "all own", met=counts == {"own": CALLS}
        )


def _workbook(path: Path, rows: int) -> None:
    """Each row also has an empty cell with a style, in the last column that a sheet can have."""
    book = openpyxl.Workbook()
    page = book.worksheets[0]
    page.append(["id", "state"])
    for number in range(2, rows + 2):
        page.append([number, words(20, number)])
        page.cell(number, 16_384).font = Font(bold=True)
    book.save(path)


def _json_page(path: Path, rows: int) -> None:
    tickets = [{"id": n, "state": words(60, n), "by": {"id": n}} for n in range(rows)]
    path.write_text(json.dumps({"tickets": tickets}, indent=1))


def _cost(write: Callable[[Path, int], None], rows: int) -> tuple[float, float]:
    """Returns the least seconds of several reads, and the megabytes that a read allocates."""
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "export"), rows)
        file, times = RowFile(path, {"name": "any"}), []
        for _ in range(ROUNDS):
            started = time.perf_counter()
            assert file.check() == rows
            times.append(time.perf_counter() - started)
        tracemalloc.start()
        file.check()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return min(times), peak / 1e6


def check_exports(verdicts: Verdicts) -> None:
    print(f"reading {10 * USUAL_ROWS:,} rows, over {USUAL_ROWS:,}")
    for kind, write in {"workbook": _workbook, "JSON export": _json_page}.items():
        costs = zip(_cost(write, 10 * USUAL_ROWS), _cost(write, USUAL_ROWS), strict=True)
        for (what, unit), (large, usual) in zip(
            [("time", "s"), ("memory", "MB")], costs, strict=True
        ):
            figure = f"{large / usual:.1f}  ({large:.2f} {unit}, {usual:.2f} {unit})"
            verdicts.check(f"{what} for a {kind}", figure, "at most 12", met=large <= 12 * usual)


if __name__ == "__main__":
    parts = {"neighbours": check_neighbours, "forks": check_forks, "exports": check_exports}
    sys.exit(run_parts(__doc__, parts))
