"""`make bench-learning`: what learned decisions certify on public labels, and at what cost."""

import argparse
import csv
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.verdicts import Verdicts
from logitgate.cases.case import holds_out, state_hash
from logitgate.client.features import ask_features
from logitgate.client.targets import Target
from logitgate.models.local import cache_folder, fetch_model, local_binding
from logitgate_adapter.contract.wire import MAX_ROWS
from logitgate_adapter.prompts.readout import UNIT, from_base64
from tests.support.datasets import DATA, TWELVE_INTENTS, Labelled, all_of_banking77
from tests.support.onnx import OnnxMiniLm
from tests.support.processes import LOGITGATE, ROOT, logitgate

MODEL = "minilm-l6"


@dataclass(frozen=True)
class Made:
    """What `logitgate new` reported, and what it cost."""

    report: Any
    manifests: Path
    seconds: float
    megabytes: float


def new(folder: Path, rows: Sequence[Labelled], model: str = MODEL) -> Made:
    """Runs the command with a cache that holds the model and the binding, but no features."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    manifests = shutil.copytree(ROOT / "manifests", folder / "manifests")
    fetch_model(manifests, model)
    local_binding()
    (cache := folder / "cache").mkdir()
    for kept in ("models", "bindings"):
        (cache / kept).symlink_to(cache_folder() / kept)
    command = [*LOGITGATE, "new", "intent", str(_write(folder / "export.csv", rows)), "--json"]
    command += ["--model", model, "--question", "What does the customer need?"]
    started, variables = time.monotonic(), os.environ | {"LOGITGATE_CACHE": str(cache)}
    with (folder / "out").open("w") as out, (folder / "log").open("w") as log:
        child = subprocess.Popen(command, cwd=folder, env=variables, stdout=out, stderr=log)
        _, child.returncode, usage = os.wait4(child.pid, 0)
    report = (folder / "out").read_text() or sys.exit((folder / "log").read_text())
    return Made(json.loads(report), manifests, time.monotonic() - started, usage.ru_maxrss / 1024)


def banking(verdicts: Verdicts, folder: Path) -> None:
    made = new(folder, all_of_banking77())
    _coverage(verdicts, "all of Banking77", made, 0.87)
    verdicts.check("new", f"{made.seconds:.0f} s", "under 180", met=made.seconds < 180)
    verdicts.check(
        "its memory", f"{made.megabytes:.0f} MB", "under 1000", met=made.megabytes < 1000
    )
    files = [*made.manifests.glob("heads/*/*"), *made.manifests.glob("evidence/*/*")]
    size = sum(path.stat().st_size for path in files) / 1e6
    verdicts.check("head and evidence", f"{size:.2f} MB", "under 2", met=size < 2)
    asked = ["decide", DATA / "off-topic/off-topic.csv", "--decision", "intent", "--json"]
    lines = logitgate(*asked, "--model", MODEL, "--manifests", made.manifests).stdout.splitlines()
    reasons = [json.loads(line)["reason"] for line in lines]
    share = reasons.count("certified") / len(reasons)
    figure = f"{share:.1%}  ({reasons.count('unfamiliar_state')} of {len(reasons)} unfamiliar)"
    verdicts.check("off-topic questions automated", figure, "at most 3%", met=share <= 0.03)


def fewer(verdicts: Verdicts, folder: Path) -> None:
    rows = all_of_banking77()
    first, *others = (new(folder, random.Random(seed).sample(rows, 3000)) for seed in range(5))
    _coverage(verdicts, "3,000 rows", first, 0.72)
    print("    other samples:", ", ".join(f"{made.report['coverage']:.1%}" for made in others))
    twelve = [row for row in rows if row[1] in TWELVE_INTENTS]
    _coverage(verdicts, "twelve confusable intents", new(folder, twelve), 0.6)


def prompted(verdicts: Verdicts, folder: Path) -> None:
    rows = [row for row in all_of_banking77() if row[1] in TWELVE_INTENTS]
    random.Random(0).shuffle(rows)
    parts = [
        [row for row in rows if holds_out(state_hash(row[0]), learned=True) == held][:count]
        for held, count in ((False, 300), (True, 360))
    ]
    accuracy = new(folder, [*parts[0], *parts[1]], "flan-t5-base").report["accuracy"]
    figure = f"{accuracy['share']:.1%}  (of {accuracy['total']})"
    label = "flan-t5-base's accuracy, learning from 300"
    verdicts.check(label, figure, "at least 75%", met=accuracy["share"] >= 0.75)


def scale(verdicts: Verdicts, folder: Path) -> None:
    """Each copy of a row ends in another number, so that the rows differ and keep their length."""
    rows = all_of_banking77()
    small, large = (
        new(folder, [(f"{text} {copy}", label) for copy in range(copies) for text, label in rows])
        for copies in (1, 10)
    )
    for what, few, many in (
        ("time", small.seconds, large.seconds),
        ("memory", small.megabytes, large.megabytes),
    ):
        figure = f"{many / few:.1f}  ({many:.0f} over {few:.0f})"
        verdicts.check(f"{what} for ten times the rows", figure, "at most 12", met=many <= 12 * few)


def agreement(verdicts: Verdicts, _: Path) -> None:
    texts, onnx, cosines = [text for text, _ in all_of_banking77()], OnnxMiniLm(1), []
    with closing(Target(model=MODEL, manifests=ROOT / "manifests").connect()) as transport:
        for start in range(0, len(texts), MAX_ROWS):
            group = texts[start : start + MAX_ROWS]
            rows = [{"id": str(number), "state": text} for number, text in enumerate(group)]
            for text, found in zip(group, ask_features(transport, rows)["features"], strict=True):
                cosines.append(float(from_base64(found["features"]) @ onnx.embed(text)) / UNIT)
    figure = f"{min(cosines):.4f}  (of {len(cosines):,} rows)"
    verdicts.check("least cosine with ONNX", figure, "at least 0.998", met=min(cosines) >= 0.998)


def _coverage(verdicts: Verdicts, label: str, made: Made, target: float) -> None:
    report, tfidf = made.report, made.report["tfidf"]
    figure = f"{report['coverage']:.1%}  (TF-IDF {tfidf['coverage']:.1%})"
    met = report["coverage"] >= target
    verdicts.check(f"automated, {label}", figure, f"at least {target:.0%}", met=met)
    accuracies = report["accuracy"]["share"], tfidf["accuracy"]["share"]
    print("    accuracy {:.1%}, and of TF-IDF {:.1%}".format(*accuracies))


def _write(path: Path, rows: Sequence[Labelled]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "category"), *rows])
    return path


def main() -> int:
    parts = {part.__name__: part for part in (banking, fewer, prompted, agreement, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    chosen, verdicts = parser.parse_args().only or list(parts), Verdicts()
    if not DATA.is_dir():
        parser.error(f"the public labelled data is not in {DATA}; see benchmarks/README.md")
    with tempfile.TemporaryDirectory() as folder:
        for name in chosen:
            parts[name](verdicts, Path(folder))
    return int(verdicts.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
