import hashlib
import json

import openpyxl
import pytest

from logitgate.cases.read import read_cases
from logitgate.errors import InputError
from logitgate.files import limits
from logitgate.manifest import Cases
from tests.support import datasets

IDS = ("billing", "None", "1")
FIELDS = {"question": "Which?", "options": [{"id": name, "description": name} for name in IDS]}
ROWS = [("a", 'Paid "twice", café', "billing"), ("b", "Two\nlines", "None"), ("c", "x", "1")]
CLEAN = 'id,state,label\na,"Paid ""twice"", café",billing\nb,"Two\nlines",None\nc,x,1\n'
OBJECTS = [dict(zip(("id", "state", "label"), row, strict=True)) for row in ROWS]


@pytest.fixture
def read(tmp_path):
    def read(content, fields=FIELDS, **settings):
        path = tmp_path / "cases"
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_cases(Cases(source=str(path), **settings), fields)

    return read


def rows(found):
    return [(case.row.id, case.row.state, case.label) for case in found.cases]


def separated(by):
    return CLEAN.replace(",", by).replace(f"{by} caf", ", caf")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        separated("\t"),
        "sep=;\n" + separated(";"),
        "Tickets, May\n\n" + CLEAN + ",,\n\n",
        CLEAN.replace("id,state,label", " ID ,State,LABEL,").replace("billing", " Billing "),
        CLEAN.replace("x,1", "x,\uff11"),
        CLEAN.replace("c,x", "id,state,label\nc,x"),
        "\n\n".join(map(json.dumps, OBJECTS)),
        json.dumps(OBJECTS, indent=2).replace('"1"', "1"),
    ],
)
def test_files_as_people_save_them_give_the_same_cases(read, content):
    assert rows(read(content)) == ROWS


def test_columns_and_the_encoding_can_be_named(read):
    content = CLEAN.replace("state,label", "Ticket text,Team").encode("cp1252")
    columns = {"state": "ticket_text", "label": "team"}
    assert rows(read(content, columns=columns, encoding="cp1252")) == ROWS
    with pytest.raises(InputError, match=r"cases:2: .*UTF-8"):
        read(content, columns=columns)


def test_a_workbook_gives_its_one_sheet_of_cases(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("May")
    for row in [["Tickets"], [], ["id", "state", "label"], *ROWS[:2], ["c", "x", 1.0]]:
        sheet.append(row)
    book.save(tmp_path / "cases")
    assert rows(read(None)) == ROWS
    book.copy_worksheet(sheet)
    book.save(tmp_path / "cases")
    assert rows(read(None, sheet="may")) == ROWS
    with pytest.raises(InputError, match=r"May\b.*May Copy.*--sheet"):
        read(None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN + "d,y,biling\n",
            "cases:6: .*'biling'.*'billing'",
        ),
        ("state,label\nx,\n,1\n", "holds no cases"),
        (CLEAN + "d,Hello, you,1\n", "cases:6: .*4 cells"),
        (CLEAN + 'd,"open,1\ne,z,1\n', "cases:6: .*quote.*not closed"),
        ("text,label\nx,1\n", "no column \"state\".*'text', 'label'"),
        ("state,label,Label\nx,1,1\n", "two columns are named"),
        ('# May\n{"state": "x", "label": "1"}', "cases:1: .*not JSON"),
        ("state,label\n", "holds no cases"),
        ("", 'no column "state"'),
        ('{"state": "x", "label": "1"}\n{"state": ', "cases:2: .*not JSON"),
        ("state,label\n" + "x" * (2 << 20) + ",1\n", "over 1 MiB"),
        (b"PK\x03\x04 cut short", "no xlsx workbook"),
        (b"\xd0\xcf\x11\xe0", "old or encrypted workbook"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_faulty_file_names_its_line_and_the_fix(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_file_past_the_limit_is_refused_unread(read, tmp_path):
    with (tmp_path / "cases").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over 256 MiB"):
        read(None)


def test_a_long_state_is_read_whole(read):
    assert len(read("state,label\n" + "x" * 200_000 + ",1\n").cases[0].row.state) == 200_000


def test_repeats_and_conflicts_are_kept_and_blanks_are_counted(read):
    more = [("d", "Two  lines", "None"), ("e", "x", "billing")]
    found = read(CLEAN + "d,Two  lines,None\ne,x,billing\nf,y,\ng, ,1\n")
    assert rows(found) == ROWS + more
    assert (found.repeats, found.conflicts, found.blanks) == (2, 1, 2)


def test_a_status_is_not_taken_for_a_state_whose_labels_disagree(read):
    with pytest.raises(InputError, match=r"Every state in .* is 'open'"):
        read("state,label\nopen,1\nopen,None\n", FIELDS | {"layout": "state-first"})


def test_a_semif_row_gives_its_label_as_a_position(read):
    row = {"id": "a", "state": {"text": "x"}, **FIELDS, "label": 1}
    assert rows(read(json.dumps(row), {})) == [("a", {"text": "x"}, "None")]


@pytest.mark.parametrize("name", ["easy", "original"])
def test_jevbench_is_read_as_it_is(shared_data, name):
    path = shared_data / "jevbench" / f"{name}.jsonl"
    found = read_cases(Cases(source=str(path)), {}).cases
    assert [
        (case.row.question, list(map(vars, case.row.options)), case.label) for case in found
    ] == [(row["question"], row["options"], label) for row, label in datasets.jevbench(path)]


def test_cases_in_s3_must_match_their_pin(aws):
    s3 = aws.client("s3")
    s3.create_bucket(Bucket="private")
    s3.put_object(Bucket="private", Key="cases.csv", Body=CLEAN.encode())
    pin = hashlib.sha256(CLEAN.encode()).hexdigest()
    assert rows(read_cases(Cases(source="s3://private/cases.csv", sha256=pin), FIELDS)) == ROWS
    with pytest.raises(InputError, match=f"{pin}.*{'0' * 64}"):
        read_cases(Cases(source="s3://private/cases.csv", sha256="0" * 64), FIELDS)
