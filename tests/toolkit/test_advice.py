"""A number with a comma in it, or a file in another encoding, is answered with its fix."""

import pytest
import typer

from logitgate.cli import app
from logitgate.errors import FileError
from logitgate.manifest import load_decision
from tests.support.processes import logitgate_here
from tests.support.scripted import write_decision

NUMBER_FLAGS = [
    (name, flag.opts[0], command.number_type(flag.name) is float)
    for name, command in typer.main.get_command(app).commands.items()
    for flag in command.params
    if command.number_type(flag.name)
]
TABLE = "id,state,label\n1,My parcel is late,shipping\n2,Débité deux fois,billing\n"
LINES = '{"state": "Late", "label": "shipping"}\n{"state": "Débité", "label": "billing"}\n'


@pytest.fixture
def refusal(manifests, capsys, tmp_path, monkeypatch):
    write_decision(manifests)
    monkeypatch.chdir(tmp_path)

    def refusal(*arguments):
        done = logitgate_here(capsys, *arguments, "--manifests", manifests)
        assert done.returncode == 2
        return done.stderr

    return refusal


def test_every_flag_that_takes_a_number_says_how_to_write_it(capsys):
    assert {("bench", "--seconds", True), ("serve", "--port", False)} < set(NUMBER_FLAGS)
    for command, flag, is_float in NUMBER_FLAGS:
        given, fix = ("0,5", "write 0.5\n") if is_float else ("2,000", "write 2000\n")
        done = logitgate_here(capsys, command, flag, given)
        assert done.returncode == 2 and flag in done.stderr and fix in done.stderr


def test_a_number_out_of_range_is_still_told_its_range(refusal):
    assert "256" in refusal("decide", "--concurrency", "300")
    assert "is not a whole number; write digits alone" in refusal("decide", "--concurrency", "1,5")


@pytest.mark.parametrize(
    ("flag", "given", "fix"),
    [
        ("--max-error", "0,05", "write 0.05"),
        ("--max-error", "2,5 %", "write 2.5%"),
        ("--max-error", "five", "write it in digits"),
        ("--max-miss", "billing=0,1", "write 0.1"),
    ],
)
def test_new_says_how_to_write_a_share(refusal, tmp_path, flag, given, fix):
    (tmp_path / "export").write_text(TABLE)
    said = refusal("new", "t", "export", flag, given)
    assert f"error: {flag}: " in said and fix in said


@pytest.mark.parametrize(
    ("old", "new", "fix"),
    [
        ("max_error: 0.1", "max_error: 0,1", "write 0.1"),
        ("max_error: 0.1", "spot_check: 1,5%", "write 1.5%"),
        ("max_error: 0.1", "max_rare_miss: 0,1", "write one like 10%"),
        ("{id: access,", "{max_miss: 2,5%, id: access,", "write a point before them"),
    ],
)
def test_a_manifest_says_how_to_write_a_share(manifests, old, new, fix):
    write_decision(manifests)
    path = manifests / "decisions/route.yaml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(FileError, match=fix):
        load_decision(manifests, "route")


@pytest.mark.parametrize("content", [TABLE, LINES], ids=["table", "JSON"])
@pytest.mark.parametrize(
    "command",
    [
        "new t export",
        "decide export --decision route --model minilm-l6",
        "bench export --decision route --model minilm-l6",
        "eval export --decision route --model minilm-l6",
        "audit route export --log export",
    ],
)
def test_a_file_in_another_encoding_is_answered_with_the_flag(refusal, tmp_path, command, content):
    (tmp_path / "export").write_bytes(content.encode("cp1252"))
    said = refusal(*command.split())
    assert f"export:{content.count(chr(10))}: " in said and "cp1252, in --encoding" in said


def test_a_decisions_file_in_another_encoding_is_answered_with_the_key(refusal, manifests):
    (manifests / "decisions/route.csv").write_bytes(TABLE.encode("cp1252"))
    said = refusal("validate")
    assert "the key encoding" in said and "--encoding" not in said
