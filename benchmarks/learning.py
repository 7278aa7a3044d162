"""`make bench-learning`: how learning fares with few labels, many labels and a prompted model."""

import argparse
import random
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import mean

from benchmarks.new_command import Code, Made
from benchmarks.verdicts import Verdicts
from logitgate.cases.case import holds_out, state_hash
from logitgate.client.features import ask_features
from logitgate.client.targets import Target
from logitgate.models.local import fetch_model, local_binding
from logitgate_adapter.contract.wire import MAX_ROWS
from logitgate_adapter.prompts.readout import UNIT, from_base64
from tests.support.datasets import DATA, TWELVE_INTENTS, Labelled, all_of_banking77
from tests.support.onnx import OnnxMiniLm
from tests.support.processes import ROOT
from tests.support.word_counter import write_rows

MODEL = "minilm-l6"


def new(folder: Path, rows: Sequence[Labelled], model: str = MODEL) -> Made:
    fetch_model(ROOT / "manifests", model)
    local_binding()
    export = write_rows(folder / "export.csv", rows, ("text", "category"))
    return Code(folder).new(export, "--model", model, "--question", "What does the customer need?")


def fewer(verdicts: Verdicts, folder: Path) -> None:
    samples = (random.Random(seed).sample(all_of_banking77(), 3000) for seed in range(5))
    shares = [new(folder, rows).report["coverage"] for rows in samples]
    figure = f"{mean(shares):.1%}  {' '.join(f'{it:.0%}' for it in shares)}"
    verdicts.check("automated, from 3,000 rows", figure, "at least 72%", met=mean(shares) >= 0.72)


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


def main() -> int:
    parts = {part.__name__: part for part in (fewer, prompted, agreement, scale)}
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
