"""The ways of scoring rows that `make bench` compares, all on one GGUF, build and thread count."""

import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from logitgate.models.local import local_binding
from logitgate_adapter.contract.prompts import DEFAULT_PROMPT, PROMPT_VERSIONS
from logitgate_adapter.contract.release import Device
from logitgate_adapter.contract.wire import parse_row
from logitgate_adapter.llama.devices import pick_devices
from logitgate_adapter.llama.model import Context, LoadedModel
from logitgate_adapter.prompts.readout import read_scores
from logitgate_adapter.prompts.tokens import PromptBuilder

Rows = Sequence[dict[str, Any]]
Peer = Callable[[Rows], int]
"""Scores the rows of one request, and returns how many tokens it decoded."""

_VERSION = PROMPT_VERSIONS[DEFAULT_PROMPT]


def logitgate_peer(http: httpx.Client) -> Peer:
    def score(rows: Rows) -> int:
        reply = http.post("/invocations", json={"decisions": rows}).raise_for_status().json()
        return sum(item["input_tokens"] - item["reused_tokens"] for item in reply["results"])

    return score


@contextmanager
def fresh_context_peer(gguf: Path, threads: int) -> Iterator[Peer]:
    """Scores each row as the AWS sample does, but without its HTTP and its second tokenizer."""
    binding = local_binding()
    with (
        closing(
            LoadedModel(binding, gguf, pick_devices(binding, Device.AUTO), repack=True)
        ) as model,
        closing(Context(model, max_tokens=4160, batch_tokens=512, threads=threads)) as context,
    ):
        prompts = PromptBuilder(model, _VERSION, max_tokens=4096, batch_tokens=512)

        def score(rows: Rows) -> int:
            built = [prompts.build(parse_row(row)) for row in rows]
            for prompt in built:
                context.clear()
                for start in range(0, len(prompt.tokens), 512):
                    last = start + 512 >= len(prompt.tokens)
                    context.decode(prompt.tokens[start : start + 512], want_logits=last)
                read_scores(context.logits(), prompt.letters)
            return sum(len(prompt.tokens) for prompt in built)

        yield score


@contextmanager
def llama_server(tools: Path, gguf: Path, threads: int, flags: Sequence[str]) -> Iterator[str]:
    """Runs llama.cpp's own server, and yields its URL once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, url = ["--host", "127.0.0.1", "--port", port], f"http://127.0.0.1:{port}"
    command = [tools / "llama-server", "--model", gguf, "--threads", threads, *address, *flags]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet) as server:
        try:
            with loopback_client(url) as http:
                while not _healthy(http):
                    if server.poll() is not None:
                        raise RuntimeError(f"llama-server did not start: {command}")
                    time.sleep(0.2)
            yield url
        finally:
            server.terminate()


@contextmanager
def llama_server_peer(
    tools: Path, gguf: Path, threads: int, flags: Sequence[str]
) -> Iterator[Peer]:
    """Asks for one token's scores on the chat route, to which AWS's image maps /invocations."""
    with llama_server(tools, gguf, threads, flags) as url, loopback_client(url) as http:

        def score(rows: Rows) -> int:
            replies = [http.post("/v1/chat/completions", json=_chat(row)) for row in rows]
            return sum(reply.raise_for_status().json()["timings"]["prompt_n"] for reply in replies)

        yield score


def llama_bench_rate(tools: Path, gguf: Path, threads: int) -> float:
    """Tokens a second in llama-bench's standard prompt test, which has 512."""
    options = ["-m", gguf, "-t", threads, "-p", 512, "-n", 0, "-r", 2, "-o", "json"]
    command = list(map(str, [tools / "llama-bench", *options]))
    report = subprocess.run(command, capture_output=True, check=True)
    return float(json.loads(report.stdout)[0]["avg_ts"])


def loopback_client(url: str) -> httpx.Client:
    limits = httpx.Limits(max_connections=None)
    return httpx.Client(base_url=url, timeout=600, trust_env=False, limits=limits)


def _chat(row: dict[str, Any]) -> dict[str, Any]:
    content = _VERSION.write(parse_row(row))
    return {
        "messages": [
            {"role": "system", "content": _VERSION.system},
            {"role": "user", "content": content.text},
        ],
        "chat_template_kwargs": {"enable_thinking": False},
        "max_tokens": 1,
        "temperature": 0,
        "logprobs": True,
        "top_logprobs": 20,
    }


def _healthy(http: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return http.get("/health").status_code == 200
    return False
