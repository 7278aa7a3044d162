"""The real server, with a log that nobody reads and with more connections than it has files."""

import json
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import httpx
import pytest

from logitgate_adapter.contract.log_stream import MAX_WAITING_BYTES
from tests.support.processes import LOGITGATE, ROOT
from tests.support.rows import row


@contextmanager
def unread(model, *, files=None):
    """Serves with both of its streams in one pipe, of which only the start has been read."""

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

    command = [*LOGITGATE, "serve", "--gguf", model.gguf, "--port", "0", "--log-text"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, preexec_fn=files and limit, **streams) as child:
        try:
            ready = json.loads(next(line for line in child.stdout if line.startswith(b"{")))
            with httpx.Client(base_url=ready["url"], timeout=30, trust_env=False) as http:
                yield child, http
        finally:
            child.kill()


def connect(http):
    return socket.create_connection(("127.0.0.1", urlsplit(str(http.base_url)).port), 30)


def flood(http):
    """Sends a state that is long in the log until lines are lost, and returns how often."""
    state, sent = "\N{GRINNING FACE}" * 3500, 0
    while "logitgate_log_lines_lost_total 0\n" in http.get("/metrics").text:
        reply = http.post("/invocations", json={"decision": row(state=state)})
        assert reply.status_code == 200, reply.text
        sent += 1
        assert sent < 2 * MAX_WAITING_BYTES / len(json.dumps(state))
    return sent


@pytest.mark.rehearsal
@pytest.mark.parametrize("then", ["it is stopped", "the reader returns"])
def test_answers_go_on_while_nobody_reads_the_log(hybrid, then):
    with unread(hybrid) as (child, http):
        sent = flood(http)
        with connect(http) as stranger:  # uvicorn warns of this on the other stream.
            stranger.sendall(b"not HTTP\r\n\r\n")
            assert stranger.recv(100).startswith(b"HTTP/1.1 400")
        assert http.get("/ping").status_code == 200
        if then == "it is stopped":
            child.terminate()
            assert child.wait(30) == 0
            return
        kept = 0
        for line in child.stdout:
            kept += b'"event": "decision"' in line
            if b"log_lines_lost" in line:
                break
        assert kept + json.loads(line[line.index(b"{") :])["count"] == sent


STALLED_BODY = (
    b"POST /invocations HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
    b"Content-Length: 100\r\n\r\n{"
)


@pytest.mark.parametrize("first_bytes", [b"", STALLED_BODY[:20], STALLED_BODY], ids=len)
def test_idle_connections_make_room_for_a_ping(hybrid, first_bytes):
    with unread(hybrid, files=256) as (child, http), ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(connect(http)).sendall(first_bytes)
        assert http.get("/ping").status_code == 200
        stack.close()
        child.terminate()
        assert b"Traceback" not in child.communicate(timeout=30)[0]


@pytest.mark.parametrize(
    ("chosen", "spins"),
    [({}, 3000), ({"OMP_WAIT_POLICY": "passive"}, 0), ({"GOMP_SPINCOUNT": "7"}, 7)],
)
def test_openmp_spins_briefly_unless_the_user_has_chosen(monkeypatch, chosen, spins):
    for name, value in (chosen | {"OMP_DISPLAY_ENV": "verbose"}).items():
        monkeypatch.setenv(name, value)
    load = "from logitgate.models.local import local_binding; local_binding()"
    shown = subprocess.run([sys.executable, "-c", load], capture_output=True, text=True).stderr
    if "GOMP_SPINCOUNT" not in shown:
        pytest.skip("this build of llama.cpp does not use GNU OpenMP")
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown
