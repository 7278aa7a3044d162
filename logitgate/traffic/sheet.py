"""Writes the sheet on which a colleague labels a draw, and reads it when it comes back."""

import codecs
import hashlib
import io
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from logitgate.cases.case import SKIPPED
from logitgate.cases.labels import cell, label_text
from logitgate.cases.private import keep_out_of_git
from logitgate.errors import MAX_PROBLEMS, FileError, InputError, Problem
from logitgate.files.columns import ColumnNames, FileOptions, fold, fold_label
from logitgate.files.records import read_records
from logitgate.files.spreadsheets import csv_line, put_text
from logitgate.files.tables import TableRow, read_bytes
from logitgate.files.writing import write_whole
from logitgate.manifest import Decision
from logitgate.terminal import Say
from logitgate.traffic.draws import SHEET_ID, Draw, DrawnRow
from logitgate.traffic.log import Logged
from logitgate.traffic.outcomes import meaning_of, option_of
from logitgate_adapter.contract.prompts import state_text

_GUIDE = (
    "Read each row, and put the right option in its column label.",
    "If no option fits, type a short name for a new one, and spell it the same way each time.",
    "Work from the top, and stop wherever you like. Leave no row out on the way, since a row "
    "without a label counts against the model.",
    "Judge from the text alone, and do not look up how a row was handled. Keep the ids.",
)
_RESULT_COLUMNS = ["row_hash", "probabilities"]
_TEXT_WIDTH, _LINE_POINTS, _MOST_LINES = 100, 15, 27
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


def check_sheet_path(path: Path) -> None:
    if path.suffix.lower() not in (".xlsx", ".csv"):
        raise InputError(f"cannot write a sheet named {path.name}", "end --out in .xlsx or .csv")
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels", "name another file, or remove it")


def write_sheet(folder: Path, path: Path, draw: Draw, decision: Decision, note: Say) -> list[Path]:
    """Writes the record of the draw, and then its sheet, which holds customers' text."""
    files = _files(path, draw, decision)
    draw.save(folder)
    for place, data in files.items():
        write_whole(place, data)
    keep_out_of_git(path, folder.parent, note)
    return list(files)


def _files(path: Path, draw: Draw, decision: Decision) -> dict[Path, bytes]:
    """Returns the sheet. A CSV file has no room for the options, so it comes with a second file."""
    headings = [f"state {it}" if fold(it) in ("id", "label") else it for it in draw.headings]
    table = [["id", *headings, "label"]]
    table += ([f"{draw.id}-{at}", *_texts(draw, it), ""] for at, it in enumerate(draw.rows, 1))
    if path.suffix.lower() == ".xlsx":
        return {path: _workbook(table, decision)}
    options = (f"{it.id}: {it.description}" for it in decision.options)
    guide = "\n".join([decision.question, "", *_GUIDE, "", *options, ""])
    return {
        path: codecs.BOM_UTF8 + b"".join(map(csv_line, table)),
        path.with_suffix(".options.txt"): guide.encode(),
    }


def _texts(draw: Draw, row: DrawnRow) -> list[str]:
    parts = [row.state[it] for it in draw.headings] if draw.headings[1:] else [row.state]
    return list(map(state_text, parts))


def _workbook(table: Sequence[Sequence[str]], decision: Decision) -> bytes:
    from openpyxl import Workbook
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    book, fields = Workbook(), len(table[0]) - 2
    page, guide = book.worksheets[0], book.create_sheet("Options")
    page.title, page.freeze_panes = "Rows", "A2"
    _fill(page, table, [18, *[max(_TEXT_WIDTH // fields, 25)] * fields, 36])
    head = [["", it] for it in (decision.question, *_GUIDE, "")] + [["option", "what it means"]]
    _fill(guide, [*head, *([it.id, it.description] for it in decision.options)], [36, _TEXT_WIDTH])
    for heading in (*page[1], *guide[1], *guide[len(head)]):
        heading.font = Font(bold=True)
    choices = DataValidation(
        type="list",
        formula1=f"Options!$A${len(head) + 1}:$A${len(head) + len(decision.options)}",
        allow_blank=True,
        showErrorMessage=False,  # Otherwise it would refuse a new option.
        showInputMessage=True,
        prompt="Pick an option, or type a new one. The sheet Options explains them.",
    )
    column = get_column_letter(len(table[0]))
    choices.add(f"{column}2:{column}{len(table)}")
    page.add_data_validation(choices)
    book.save(data := io.BytesIO())
    return data.getvalue()


def _fill(page: Any, rows: Sequence[Sequence[str]], widths: Sequence[int]) -> None:
    from openpyxl.styles import Alignment

    wrapped = Alignment(wrap_text=True, vertical="top")
    for number, texts in enumerate(rows, 1):
        lines = 1
        for column, (text, width) in enumerate(zip(texts, widths, strict=True), 1):
            put_text(place := page.cell(number, column), text)
            place.alignment, page.column_dimensions[place.column_letter].width = wrapped, width
            lines = max(lines, sum(len(it) // width + 1 for it in text.split("\n")))
        page.row_dimensions[number].height = _LINE_POINTS * min(lines, _MOST_LINES)


def read_sheet(folder: Path, name: str, path: Path, reading: FileOptions) -> Sheet | None:
    """Returns None if the file is no sheet of `sample`'s. The rows may be in any order."""
    data, how = read_bytes(path), {"sheet": reading.sheet, "encoding": reading.encoding}

    def records(**columns: list[str]) -> list[TableRow]:
        required = ["id", *columns.keys() & {"label"}]
        wanted = ColumnNames({"id": ["id"], **columns}, required, "give that column its name back")
        return read_records(data, str(path), wanted, **how)

    try:
        ids = [SHEET_ID.fullmatch(cell(it.get("id"))) for _, it in records()]
    except InputError:
        return None  # Reading it as another kind of file says what is wrong with it.
    if not (draws := sorted({match[1] for match in ids if match})):
        return None
    if draws[1:]:
        raise InputError(f"{path} has the rows of {len(draws)} sheets", "give one at a time")
    if (draw := Draw.read(folder, draws[0])).decision != name:
        raise InputError(f"{path} was drawn for {draw.decision}", f"draw a sample for {name}")
    filled = records(label=["label"], text=draw.headings[:1], answer=_RESULT_COLUMNS)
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
        if not (label := label_text(record.get("label"))):
            continue
        match = SHEET_ID.fullmatch(cell(record.get("id")))
        if not match or (place := int(match[2])) > len(draw.rows):
            yield Problem(file, line, "this row was not drawn; restore its id, or remove it")
            continue
        earlier, first = labels.setdefault(place, (label, line))
        if fold_label(earlier) != fold_label(label):
            yield Problem(file, line, f"line {first} gives this id another label; settle on one")
        shown = _letters(cell(record.get("text")))
        if shown and shown != _letters(_texts(draw, draw.rows[place - 1])[0]):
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
