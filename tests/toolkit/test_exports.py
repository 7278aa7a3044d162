"""The exports of help desks, labelling tools and data sets, and files that have two readings."""

import gzip
import io
import json
import sys
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from logitgate.bulk.rows import BadRow, RowFile
from logitgate.cases.labels import match_label
from logitgate.cases.read import read_cases
from logitgate.cli.options import OutcomeFileFlags
from logitgate.errors import FileError, InputError
from logitgate.files.columns import FileOptions
from logitgate.manifest import Cases, Decision
from logitgate.traffic.outcomes import read_outcomes

TICKETS = [("7", "My parcel is late.", "post"), ("8", "I paid twice.", "money")]
OPTIONS = ["post", "money"]
FIELDS = {
    "question": "Which team?",
    "options": [{"id": it, "description": it} for it in OPTIONS],
    "layout": "state-first",
}


def lines(items):
    return "".join(f"{json.dumps(it)}\n" for it in items).encode()


def indented(document):
    return json.dumps(document, indent=1).encode()


def parquet(items):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(items), data := io.BytesIO())
    return data.getvalue()


def workbook(*table):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in table:
        book.active.append(row)
    book.save(data)
    return data.getvalue()


def each(make):
    return [make(*ticket) for ticket in TICKETS]


FLAT = each(lambda id, text, team: {"id": int(id), "text": text, "label": team})
EXPORTS = {
    "labels in lists": (lines(it | {"label": [it["label"]]} for it in FLAT), "text", "label"),
    "NaN elsewhere": (lines(it | {"score": float("nan")} for it in FLAT), "text", "label"),
    "a status as state": (lines(it | {"state": "open"} for it in FLAT), "text", "label"),
    "a row's keys": (lines(it | {"name": "Al", "layout": 2} for it in FLAT), "text", "label"),
    "a page": (indented({"tickets": FLAT, "users": [{"id": 1}], "next": None}), "text", "label"),
    "a page on each line": (lines({"tickets": [it]} for it in FLAT), "text", "label"),
    "gzip": (gzip.compress(lines(FLAT)), "text", "label"),
    "Parquet": (parquet([it | {"scan": b"\xff"} for it in FLAT]), "text", "label"),
    "nested Parquet": (parquet([{"id": it["id"], "a": it} for it in FLAT]), "a.text", "a.label"),
    "a key with dots": (
        lines(it | {"a.b": it["text"], "a": {"b": 1}} for it in FLAT),
        "a.b",
        "label",
    ),
    "nested": (
        indented(
            each(lambda id, text, team: {"ID": id, "data": {"Text": text}, "by": [{"of": [team]}]})
        ),
        "data.text",
        "by[0].of",
    ),
    "chats": (
        lines(each(lambda id, *turns: {"id": id, "messages": [{"content": it} for it in turns]})),
        "messages.0.content",
        "messages.-1.content",
    ),
}


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        (path := tmp_path / "export").write_bytes(
            content.encode() if type(content) is str else content
        )
        return path

    return saved


def rows(path, warn=None, **columns):
    return list(
        RowFile(path, {"name": "n"}, options=FileOptions(columns=columns), warn=warn).rows()
    )


def states(path):
    return [it.problem.line if isinstance(it, BadRow) else it["state"] for it in rows(path)]


def outcomes(path, **columns):
    decision = Decision(version=1, question="?", options=FIELDS["options"], cases="cases.csv")
    return read_outcomes(path, OutcomeFileFlags(**columns).options(), {"route": decision})["route"]


def cases(path, **columns):
    found = read_cases(Cases(source=str(path), columns=columns), FIELDS)
    return [(it.row.id, it.row.state, it.label) for it in found.cases]


@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_reads_the_same_as_rows_as_cases_and_as_outcomes(saved, kind):
    content, state, label = EXPORTS[kind]
    path = saved(content)
    assert rows(path, state=state) == each(
        lambda id, text, _: {"id": id, "name": "n", "state": text}
    )
    assert cases(path, state=state, label=label) == TICKETS
    assert outcomes(path, label_column=label) == {"7": "post", "8": "money"}


@pytest.mark.parametrize(
    ("kind", "offered"),
    [("a page on each line", "'tickets.0.text'"), ("nested", "'data.Text'"), ("Parquet", "'text'")],
)
def test_a_missing_column_is_answered_with_the_paths_that_there_are(saved, kind, offered):
    path = saved(EXPORTS[kind][0])
    with pytest.raises(FileError, match=f"{offered}.*--state-column"):
        cases(path)
    with pytest.raises(FileError, match=f"{offered}.*--state-column"):
        RowFile(path, {"name": "n"}).check()


def test_a_page_offers_the_keys_of_its_rows_and_two_lists_that_fit_are_refused(saved):
    with pytest.raises(FileError, match=r"export:3: .*the row has 'id', 'text', 'label'"):
        cases(saved(indented({"tickets": FLAT})))
    with pytest.raises(FileError, match="open or closed"):
        rows(saved(indented({"open": FLAT, "closed": FLAT})), state="text")


def test_a_lone_object_that_is_a_row_and_holds_rows_is_refused(saved):
    both = {"state": "completed", "results": [{"state": "a"}, {"state": "b"}]}
    with pytest.raises(FileError, match=r"one row.*\bresults\b"):
        rows(saved(lines([both])))
    assert states(saved(lines([[both]]))) == ["completed"]
    assert states(saved(lines([both, both | {"state": "done"}]))) == ["completed", "done"]


def test_a_null_or_an_unreadable_column_of_parquet_is_as_good_as_none(saved):
    times = pyarrow.array([1_700_000_000_123_456_789], pyarrow.timestamp("ns"))
    table = pyarrow.table({"state": ["a"], "name": [None], "at": times})
    pyarrow.parquet.write_table(table, path := saved(""))
    assert rows(path) == [{"id": "1", "name": "n", "state": "a"}]


def test_a_stated_encoding_serves_rows_too_and_a_wrong_one_gets_a_message(saved):
    def read(encoding):
        return list(RowFile(path, {"name": "n"}, options=FileOptions(encoding=encoding)).rows())

    path = saved('{"state": "é"}'.encode("utf-16-le"))
    assert read("utf-16-le")[0]["state"] == "é"
    with pytest.raises(InputError):
        read("utf-16")


def test_a_later_row_without_a_state_is_not_taken_apart(saved):
    assert states(saved(lines([{"state": "a"}, {"notes": [{"state": "b"}, {"state": "c"}]}]))) == [
        "a",
        2,
    ]


def test_an_id_keeps_its_value_in_any_letter_case_and_two_spellings_are_refused(saved):
    assert rows(saved('{"ID": "T-9", "state": "a"}'))[0]["id"] == "T-9"
    assert rows(saved('{"id": 9.0, "ID": "other", "state": "a"}'))[0]["id"] == "9"
    [bad] = rows(saved('{"ID": "T-9", "Id": "T-8", "state": "a"}'))
    assert "'ID'" in bad.problem.message and "'Id'" in bad.problem.message
    [bad] = rows(saved('{"state": "a"}'), id="ticket")
    assert '"ticket"' in bad.problem.message and "--id-column" in bad.problem.message


def test_nan_is_refused_where_it_would_be_read(saved):
    path = saved('{"state": NaN, "label": "post"}\n{"state": {"a": NaN}, "label": "post"}')
    assert states(path) == [1, 2]
    with pytest.raises(FileError, match=r"^\S*export:2: .*not JSON"):
        cases(path)
    assert rows(saved('{"state": "a", "score": NaN}')) == [{"id": "1", "name": "n", "state": "a"}]


@pytest.mark.parametrize(
    ("write", "place"), [(indented, ":7: the"), (json.dumps, ":1: row 2: the")]
)
def test_a_fault_in_a_list_names_its_own_row(saved, write, place):
    with pytest.raises(FileError, match=f"export{place} label 'mony'"):
        cases(saved(write([FLAT[0], FLAT[1] | {"label": "mony"}])), state="text")


@pytest.mark.parametrize("label", [1, 1.0, "1.0", "01", [1]])
def test_a_number_matches_as_a_number(label):
    assert match_label(label, ["0", "1", "other"], {"*": "other"}) == "1"
    assert match_label(label, OPTIONS, {"1": "money", "*": "post"}) == "money"


@pytest.mark.parametrize(
    ("label", "words"),
    [
        (0, r"none of the options \(post, money\).*labels: \[0\]"),
        (OPTIONS, "has 2 labels"),
        ([], "has no label"),
        ({"name": "post"}, r"is an object \('name'\)"),
    ],
)
def test_a_label_that_names_no_one_option_says_what_to_do(label, words):
    with pytest.raises(ValueError, match=words):
        match_label(label, OPTIONS, {} if label == 0 else {"*": "post"})


def test_a_blank_state_is_an_error_row_and_later_rows_keep_their_numbers(saved):
    table = [("ticket", "state"), ("T-1", "a"), ("T-2", ""), ("", ""), ("T-3", "state")]
    for content in ("\n".join(map(",".join, table)), workbook(*table)):
        assert states(path := saved(content)) == ["a", 3, "state"]
        assert rows(path)[-1]["id"] == "3"
    assert cases(saved("ticket,state,label\nT-1,,\nT-2,a,post")) == [("2", "a", "post")]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('id\tstate\n1\t"Hello\n2\tb\n3\tIt is 27"\n4\td\n', "export:2: a quote here joins"),
        ('id\tstate\n1\t"a\nb"\n2\t"Big" deal\n', "export:4: a quote is not closed"),
        ('id|state|x\n1|"Hello|x\n2|It is 27"|x\n3|d\n', "export:2: a quote here joins"),
        ("id,state,sum\n1,Yes, please,\n2,No,5\n", r"export:2: .*4 cells.*\b3\b"),
        (workbook(["state"], ["a"], ['=A2&"!"'], ["c"]), "export:3: .*A3.*formula"),
        (workbook(["state"], ["a"], ["#N/A"]), "export:3: .*A3.*#N/A"),
    ],
    ids=["quotes join rows", "quotes of both kinds", "bars", "a comma", "a formula", "an error"],
)
def test_a_table_that_could_be_misread_is_refused_with_its_line(saved, content, words):
    with pytest.raises(FileError, match=words):
        rows(saved(content))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('id\tstate\n1\t"a\nb"\n2\tc\n', ["a\nb", "c"]),
        ('id\tstate\n1\t"Big" deal\n2\t"Hello\n', ['"Big" deal', '"Hello']),
        ('id\tstate\tx\n1\t"Big" deal\tx\n2\tb\n', ['"Big" deal', "b"]),
        ("id,state,x\n1,a,4\nid,state,y\n2,b,5\n", ["a", "b"]),
        ("id,state\n1,a,\n2,b,\n", ["a", "b"]),
    ],
)
def test_a_table_with_one_reading_is_read(saved, content, expected):
    assert states(saved(content)) == expected


def test_a_formula_gives_its_saved_result_and_an_empty_one_is_a_blank_row(saved):
    source, data = zipfile.ZipFile(io.BytesIO(workbook(["state"], ["=1"], ["=2"]))), io.BytesIO()
    with zipfile.ZipFile(data, "w") as copy:
        for name in source.namelist():
            part = source.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            part = part.replace(b"><f>1</f><v>", b' t="str"><f>1</f><v>late')
            copy.writestr(name, part.replace(b"><f>2<", b' t="str"><f>2<'))
    assert states(saved(data.getvalue())) == ["late"]


@pytest.mark.parametrize(
    "content",
    [
        EXPORTS["a status as state"][0],
        "id,state,text,label\n7,open,Late,post\n8,open,Paid,money",
        parquet([it | {"state": "open"} for it in FLAT]),
    ],
    ids=["JSON", "CSV", "Parquet"],
)
def test_a_status_in_the_place_of_the_text_is_refused_until_a_column_is_named(saved, content):
    path = saved(content)
    with pytest.raises(InputError, match=r"is 'open', .*--state-column .*'text'"):
        RowFile(path, {"name": "n"}).check(allow_bad_rows=True)
    assert [it["state"] for it in rows(path, state="state")] == ["open", "open"]
    with pytest.raises(FileError, match="--state-column"):
        cases(path)


def test_a_repeated_short_state_is_read_if_no_other_column_could_be_the_text(saved):
    assert states(saved("ID,State\n1,hello\n2,hello")) == ["hello", "hello"]


def test_a_column_that_looks_as_if_it_were_read_gets_a_warning(saved):
    said = []
    assert rows(saved("state,Question\na,Why?"), said.append) == [
        {"id": "1", "name": "n", "state": "a"}
    ]
    assert len(said) == 1 and 'The column "question"' in said[0]


def test_parquet_names_its_extra_and_a_cut_file_is_refused(saved, monkeypatch):
    with pytest.raises(InputError, match="check that it is whole"):
        rows(saved(parquet(FLAT)[:-20]))
    path = saved(parquet(FLAT))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="extra parquet"):
        rows(path)
