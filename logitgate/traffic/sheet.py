"""Writes the sheet on which a colleague labels a draw."""

import codecs
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from logitgate.errors import InputError
from logitgate.files.columns import fold
from logitgate.files.git import keep_out_of_git
from logitgate.files.spreadsheets import csv_line, put_text
from logitgate.files.writing import write_whole
from logitgate.manifest import Decision
from logitgate.terminal import Say
from logitgate.traffic.draws import Draw, DrawnRow
from logitgate_adapter.contract.prompts import state_text

_GUIDE = (
    "Read each row, and put the right option in its column label.",
    "If no option fits, type a short name for a new one, and spell it the same way each time.",
    "Work from the top, and stop wherever you like. Leave no row out on the way, since a row "
    "without a label counts against the model.",
    "Judge from the text alone, and do not look up how a row was handled. Keep the ids.",
)
ROWS_TITLE = "Rows"
_TEXT_WIDTH, _LINE_POINTS, _MOST_LINES = 100, 15, 27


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
    table = [["id", *state_headings(draw), "label"]]
    table += ([f"{draw.id}-{at}", *cell_texts(draw, it), ""] for at, it in enumerate(draw.rows, 1))
    if path.suffix.lower() == ".xlsx":
        return {path: _workbook(table, decision)}
    options = (f"{it.id}: {it.description}" for it in decision.options)
    guide = "\n".join([decision.question, "", *_GUIDE, "", *options, ""])
    return {
        path: codecs.BOM_UTF8 + b"".join(map(csv_line, table)),
        path.with_suffix(".options.txt"): guide.encode(),
    }


def state_headings(draw: Draw) -> list[str]:
    return [f"state {it}" if fold(it) in ("id", "label") else it for it in draw.headings]


def cell_texts(draw: Draw, row: DrawnRow) -> list[str]:
    parts = [row.state[it] for it in draw.headings] if draw.headings[1:] else [row.state]
    return list(map(state_text, parts))


def _workbook(table: Sequence[Sequence[str]], decision: Decision) -> bytes:
    from openpyxl import Workbook
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    book, fields = Workbook(), len(table[0]) - 2
    page, guide = book.worksheets[0], book.create_sheet("Options")
    page.title, page.freeze_panes = ROWS_TITLE, "A2"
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
