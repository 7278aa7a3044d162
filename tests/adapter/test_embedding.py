"""An embedding model in the adapter, with real weights."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest

from logitgate.bulk.sample_rows import words
from logitgate.client.features import ask_features
from logitgate.client.transports import LocalTransport
from logitgate.models import local
from logitgate_adapter.contract.errors import RequestError, StartupError
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.contract.wire import MAX_ROWS, Row
from logitgate_adapter.engine import scheduler
from logitgate_adapter.llama.model import Context
from logitgate_adapter.prompts.readout import UNIT, from_base64
from tests.support.onnx import OnnxMiniLm
from tests.support.rows import row
from tests.support.waiting import wait_until

TEXTS = [
    "I was charged twice.",
    "WHERE IS MY CAFÉ ORDER?? It's 3 days late; ref #A-1029/x",
    "naïve £20 top-up…\tfailed\nagain 😞",
    "我的卡还没有到",
    words(400),
]


@pytest.fixture(scope="module")
def connect(embedding):
    with ExitStack() as stack:

        def connect(threads=2):
            service = local.start_service(embedding, Settings(threads=threads), Telemetry(None))
            return stack.enter_context(closing(LocalTransport(service)))

        yield connect


@pytest.fixture(scope="module")
def transport(connect):
    return connect()


def features(transport, states):
    rows = [{"id": str(number), "state": state} for number, state in enumerate(states)]
    return [item["features"] for item in ask_features(transport, rows)["features"]]


def vector(transport, state):
    return from_base64(features(transport, [state])[0]) / UNIT


def test_features_agree_with_onnx_runtime(transport):
    onnx = OnnxMiniLm(1)
    assert min(vector(transport, text) @ onnx.embed(text) for text in TEXTS) >= 0.998


def test_no_grouping_load_or_number_of_threads_moves_a_bit(connect, transport):
    draw = random.Random(0)
    states = [*TEXTS[:4], *(words(draw.randint(1, 70), n) for n in range(10)), words(600)]
    alone = [features(transport, [state])[0] for state in states]
    assert features(transport, states) == alone == features(connect(threads=1), states)
    busy = connect(threads=3)
    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(lambda state: features(busy, [state])[0], states)) == alone


def test_behind_a_long_queue_even_a_small_request_is_admitted_off_the_event_loop(
    embedding, monkeypatch
):
    settings = Settings(threads=1, max_wait_ms=50_000)
    service = local.start_service(embedding, settings, Telemetry(None))
    released, embed, place, on_reader = threading.Event(), Context.embed, scheduler.place, []

    def held_embed(*arguments, **options):
        released.wait(20)
        return embed(*arguments, **options)

    def noted_place(*arguments, **options):
        on_reader.append(threading.current_thread().name.startswith("reader"))
        return place(*arguments, **options)

    monkeypatch.setattr(Context, "embed", held_embed)
    monkeypatch.setattr(scheduler, "place", noted_place)
    with closing(LocalTransport(service)) as transport, ThreadPoolExecutor(3) as callers:
        for count, states in enumerate((["a"], ["a" * 30] * MAX_ROWS, ["a"]), 1):
            callers.submit(features, transport, states)
            wait_until(lambda count=count: service.scheduler.queued == count)
        released.set()
    assert on_reader == [False, True, True]


def test_a_long_state_is_read_to_its_end_in_equal_windows(load, embedding, transport):
    prompt = load(embedding).prompts.build(
        Row(id="1", state="word " * 1100, question="", options=()), features=True
    )
    assert np.diff([0, *prompt.cuts]).tolist() == [368, 369, 369]
    assert [prompt.tokens[cut - 1] for cut in prompt.cuts] == [102] * 3  # This is [SEP].
    start, ending = words(510), "The stars of distant galaxies shine on the telescope. " * 40
    topic = vector(transport, ending)
    assert vector(transport, f"{start} {ending}") @ topic > vector(transport, start) @ topic + 0.3


def test_a_state_past_the_limit_is_refused_and_special_tokens_stay_text(load, embedding):
    prompts = load(embedding, max_tokens=600).prompts

    def build(state):
        return prompts.build(Row(id="1", state=state, question="", options=()), features=True)

    with pytest.raises(RequestError, match=r"\b604\b.*\b600\b") as refused:
        build("word " * 600)
    assert refused.value.code == "too_many_tokens"
    tokens = build("[SEP] [CLS] [MASK] [UNK]").tokens
    assert [token for token in tokens if 100 <= token <= 103] == [101, 102]
    assert build("ab ᚠᚢᚦᚨᚱᚲ").unknown_share == 0.75


@pytest.mark.parametrize(
    "body",
    [
        {"decision": row()},
        {"state": "Hi", "questions": {"q": {"type": "noul", "instructions": "Polite?"}}},
    ],
)
def test_it_says_that_it_answers_learned_decisions_only(transport, body):
    reply = transport.send(json.dumps(body).encode())
    assert (reply.status, reply.json()["code"]) == (400, "not_learned")


def test_one_failed_window_fails_its_request_and_no_other(transport, monkeypatch):
    embed = Context.embed

    def faulty(context, tokens, **options):
        return embed(context, tokens, **options) * (np.nan if len(tokens) == 3 else 1)

    expected = features(transport, TEXTS[:2])
    monkeypatch.setattr(Context, "embed", faulty)
    body = {"features": [{"id": "a", "state": "hello"}, {"id": "b", "state": TEXTS[0]}]}
    assert transport.send(json.dumps(body).encode()).json()["code"] == "non_finite_logits"
    assert features(transport, TEXTS[:2]) == expected


def test_a_model_and_a_prompt_of_different_kinds_name_the_right_prompt(load, embedding, hybrid):
    with pytest.raises(StartupError, match="prompt embedding-v1"):
        load(embedding, release={"prompt": "plain-v1"})
    with pytest.raises(StartupError, match="prompt direct-options-v1"):
        load(replace(hybrid, release=replace(hybrid.release, prompt="embedding-v1")))
