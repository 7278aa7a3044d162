"""Small files that unpack to much more are refused before they are held, and large ones stream."""

import gzip
import io
import json
import tracemalloc
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from logitgate.bulk.rows import RowFile, read_rows
from logitgate.cases.read import read_cases
from logitgate.errors import InputError
from logitgate.files import delimited, limits, records, tables, workbooks
from logitgate.files.columns import ColumnNames
from logitgate.files.records import column, headings_of, read_records
from logitgate.manifest import Cases
from tests.toolkit.test_exports import FIELDS, cases, lines, outcomes, parquet, workbook
from tests.toolkit.test_exports import saved as saved

WANTED = ColumnNames({"state": ["state"]}, ["state"])
MEGA = 1 << 20


def table(items, delimiter=","):
    return "\n".join(map(delimiter.join, [items[0], *(it.values() for it in items)])).encode()


FORMATS = {
    "CSV": table,
    "gzipped TSV": lambda items: gzip.compress(table(items, "\t")),
    "xlsx": lambda items: workbook(list(items[0]), *(list(it.values()) for it in items)),
    "JSON Lines": lines,
    "JSON page": lambda items: json.dumps({"tickets": items}).encode(),
    "Parquet": parquet,
}


def tickets(count):
    return [
        {
            "id": f"m{n}",
            "state": f"Parcel {n} is late",
            "label": "post",
            "Thread": f"T-{n // 2}",
            "Opened": f"2026-03-{n % 28 + 1:02}",
        }
        for n in range(count)
    ]


def bench(path):
    return read_rows(path, {"name": "n"})


def decide(path):
    return RowFile(path, {"name": "n"}).check()


def edited(book, edits):
    """Returns a workbook in which a text of each named part is replaced, or the part is added."""
    source, data = zipfile.ZipFile(io.BytesIO(book)), io.BytesIO()
    parts = {name: source.read(name) for name in source.namelist()}
    for name, (old, new) in edits.items():
        assert old in parts.get(name, b"")
        parts[name] = parts.get(name, b"").replace(old, new)
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as copy:
        for name, part in parts.items():
            copy.writestr(name, part)
    return data.getvalue()


def with_rows(xml, **more):
    end = b"</sheetData>"
    return edited(workbook(["state"]), {"xl/worksheets/sheet1.xml": (end, xml + end), **more})


def repeated(text, count):
    return pyarrow.DictionaryArray.from_arrays([0] * count, [text])


def columns(**arrays):
    pyarrow.parquet.write_table(pyarrow.table(arrays), data := io.BytesIO())
    return data.getvalue()


@pytest.fixture
def peak():
    """Returns the most bytes that Python has held since the last call."""

    def peak():
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        return most

    tracemalloc.start()
    yield peak
    tracemalloc.stop()


@pytest.mark.parametrize("kind", FORMATS)
def test_rows_that_are_held_have_a_limit_and_rows_that_stream_have_none(saved, monkeypatch, kind):
    monkeypatch.setattr(limits, "MAX_FILE_ROWS", 30)
    path = saved(FORMATS[kind](tickets(30)))
    assert len(cases(path)) == len(outcomes(path)) == len(bench(path)) == 30
    path = saved(FORMATS[kind](tickets(31)))
    for read in (cases, outcomes, bench):
        with pytest.raises(InputError, match=r"export.*\b30 rows.*sample"):
            read(path)
    assert decide(path) == 31


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(("limit", "most"), [("MAX_CELLS", 49), ("MAX_COLUMNS", 4)])
def test_a_wide_file_is_refused(monkeypatch, kind, limit, most):
    monkeypatch.setattr(limits, limit, most)
    with pytest.raises(InputError, match=f"over {most} .*remove the columns"):
        read_records(FORMATS[kind](tickets(10)), "export", WANTED)


@pytest.mark.parametrize("kind", ["CSV", "gzipped TSV", "xlsx", "JSON Lines"])
def test_too_many_rows_are_refused_before_any_is_held(monkeypatch, kind):
    monkeypatch.setattr(limits, "MAX_FILE_ROWS", 30)
    with pytest.raises(InputError, match="over 30 rows"):
        next(records.limited_records(FORMATS[kind](tickets(100)), "export", WANTED))


@pytest.mark.parametrize("kind", FORMATS)
def test_tickets_and_dates_are_found_among_the_columns_that_are_not_held(saved, monkeypatch, kind):
    monkeypatch.setattr(tables, "_BLOCK_CELLS", 35)
    data = FORMATS[kind](items := tickets(40))
    found = read_cases(Cases(source=str(saved(data))), FIELDS, dated=True)
    assert (found.ticket_columns, found.time_column) == (["Thread"], "Opened")
    held = read_records(data, "export", WANTED)
    assert headings_of(held) == list(items[0])
    assert list(column(held[::-3], "Thread")) == [it["Thread"] for it in items[::-3]]


def test_the_other_cells_of_a_table_take_little_memory(peak, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK_CELLS", 5000)
    data = table([{"state": "late"} | {f"c{n}": "no" for n in range(200)}] * 400)
    held = read_records(data, "export", WANTED)
    assert len(held) == 400 and tracemalloc.get_traced_memory()[0] < MEGA  # As texts, 4 MB.


def test_an_unused_parquet_column_is_never_unpacked(saved, peak):
    scan = repeated("7" * MEGA, 200)
    path = saved(columns(state=[f"Late {n}" for n in range(200)], label=["post"] * 200, scan=scan))
    peak()
    assert len(cases(path)) == decide(path) == 200
    assert peak() < 20 * MEGA


def test_a_long_parquet_cell_counts_each_time_that_it_repeats(saved, peak, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 8 * MEGA)
    data = columns(state=repeated("a" * 2 * MEGA, 250))
    with pytest.raises(InputError, match="export holds over 8 MiB"):
        read_records(data, "export", WANTED)
    assert next(records.stream_records(saved(data), "export", WANTED))[1]["state"][:2] == "aa"
    assert peak() < 150 * MEGA  # All the rows take 500 MB.
    items = pyarrow.ListArray.from_arrays([0] * 99 + [50], repeated("a" * 2 * MEGA, 50))
    with pytest.raises(InputError, match="a row of export holds over 8 MiB"):
        read_records(columns(state=items), "export", WANTED)


def test_a_workbooks_shared_text_counts_each_time_that_it_repeats(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", MEGA)
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
    space = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    texts = f'<sst xmlns="{space}"><si><t>{"a" * 30_000}</t></si></sst>'
    parts = {
        "[Content_Types].xml": (b"</Types>", listed.encode()),
        "xl/sharedStrings.xml": (b"", texts.encode()),
    }
    row = b'<row><c t="s"><v>0</v></c></row>'
    assert len(read_records(with_rows(row * 30, **parts), "export", WANTED)) == 30
    with pytest.raises(InputError, match="export holds over 1 MiB"):
        read_records(with_rows(row * 40, **parts), "export", WANTED)


@pytest.mark.parametrize("read", [bench, decide])
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: with_rows(b'<row r="90000"><c><v>1</v></c></row>'), "a row past 1,000, where"),
        (lambda: with_rows(b"<row>" + b"<c/>" * MEGA + b"</row>"), "too many rows, cells"),
        (lambda: b"state\na" + b"," * 3 * MEGA, "export:2: this row is over 2 MiB"),
        (lambda: b'state\na\n"' + b"long text\n" * 300_000, "export:3: this row is over 2 MiB"),
        (lambda: b"state\n" + b"\r" * 3 * MEGA + b"a", "export:2: this row is over 2 MiB"),
        (lambda: b'{"state": "a", "x": [' + b"[]," * 600 + b"1]}", "over 1,000 JSON values"),
    ],
    ids=["far row", "wide sheet", "commas", "open quote", "carriage returns", "lists"],
)
def test_one_row_cannot_take_all_the_time_or_memory(saved, monkeypatch, read, make, words):
    monkeypatch.setattr(limits, "SHEET_ROWS", 1000)
    monkeypatch.setattr(limits, "MAX_JSON_VALUES", 1000)
    monkeypatch.setattr(workbooks, "_MAX_ITEM_TAGS", 1000)
    monkeypatch.setattr(delimited, "MAX_ROW_CHARS", 2 * MEGA)
    with pytest.raises(InputError, match=words):
        read(saved(gzip.compress(make(), 1)))


def test_json_lines_stream_past_the_limit_on_values(saved, monkeypatch):
    monkeypatch.setattr(limits, "MAX_JSON_VALUES", 6000)
    path = saved(lines(tickets(1000)))
    assert decide(path) == 1000
    with pytest.raises(InputError, match=r"6,000 JSON values.*keys"):
        cases(path)


def test_blank_rows_do_not_count_as_rows_but_have_a_limit_of_their_own(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_ROWS", 2)
    monkeypatch.setattr(limits, "SHEET_ROWS", 100)
    assert len(read_records(b"state,x\na,1\nb,2\n" + b",\n" * 100, "export", WANTED)) == 2
    with pytest.raises(InputError, match="over 100 rows are blank"):
        read_records(b"state,x\na,1\n" + b",\n" * 101, "export", WANTED)


@pytest.mark.parametrize("chunk", range(6, 14))
def test_line_endings_read_the_same_wherever_a_chunk_ends(monkeypatch, chunk):
    monkeypatch.setattr(delimited, "_CHUNK_CHARS", chunk)
    held = read_records(b'state\r\r\n"a\r\r\nb"\r\nc\r\rd\ne\r', "export", WANTED)
    assert [(line, it["state"]) for line, it in held] == [(2, "a\nb"), (4, "c"), (6, "d"), (7, "e")]
