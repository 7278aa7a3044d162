"""Reads a sheet that has come back with labels, and finds its rows in the log."""

import hashlib
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from logitgate.cases.case import SKIPPED
from logitgate.cases.labels import cell, label_text
from logitgate.errors import MAX_PROBLEMS, FileError, InputError, Problem
from logitgate.files.columns import ColumnNames, FileOptions, fold_label
from logitgate.files.records import read_records
from logitgate.files.tables import TableRow, read_bytes
from logitgate.manifest import Decision
from logitgate.traffic.draws import SHEET_ID, Draw, DrawnRow
from logitgate.traffic.log import Logged
from logitgate.traffic.outcomes import meaning_of, option_of
from logitgate.traffic.sheet import ROWS_TITLE, cell_texts, state_headings
from logitgate_adapter.contract.prompts import state_text

_RESULT_COLUMNS = ["row_hash", "probabilities"]
_COMPARED_LETTERS, _EDITED_SHARE = 30, 0.2


class Labelled(NamedTuple):
    row: DrawnRow
    label: str
    """As it was written. It is empty if the row was skipped."""
    line: int


@dataclass(frozen=True)
class Sheet:
    """A sheet that has come back."""

    draw: Draw
    rows: Sequence[Labelled]
    """The rows in the order of the draw, as far as the last one with a label."""


def read_sheet(folder: Path, name: str, path: Path, reading: FileOptions) -> Sheet | None:
    """Returns None if the file is no sheet of `sample`'s. The rows may be in any order.

    If several worksheets have ids, it reads the one that `sample` wrote the rows in.
    """
    data, how = read_bytes(path), {"sheet": reading.sheet, "encoding": reading.encoding}

    def records(**columns: list[str]) -> list[TableRow]:
        required = ["id", *columns.keys() & {"label"}]
        wanted = ColumnNames({"id": ["id"], **columns}, required, "give that column its name back")
        return read_records(data, str(path), wanted, **how)

    try:
        ids = [SHEET_ID.fullmatch(cell(it.get("id"))) for _, it in records()]
    except InputError:
        if reading.sheet:
            return None  # Reading it as another kind of file says what is wrong with it.
        return read_sheet(folder, name, path, replace(reading, sheet=ROWS_TITLE))
    if not (draws := sorted({match[1] for match in ids if match})):
        return None
    if draws[1:]:
        raise InputError(f"{path} has the rows of {len(draws)} sheets", "give one at a time")
    if (draw := Draw.read(folder, draws[0])).decision != name:
        raise InputError(f"{path} was drawn for {draw.decision}", f"draw a sample for {name}")
    filled = records(label=["label"], text=state_headings(draw)[:1], answer=_RESULT_COLUMNS)
    if any("answer" in record for _, record in filled):
        cause = f"{path} holds the model's own answers, which cannot test it"
        raise InputError(cause, "have a person label the sheet as logitgate sample wrote it")
    labels = dict[int, tuple[str, int]]()
    if problems := list(_collect(draw, filled, labels, str(path))):
        raise FileError(problems[:MAX_PROBLEMS])
    if not labels:
        raise InputError(f"no row of {path} has a label", "fill in its column label, and save it")
    rows = enumerate(draw.rows[: max(labels)], 1)
    return Sheet(draw, [Labelled(row, *labels.get(at, ("", 0))) for at, row in rows])


def _collect(
    draw: Draw, records: Sequence[TableRow], labels: dict[int, tuple[str, int]], file: str
) -> Iterator[Problem]:
    """Fills in each label with its line, by its place in the draw, and yields what is wrong."""
    moved = []
    for line, record in records:
        try:
            label = label_text(record.get("label"))
        except ValueError as error:
            yield Problem(file, line, str(error))
            continue
        if not label:
            continue
        match = SHEET_ID.fullmatch(cell(record.get("id")))
        if not match or (place := int(match[2])) > len(draw.rows):
            yield Problem(file, line, "this row was not drawn; restore its id, or remove it")
            continue
        earlier, first = labels.setdefault(place, (label, line))
        if fold_label(earlier) != fold_label(label):
            yield Problem(file, line, f"line {first} gives this id another label; settle on one")
        shown = _letters(cell(record.get("text")))
        if shown and shown != _letters(cell_texts(draw, draw.rows[place - 1])[0]):
            moved.append(line)
    if len(moved) > _EDITED_SHARE * len(labels):
        cause = f"the text here and in {len(moved) - 1:,} more rows is not that of its id"
        yield Problem(file, moved[0], f"{cause}; undo any sort that left a column out")


def outcomes_of(
    sheets: Sequence[Sheet], logged: Sequence[Logged], decision: Decision
) -> tuple[dict[str, str], int]:
    """Returns the sheets' labels by their requests' ids, and how many rows are not in the log.

    A skipped row's label is empty. An embedding model logs a hash of the text, which finds a row
    too, and shows if an export's ids are not those of the requests.
    """
    rows = {it.row.case: it for sheet in sheets for it in sheet.rows}
    rows |= {it.row.case: it for sheet in sheets for it in sheet.rows if it.label}
    ids, by_text, found = {it.id for it in logged}, defaultdict(list), dict[str, str]()
    for answer in logged:
        by_text[answer.prompt_sha256].append(answer.id)
    texts = {case: state_text(it.row.state).encode() for case, it in rows.items()}
    alike = {case: by_text[hashlib.sha256(it).hexdigest()] for case, it in texts.items()}
    agree = [it.row.request in alike[case] for case, it in rows.items() if alike[case]]
    trusted = ids if 2 * sum(agree) >= len(agree) else ()
    for case, (row, label, _) in rows.items():
        requests = [row.request] if row.request and row.request in trusted else alike[case]
        if free := [it for it in requests if it not in found]:
            meant = meaning_of(label, decision) or label
            # A label that is an option's stays as it is, since the log may have an earlier wording.
            meant = label if meant == option_of(label, decision) else meant
            found[random.Random(case).choice(free)] = "" if meant == SKIPPED else meant
    if 2 * len(found) < len(rows):
        raise InputError(
            f"only {len(found):,} of {len(rows):,} labelled rows are in the log",
            "give a --since that covers the export, and draw with the --id-column of the requests' "
            "ids. Or run logitgate learn, which needs no log",
        )
    return found, len(rows) - len(found)


def _letters(text: str) -> str:
    """Latin ones survive any encoding, and any way in which a spreadsheet rewrites a number."""
    start = text[:1000].lower()
    return (re.sub("[^a-z]", "", start) or "".join(filter(str.isalpha, start)))[:_COMPARED_LETTERS]
