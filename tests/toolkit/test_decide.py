import json
import re
import socket

import pytest

from logitgate import client
from logitgate.bulk.rows import read_rows
from logitgate.bulk.sample_rows import words
from logitgate.client.transports import HttpTransport
from logitgate.errors import FileError, LogitgateError
from tests.support.datasets import jevbench
from tests.support.file_server import Answer
from tests.support.processes import logitgate, serve
from tests.support.rows import row

FLAGS = ["--state", "I was charged twice.", "--question", "Which team should handle this?"]
FLAGS += ["--option", "access=Signing in", "--option", "billing=Charges and refunds"]
ROWS = [row(id="a"), row(id="b", state={"text": "é\u2028"})]
LINES = "\n".join(json.dumps(item, ensure_ascii=False) for item in ROWS)
RESULT = {"id": "r1", "option_ids": ["billing", "access", "other"], "probabilities": [0.5, 0.5, 0]}


def reply(status=200, **body):
    return Answer(json.dumps(body).encode(), status)


@pytest.fixture(scope="module")
def demo_server(encoder_decoder):
    with serve("--model", "flan-t5-base") as server:
        yield server


@pytest.mark.rehearsal
def test_the_demo_model_gets_38_of_jevbenchs_easy_tasks(demo_server, shared_data):
    transport, right = HttpTransport(demo_server.url), 0
    for case, label in jevbench(shared_data / "jevbench/easy.jsonl"):
        result = client.decide(transport, case)
        right += max(zip(result["probabilities"], result["option_ids"], strict=True))[1] == label
    assert right >= 38


def test_flags_make_a_decision_with_bars(demo_server):
    lines = logitgate("decide", *FLAGS, "--url", demo_server.url).stdout.splitlines()
    access, billing = lines[2:4]
    assert billing.startswith("  billing") and billing.count("█") > 20 > access.count("█")


def test_a_server_and_a_model_in_process_give_the_same_logits(demo_server):
    served, direct = (
        json.loads(logitgate("decide", *FLAGS, *target, "--json").stdout)
        for target in (["--url", demo_server.url], ["--model", "flan-t5-base"])
    )
    assert served["option_logits"] == direct["option_logits"]
    assert served["model"] == direct["model"]


def test_a_refused_row_does_not_stop_the_rest(demo_server):
    rows = [row(id="long", state=words(600)), row(id="short")]
    text = "\n".join(map(json.dumps, rows))
    done = logitgate("decide", "-", "--url", demo_server.url, "--json", input=text)
    refused, answered = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, refused["code"], answered["id"]) == (2, "too_many_tokens", "short")
    assert "exceed limit 512" in done.stderr


def test_text_that_the_model_cannot_read_is_noted_and_stays_text(demo_server):
    shown = logitgate(
        "decide", *FLAGS, "--state", "\x1b[2J 你好 {}", "--url", demo_server.url
    ).stdout
    assert "\x1b" not in shown and "cannot read" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["decide", *FLAGS], "give one target"),
        (["decide", "--state", "x", "--model", "m"], "give a FILE, or --state"),
        (["decide", *FLAGS, "--option", "access", "--model", "m"], "'access' is used twice"),
        (["decide", *FLAGS, "--model", "flan-t5"], 'did you mean "flan-t5-base"?'),
        (["decide", *FLAGS, "--endpoint", "dev/gpu"], 'did you mean "dev/cpu"?'),
        (["decide", "absent.jsonl", "--model", "m"], "cannot read absent.jsonl"),
        (["decide", "examples/decisions.jsonl", "--state", "x"], "has its own state"),
        (["decide", *FLAGS, *["--option", "x>=5"] * 2], "'x>=5' is used twice"),
        (["serve"], "give one of --model NAME and --gguf FILE"),
        (["serve", "--gguf", "LICENSE"], "LICENSE is not a GGUF file"),
        (["fetch", "m", "--manifests", "absent"], "pass --manifests"),
    ],
)
def test_bad_input_exits_2_with_the_fix(arguments, message):
    done = logitgate(*arguments)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_a_port_in_use_and_a_server_that_is_down_exit_1(demo_server):
    port = demo_server.url.rpartition(":")[2]
    taken = logitgate("serve", "--model", "flan-t5-base", "--port", port)
    assert taken.returncode == 1 and "choose another port" in taken.stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = logitgate("decide", *FLAGS, "--url", f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert down.returncode == 1 and re.search(r"no answer.*127\.0\.0\.1.*running", down.stderr)


def test_an_endpoints_busy_reply_is_unwrapped_and_retried(aws, web, monkeypatch):
    def model_error(status, **body):
        wrapped = reply(424, OriginalStatusCode=status, OriginalMessage=json.dumps(body))
        wrapped.headers["x-amzn-ErrorType"] = "ModelError"
        return wrapped

    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", web.url)
    web.routes["/endpoints/logitgate-dev-cpu/invocations"] = [
        model_error(503, error="busy", retryable=True),
        reply(result=RESULT),
        model_error(400, error="no good", retryable=False),
    ]
    text = f"{json.dumps(row())}\n" * 2
    done = logitgate("decide", "-", "--endpoint", "dev/cpu", "--json", input=text)
    assert json.loads(done.stdout.splitlines()[0]) == RESULT
    assert done.returncode == 2 and "no good" in done.stderr
    assert [json.loads(request.body) for request in web.requests] == [{"decision": row()}] * 3


@pytest.mark.parametrize(
    "change",
    [
        {"id": "another"},
        {"option_ids": ["access", "billing", "other"]},
        {"probabilities": [0, 0, 0]},
        {"probabilities": [True, 0, 0]},
        {"probabilities": [1, None, 0]},
        {"probabilities": [2, -1, 0]},
        {"probabilities": [float("nan"), 1, 0]},
        {"probabilities": [0.5, 0.5]},
    ],
)
def test_an_unsound_answer_is_never_passed_on(web, change):
    web.routes["/invocations"] = reply(result=RESULT | change)
    with pytest.raises(LogitgateError, match="decision server"):
        client.decide(HttpTransport(web.url), row())


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode(),
        f"\n{LINES}\n\n".replace("\n", "\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        json.dumps(ROWS, indent=2).encode(),
        json.dumps({"decisions": ROWS}).encode(),
        "\n".join(json.dumps({"decision": item}, indent=1) for item in ROWS).encode(),
    ],
    ids=["lines", "windows", "utf-16", "list", "request", "requests"],
)
def test_rows_read_the_same_however_they_were_saved(tmp_path, content):
    (tmp_path / "rows").write_bytes(content)
    assert read_rows(tmp_path / "rows", {}) == ROWS


def test_flags_fill_in_what_rows_lack_and_bad_rows_are_named_by_line(tmp_path):
    path, defaults = tmp_path / "rows", {key: row()[key] for key in ("question", "options")}
    path.write_text('{"state": "a"}\n{"state": "b", "question": "Own?"}')
    assert read_rows(path, defaults) == [
        row(id="1", state="a"),
        row(id="2", state="b", question="Own?"),
    ]
    path.write_text('{"state": ""}\n\n{"state": "fine"}\n7\n{"state": oops}')
    with pytest.raises(FileError) as failure:
        read_rows(path, defaults)
    assert [problem.line for problem in failure.value.problems] == [1, 4, 5]
