import json
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import httpx
import pytest

from logitgate.models.local import local_binding, model_in_file
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.engine.scorer import Scorer
from logitgate_adapter.http.server import HttpServer, bind
from logitgate_adapter.llama.model import Context
from logitgate_adapter.service import Service
from tests.adapter import reference
from tests.support.waiting import wait_until


def _load(model, *, release=None, **settings):
    release = replace(model.release, **release or {})
    return Scorer(local_binding(), model.gguf, release, Settings(**settings))


@pytest.fixture
def load():
    """Loads a scorer with changes to its release, or with settings."""
    with ExitStack() as stack:
        yield lambda model, **changes: stack.enter_context(closing(_load(model, **changes)))


@pytest.fixture(scope="session")
def scorers(hybrid, causal, encoder_decoder):
    """One of each kind of model, for tests that leave them as they found them."""
    models = {"hybrid": hybrid, "causal": causal, "encoder_decoder": encoder_decoder}
    with ExitStack() as stack:
        yield {kind: stack.enter_context(closing(_load(model))) for kind, model in models.items()}


@pytest.fixture(scope="session")
def apart():
    """Calls a function in another process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result()


@pytest.fixture(scope="session")
def k_quantized(apart, hybrid, tmp_path_factory):
    path = tmp_path_factory.mktemp("q4") / "model.gguf"
    apart(reference.quantize_to_q4_k_m, hybrid.gguf, path)
    return model_in_file(path, "direct-options-v1")


@dataclass
class Running:
    server: HttpServer
    service: Service
    http: httpx.Client
    log: list

    def post(self, **body):
        return self.http.post("/invocations", json=body)

    def events(self, kind):
        return [event for event in map(json.loads, self.log) if event["event"] == kind]


@pytest.fixture
def start(hybrid):
    """Starts the real server, on the hybrid model, in a thread of this process."""
    with ExitStack() as stack:

        def start(**settings):
            log = []
            telemetry = Telemetry(log.append, log_text=settings.get("log_text", False))
            service = Service(_load(hybrid, **settings), Settings(**settings), telemetry)
            stack.callback(service.close)
            listener = stack.enter_context(bind("127.0.0.1", 0))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            server = HttpServer(service)
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            wait_until(lambda: log)
            http = stack.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))
            return Running(server, service, http, log)

        yield start


class Gate:
    """Holds the engine inside a batch, so that a test decides what happens meanwhile."""

    def __init__(self):
        self.batches = []
        self._open = threading.Event()
        self._open.set()

    def close(self):
        self.batches.clear()
        self._open.clear()

    def open(self):
        self._open.set()

    def enter(self, tokens):
        self.batches.append(len(tokens))
        self._open.wait()


@pytest.fixture
def gate(start, monkeypatch):
    gate, decode = Gate(), Context.decode

    def gated_decode(context, tokens, **options):
        gate.enter(tokens)
        decode(context, tokens, **options)

    monkeypatch.setattr(Context, "decode", gated_decode)
    yield gate
    gate.open()
