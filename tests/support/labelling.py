"""A colleague who fills in sheets, and months of made-up traffic for `sample` and `learn`."""

import csv
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import openpyxl

from logitgate.client.targets import Target
from logitgate.evidence.conclusion import Conclusion
from logitgate.files.columns import FileOptions
from logitgate.manifest import load_decision
from logitgate.scoring import cache
from logitgate.scoring.score import Connection
from logitgate.traffic.draws import draw
from logitgate.traffic.learn import learn
from logitgate.traffic.sheet import write_sheet
from tests.support.processes import ROOT
from tests.support.traffic import OPTIONS, plain, take
from tests.support.word_counter import WordCounter, edit_decision, write_learned, write_rows

MAX_ERROR = 0.05
HISTORIES = {
    "over the bound throughout": [0.055] * 4,
    "creeping up": [0.02, 0.03, 0.04, 0.048, 0.055, 0.065],
    "a jump to just over": [0.02, 0.02, 0.02, 0.055, 0.055],
    "a jump and a return": [0.02, 0.02, 0.08, 0.02, 0.06],
}
"""Each month's true error. It shows in no confidence, so only the labels can reveal a change."""


def fill(sheet: Path, label_of: Callable[[str], str], rows: int | None = None) -> None:
    """Labels a sheet's first rows by the text in their first column of the state."""
    if sheet.suffix == ".csv":
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            header, *body = csv.reader(file)
        for row in body[:rows]:
            row[-1] = label_of(row[1])
        write_rows(sheet, body, header)
        return
    book = openpyxl.load_workbook(sheet)
    for cells in list(book["Rows"].rows)[1:][:rows]:
        cells[-1].value = label_of(cells[1].value)
    book.save(sheet)


def months(errors: Sequence[float], seed: int, rows: int = 900) -> list[bool]:
    """Draws, labels and learns a sheet each month. Says for each month if it was certified."""
    random, passes = np.random.default_rng(seed), []
    with (
        tempfile.TemporaryDirectory() as name,
        patch.object(cache, "cache_folder", lambda: Path(name)),
    ):
        folder = shutil.copytree(ROOT / "manifests", Path(name, "manifests"))
        write_learned(folder, [], OPTIONS)
        edit_decision(folder, cases=None)
        model = _Lookup(folder)

        @contextmanager
        def connect(_: Target) -> Iterator[Connection]:
            yield Connection(model)

        for month, error in enumerate(errors):
            messages = {it.text: it for it in take(plain(error), random, rows)}
            model.messages |= messages
            export, sheet = Path(name, f"{month}.csv"), Path(name, f"sheet-{month}.csv")
            write_rows(export, zip(messages), ["state"])
            decision = load_decision(folder, "intent")
            drawn = draw(folder, "intent", decision, str(export), FileOptions(), rows, _quiet)
            write_sheet(folder, sheet, drawn, decision, _quiet)
            fill(sheet, lambda text: model.messages[text].label)
            target = Target(manifests=folder, model="minilm-l6")
            how = {"target": target, "connect": connect, "say": _quiet}
            _, result = learn("intent", str(sheet), None, FileOptions(), None, **how)
            passes.append(result.verdict is Conclusion.PASS)
    return passes


class _Lookup(WordCounter):
    def __init__(self, manifests: Path) -> None:
        super().__init__(manifests)
        self.messages: dict[str, Any] = {}

    def features_of(self, state: Any) -> Any:
        any_message = next(iter(self.messages.values()))
        return self.messages.get(str(state), any_message).row_features.features


def _quiet(_: str) -> None:
    pass
