"""Files of rows that stream, and files of results that resume."""

import csv
import gzip
import json
import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitgate.aws.s3 import S3Location
from logitgate.bulk.batch.staging import stage
from logitgate.bulk.decide import fill
from logitgate.bulk.results import result_file
from logitgate.bulk.rows import BadRow, RowFile
from logitgate.client import Client, Policy
from logitgate.errors import FileError, InputError, LogitgateError, Problem
from logitgate.files import json_rows
from logitgate.testing import FakeServer
from tests.support.processes import logitgate

NAMED = {"name": "n"}
STATES = ["one", 'two,\r\n"é"', "", {"k": "=1"}, "five"]


@pytest.fixture
def fake():
    server = FakeServer()
    server.on("n", "yes")
    return server


def source(folder, states=STATES):
    path = folder / "rows.jsonl"
    path.write_text("".join(f"{json.dumps({'state': state})}\n" for state in states))
    return RowFile(path, NAMED)


def write(server, file, out, target="t"):
    rows = file.rows()
    with result_file(out, target) as results:
        resumed = results.resume(rows)
        list(
            fill(results, Client(server, policy=Policy(pause_seconds=(), rows_per_request=1)), rows)
        )
    return resumed


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_file_cut_anywhere_is_completed_and_no_kept_row_is_asked_again(tmp_path, fake, name):
    file, out = source(tmp_path, STATES[1:4]), tmp_path / name
    write(fake, file, out)
    whole = out.read_bytes()
    ends = [place + 1 for place, byte in enumerate(whole) if byte == ord("\n")]
    for cut in {max(0, end + step) for end in (0, *ends) for step in (-30, -2, -1, 0, 1, 5, 20)}:
        out.write_bytes(whole[:cut])
        fake.rows.clear()
        resumed = write(fake, file, out)
        assert out.read_bytes() == whole
        assert resumed == max(0, whole[:cut].count(b"\n") - name.endswith("csv"))
        assert [row.id for row in fake.rows] == [id for id in "13" if int(id) > resumed]


def test_an_outage_ends_the_run_and_is_written_as_no_rows_result(tmp_path, fake):
    file, out = source(tmp_path), tmp_path / "out.jsonl"
    fake.on("n", "yes", when=lambda state: setattr(fake, "busy", state == STATES[1]))
    with pytest.raises(LogitgateError, match=r"\b3 rows.*again"):
        write(fake, file, out)
    fake.busy = False
    assert write(fake, file, out) == 3
    codes = [json.loads(line).get("code") for line in out.read_text().splitlines()]
    assert codes == [None, None, "invalid_row", None, None]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_file_that_holds_anything_else_is_left_as_it_is(tmp_path, fake, name):
    out = tmp_path / name
    write(fake, source(tmp_path), out)
    ours = out.read_bytes()
    for content, states, target in [
        (ours, STATES[::-1], "t"),
        (ours, STATES[:2], "t"),
        (ours, STATES, "another target"),
        (b"my notes", STATES, "t"),
        (b'{"state": "one"}\n', STATES, "t"),
    ]:
        out.write_bytes(content)
        with pytest.raises(InputError, match="choose another --out"):
            write(fake, source(tmp_path, states), out, target)
        assert out.read_bytes() == content


def test_two_runs_cannot_write_one_file(tmp_path, fake):
    with result_file(tmp_path / "out", "t"), pytest.raises(InputError, match="another run"):
        write(fake, source(tmp_path), tmp_path / "out")


def test_no_cell_is_a_formula_with_either_separator(tmp_path, fake):
    states = ["=1+1", " +1", "-1", "@SUM(A1)", "\t=1", "\uff1d1", 'a;"=1', "a\n=1", "x" * 40_000]
    fake.on("n", "=yes")
    write(fake, source(tmp_path, states), tmp_path / "out.csv")
    for separator in ",;":
        with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
            lines = list(csv.reader(file, delimiter=separator))
        starts = {cell.lstrip(' "')[:1] for line in lines for cell in line}
        assert not starts & set("=+-@\uff1d")
        if separator == ",":
            assert [line[1] for line in lines[1:3]] == ["'=1+1", "' +1"]
            assert len(lines) == len(states) + 1 and len(lines[-1][1]) < 32_767


@settings(max_examples=60)
@given(
    st.lists(st.text(min_size=1), max_size=6),
    st.sampled_from([None, 1]),
    st.integers(1, 40),
    st.booleans(),
)
def test_rows_read_the_same_in_chunks_of_any_size(tmp_path, states, indent, chunk, zipped):
    texts = [json.dumps({"state": state}, indent=indent, ensure_ascii=False) for state in states]
    data = "\n".join(texts).encode()
    (tmp_path / "rows").write_bytes(gzip.compress(data) if zipped else data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "_CHUNK_CHARS", chunk)
        assert [row["state"] for row in RowFile(tmp_path / "rows", NAMED).rows()] == states


def test_a_broken_line_spoils_only_itself(tmp_path):
    good = b'{"state": "fine"}'
    broken = [b'{"state": "cut', b'{"state":', b'{"state": "\xe9"}', b'{"state": NaN}', b"[1, 2"]
    broken += [b'{"state": [', b"[" * 100_000, b"12 apples", b"[1, 2]", good + b" oops"]
    for line in broken:
        (tmp_path / "rows").write_bytes(b"\n".join([good, line, good, good]))
        rows = list(RowFile(tmp_path / "rows", NAMED).rows())
        assert {row.problem.line for row in rows if isinstance(row, BadRow)} == {2}
        assert [row["state"] for row in rows[-2:]] == ["fine", "fine"]


def test_a_broken_list_is_refused_at_its_line(tmp_path):
    (tmp_path / "rows").write_text('[\n{"state": "a"},\n{"state": "b"}\n{"state": "c"}\n]')
    with pytest.raises(FileError, match=r"rows:4: .*not JSON"):
        list(RowFile(tmp_path / "rows", NAMED).rows())


def test_one_bad_value_does_not_pass_for_a_whole_list(tmp_path):
    (tmp_path / "rows").write_text('[{"state": "a"}, {"state": [NaN]}]')
    good, bad = RowFile(tmp_path / "rows", NAMED).rows()
    assert good["state"] == "a" and re.search("row 2: .*not JSON", bad.problem.message)


def test_the_other_keys_of_a_row_are_neither_sent_nor_staged(tmp_path, fake):
    (tmp_path / "rows").write_text('{"state": "My parcel is late.", "mail": "al@example.com"}')
    file, bodies, send = RowFile(tmp_path / "rows", NAMED), [], fake.send
    fake.send = lambda body: bodies.append(body) or send(body)
    write(fake, file, tmp_path / "out.jsonl")
    aws = SimpleNamespace(call=lambda *_, **call: bodies.append(call["Body"]))
    stage(aws, file.rows(), S3Location("bucket", "batch/"))
    assert [(b"parcel" in it, b"example.com" in it) for it in bodies] == [(True, False)] * 2


def test_a_whole_number_serves_as_an_id(tmp_path):
    (tmp_path / "rows").write_text('{"id": 17, "state": "a"}\n{"id": true, "state": "a"}')
    numbered, other = RowFile(tmp_path / "rows", NAMED).rows()
    assert numbered["id"] == "17" and isinstance(other, BadRow)


def test_decide_checks_first_or_keeps_going_and_then_resumes(server, tmp_path):
    file = source(tmp_path, ["I was charged twice for my subscription.", ""])
    out = tmp_path / "out.csv"
    command = ["decide", file.path, "--decision", "route-ticket", "--url", server.url, "--out", out]
    refused = logitgate(*command)
    assert refused.returncode == 2 and "rows.jsonl:2" in refused.stderr and not out.exists()
    assert "1 rows answered, 1 with an error" in logitgate(*command, "--keep-going").stdout
    assert "has 2 of 2 rows already" in logitgate(*command, "--keep-going").stderr
    first, second = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    assert (first["choice"], first["action"]) == ("billing", "review")
    assert (first["release"], second["code"]) == (server.model["release"], "invalid_row")


def test_a_table_gives_its_states_and_ids(tmp_path):
    path = tmp_path / "Tickets.CSV"
    path.write_text('Export\n\nID;Owner;State\nt1;me;"a;\nb"\n;;\nt2;me;\n', "utf-8-sig")
    first, second = RowFile(path, NAMED).rows()
    assert first == {"id": "t1", "name": "n", "state": "a;\nb"}
    assert (second.id, second.problem.line) == ("t2", 7)
    path.write_text("id,state\nt1,a\n,b")
    assert [row["id"] for row in RowFile(path, NAMED).rows()] == ["t1", "2"]
    path.write_text("id,text\n1,a")
    with pytest.raises(FileError, match='no column "state"'):
        RowFile(path, NAMED).check()


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_file_resumes_after_the_message_of_a_bad_row_is_reworded(tmp_path, fake, name):
    def resume(message, id="=1", code="invalid_row"):
        bad = BadRow(id=id, code=code, problem=Problem("rows", 1, message))
        with result_file(tmp_path / name, "t") as results:
            resumed = results.resume(rows := iter([bad]))
            list(fill(results, Client(fake), rows))
        return resumed

    assert (resume("the earlier words"), resume("the later words")) == (0, 1)
    for other in ({"id": "2"}, {"code": "invalid_json"}):
        with pytest.raises(InputError, match="choose another --out"):
            resume("the earlier words", **other)
