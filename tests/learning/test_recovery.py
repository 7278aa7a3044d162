"""After a kill, a full disk or a damaged head, the command that the user is told to run works."""

import errno
import json
import signal
import subprocess

import pytest

from logitgate.files import writing
from tests.support.processes import LOGITGATE
from tests.support.word_counter import labelled, write_rows

pytestmark = pytest.mark.rehearsal

MODEL = ("--model", "minilm-l6")
TICKET = ("--state", "I was charged twice for my subscription.", "--json")
DAMAGE = {
    "cut short": lambda data: data[:2000],
    "zeroed": lambda data: data[:-500] + bytes(500),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_head_is_learned_again_and_stops_no_other_decision(
    run, learned, tmp_path, damage
):
    [head] = learned.glob("heads/triage/*")
    whole = head.read_bytes()
    head.write_bytes(DAMAGE[damage](whole))
    write_rows(tmp_path / "x.csv", labelled(30))
    assert run("new", "other", "x.csv").returncode == 3
    assert json.loads(run("decide", "--decision", "other", *MODEL, *TICKET).stdout)["choice"]
    assert run("certify", "triage", *MODEL).returncode == 0
    assert head.read_bytes() == whole


def test_new_goes_on_after_a_kill_even_with_other_flags(run, manifests, tmp_path):
    write_rows(tmp_path / "x.csv", labelled(30))
    command = [*LOGITGATE, "new", "team", "x.csv"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
        assert any(line.startswith(b"Found") for line in child.stderr)
        child.send_signal(signal.SIGKILL)
    assert run("new", "team", "x.csv", "--max-error", "10%").returncode == 3
    assert [it.name for it in manifests.glob("private/*.csv")] == ["team.csv"]


@pytest.mark.parametrize("full_at", [".csv", ".yaml", ".safetensors", ".jsonl", ".html"])
def test_new_goes_on_after_the_disk_was_full(run, manifests, tmp_path, monkeypatch, full_at):
    write_rows(tmp_path / "x.csv", labelled(30))
    write_bytes = writing.Path.write_bytes

    def fill(path, data):
        if path.name.startswith(".") and f"{full_at}." in path.name:
            write_bytes(path, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(writing.Path, "write_bytes", fill)
        ran = run("new", "team", "x.csv", "--max-error", "15%")
    assert ran.returncode == 1 and "free some space" in ran.stderr
    ran = run("new", "team", "x.csv", "--max-error", "15%", "--json")
    assert (ran.returncode, json.loads(ran.stdout)["look"]) == (3, 1)
