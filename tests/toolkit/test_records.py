"""Rows, cases and outcomes go through one reader, so each takes every format that another does."""

import gzip
import io
import json

import openpyxl
import pytest

from logitgate.bulk.rows import BadRow, RowFile
from logitgate.cases.read import read_cases
from logitgate.cli.options import OutcomeFileFlags
from logitgate.errors import FileError, InputError
from logitgate.files import limits
from logitgate.manifest import Cases, Decision
from logitgate.traffic.outcomes import read_outcomes

TABLE = [("id", "state", "label"), ("a", "Où, donc?", "yes"), ("b", "{braces}", "no")]
OBJECTS = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]
FIELDS = {"question": "Well?", "options": [{"id": it, "description": it} for it in ("yes", "no")]}


def workbook():
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in TABLE:
        book.active.append(row)
    book.save(data)
    return data.getvalue()


LINES = "\n".join(map(json.dumps, OBJECTS))
TSV = "\n".join(map("\t".join, TABLE))
FILES = {
    "lines": LINES.encode(),
    "lines in UTF-16": LINES.encode("utf-16"),
    "indented objects": "".join(json.dumps(it, indent=1) for it in OBJECTS).encode(),
    "list": json.dumps(OBJECTS, indent=1).encode(),
    "table": TSV.encode("utf-8-sig"),
    "table under a title in braces": f"{{May}}\r\r{TSV}".encode(),
    "workbook": workbook(),
}


def outcomes(path, **columns):
    decision = Decision(version=1, question="?", options=FIELDS["options"], cases="cases.csv")
    return read_outcomes(path, OutcomeFileFlags(**columns).options(), {"route": decision})["route"]


def cases(path):
    return [
        (it.row.id, it.row.state, it.label)
        for it in read_cases(Cases(source=str(path)), FIELDS).cases
    ]


def rows(path):
    return list(RowFile(path, {"name": "n"}).rows())


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzipped"])
@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("name", ["export", "export.jsonl", "export.csv"])
def test_the_content_says_what_a_file_is_whatever_its_name(tmp_path, name, kind, pack):
    (path := tmp_path / name).write_bytes(pack(FILES[kind]))
    assert [(it["id"], it["state"]) for it in rows(path)] == [row[:2] for row in TABLE[1:]]
    assert cases(path) == TABLE[1:]
    assert outcomes(path) == {"a": "yes", "b": "no"}


def test_a_broken_first_line_does_not_turn_json_lines_into_a_table(tmp_path):
    (path := tmp_path / "export").write_text(
        f"Loading...\n{LINES.replace('donc', 'state, label, ')}"
    )
    assert [isinstance(row, BadRow) for row in rows(path)] == [True, False, False]
    with pytest.raises(InputError, match=r"export:1: .*not JSON"):
        cases(path)


def test_a_json_row_keeps_its_keys_and_a_case_matches_them_in_any_letter_case(tmp_path):
    (path := tmp_path / "export").write_text('{"_id": {"$oid": "65a"}, "state": "late"}')
    assert rows(path) == [{"id": "1", "name": "n", "_id": {"$oid": "65a"}, "state": "late"}]
    path.write_text(LINES.replace('"id"', '"ID"').replace('"state"', '"State"'))
    assert cases(path) == TABLE[1:]


@pytest.mark.parametrize("content", [b"", b" \n", b"[]", LINES.encode("utf-16")[:-1]])
def test_an_export_that_failed_is_not_taken_for_one_without_outcomes(tmp_path, content):
    (path := tmp_path / "export").write_bytes(content)
    with pytest.raises(FileError):
        outcomes(path)


def test_an_outcome_with_a_decision_key_is_not_taken_for_a_request(tmp_path):
    (path := tmp_path / "export").write_text('{"id": "a", "decision": "route", "label": "no"}')
    assert outcomes(path) == {"a": "no"}


@pytest.mark.parametrize(("read", "content"), [(cases, LINES), (cases, TSV), (rows, TSV)])
def test_the_size_limit_applies_to_what_a_gzipped_file_holds(tmp_path, monkeypatch, read, content):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1 << 20)
    (path := tmp_path / "export").write_bytes(gzip.compress(content.encode() + b"\n" * (1 << 20)))
    with pytest.raises(InputError, match="over 1 MiB"):
        read(path)
