"""`logitgate decide` on many rows, against a fake scorer on loopback."""

import csv
import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from logitgate.bulk.sample_rows import words
from logitgate.testing import FakeServer
from tests.support.file_server import Answer, FileServer
from tests.support.processes import LOGITGATE, resident_mb

ROWS = 100_000


@dataclass(frozen=True)
class Volume:
    peak_mb: float
    tenth_peak_mb: float
    """The peak memory of a run on a tenth of the rows."""
    rows_before_kill: int
    scored_twice: int
    ids: list[str]
    """The ids in the output of the run that was killed and then repeated."""


def measure_volume() -> Volume:
    fake = FakeServer()
    fake.on("route", "billing")
    with FileServer() as web, tempfile.TemporaryDirectory() as temporary:
        web.routes["/invocations"] = lambda request: Answer(fake.send(request.body).body)
        folder = Path(temporary)

        def decide(rows: int, out: str, *, kill_after: int | None = None) -> float:
            lines = (json.dumps({"state": words(60, number)}) for number in range(rows))
            (folder / "rows.jsonl").write_text("\n".join(lines))
            command = [*LOGITGATE, "decide", "rows.jsonl", "--decision", "route", "--out", out]
            quiet, peak = subprocess.DEVNULL, 0.0
            with subprocess.Popen(
                [*command, "--url", web.url], cwd=folder, stdout=quiet, stderr=quiet
            ) as child:
                while child.poll() is None:
                    peak = max(peak, resident_mb(child.pid))
                    if kill_after and len(fake.rows) > kill_after:
                        child.kill()
                    time.sleep(0.25)
            assert bool(child.returncode) == bool(kill_after), f"exit {child.returncode}"
            return peak

        tenth, peak = decide(ROWS // 10, "tenth.csv"), decide(ROWS, "whole.csv")
        fake.rows.clear()
        decide(ROWS, "resumed.csv", kill_after=ROWS * 2 // 5)
        before = len(_ids(folder / "resumed.csv"))
        decide(ROWS, "resumed.csv")
        return Volume(peak, tenth, before, len(fake.rows) - ROWS, _ids(folder / "resumed.csv"))


def _ids(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [line["id"] for line in csv.DictReader(file)]
