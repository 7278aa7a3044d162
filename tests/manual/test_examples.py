"""Runs each page's commands and Python, in order, in a scratch copy of the checkout.

Every endpoint is a real server behind a stand-in for SageMaker. What needs more of an account, a
download, or a file of the reader's own is only parsed, by test_text.py. The tutorial is left to
tests/rehearsal/test_tutorial.py.
"""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise

import pytest

from tests.support.llama_server import llama_server
from tests.support.manual import DOCS_URL, MANUAL, TUTORIAL
from tests.support.processes import LOGITGATE, ROOT, serve, server_process

pytestmark = pytest.mark.rehearsal

NEED_MORE = {"batch", "doctor", "history", "pin", "promote", "rollback", "smoke", "status"}
NEED_MORE |= {"mirror", "share", "wake"}
NOT_INSTALLED = re.compile(r"^(from|import) (langchain|litellm)", re.MULTILINE)
CASES = 12
STATUSES = {"certify": 3, "gate": 1}
"""So few cases are inconclusive, and the shipped prod has no evidence. Other commands exit 0."""


@pytest.fixture(scope="module")
def servers(encoder_decoder, causal):
    with (
        serve("--model", "flan-t5-base", "--threads", 1) as decisions,
        llama_server(causal.gguf, {}) as chat,
    ):
        yield decisions.url, chat


@pytest.fixture
def endpoints(runtime, servers):
    for prefix in ("logitgate-dev", "logitgate-staging", "logitgate-prod"):
        runtime.containers |= {f"{prefix}-cpu": servers[0], f"{prefix}-gpu": servers[0]}
        runtime.containers[f"{prefix}-chat"] = servers[1]
        runtime.stock.add(f"{prefix}-chat")


@pytest.fixture
def checkout(manifests, monkeypatch):
    folder = manifests.parent
    for name in (".venv", "node_modules", "examples"):
        (folder / name).symlink_to(ROOT / name)
    for name in ("app.py", "cdk.json", "package.json"):
        shutil.copy(ROOT / name, folder)
    for path in manifests.glob("decisions/*.csv"):
        with path.open("r+", encoding="utf-8", newline="") as file:
            rows = list(csv.reader(file))[: CASES + 1]
            file.seek(0)
            csv.writer(file).writerows(rows)
            file.truncate()
    return folder


def can_run(words, folder):
    program, command = words[0], " ".join(words)
    if program == "npx":
        return command.startswith("npx cdk synth")
    if program == "curl":
        return DOCS_URL in command
    if program != "logitgate" or words[1] in NEED_MORE:
        return False
    inputs = [word for flag, word in pairwise(words) if flag not in ("--out", "--report")]
    files = [word for word in inputs if re.fullmatch(r"\S+\.[a-z]{3,5}", word)]
    own = [word for word in files if not word.startswith(("examples/", "manifests/"))]
    invokes_only = words[1] in ("chat", "decide")
    return not (
        any(not (folder / word).exists() for word in own)
        or re.search(r"qwen|\w://|\$| [A-Z]{3,}\b|--in ", command.replace(DOCS_URL, ""))
        or (not invokes_only and re.search(r"--endpoint| (dev|staging|prod)/", command))
    )


def run(words, folder):
    program, *arguments = words
    if program == "logitgate" and arguments[0] == "serve":
        with server_process(*LOGITGATE, *arguments, "--port", 0):
            return
    if program == "logitgate" and arguments[0] == "bench":
        # The limit is one that any machine holds, however busy it is.
        arguments += ["--seconds", "0.5", "--rates", "2", "--p95-ms", "60000"]
    if program == "logitgate" and arguments[0] == "eval":
        arguments += ["--flip-cases", "1"]  # Each is scored again in every order of the options.
    start = {"logitgate": LOGITGATE, "curl": ["curl", "--noproxy", "*", "--fail-with-body"]}
    command = [*start.get(program, [program]), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, input="")
    assert done.returncode == STATUSES.get(arguments[0], 0), (words, done.stdout, done.stderr)
    assert done.stdout or not done.returncode, (words, done.stderr)
    assert "Traceback" not in done.stderr and "error:" not in done.stderr, (words, done.stderr)
    if program == "curl":
        assert json.loads(done.stdout)


@pytest.mark.parametrize("page", [page for page in MANUAL if page != TUTORIAL], ids=str)
def test_the_examples_work(page, checkout, servers, endpoints):
    ran = 0
    for words in page.commands():
        if can_run(words, checkout):
            run([word.replace(DOCS_URL, servers[0]) for word in words], checkout)
            ran += 1
    blocks = [it for it in page.blocks("python") if not NOT_INSTALLED.search(it)]
    if code := "\n".join(blocks).replace(DOCS_URL, servers[0]):
        (checkout / "snippets.py").write_text(code)
        variables = os.environ | {"CDK_OUTDIR": str(checkout / "cdk.out")}
        subprocess.run([sys.executable, "snippets.py"], cwd=checkout, env=variables, check=True)
    elif not ran:
        pytest.skip("nothing on this page runs without an account")
