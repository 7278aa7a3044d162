"""An embedding model in the adapter, with real weights."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from logitgate.bulk.sample_rows import words
from logitgate.client.features import ask_features
from logitgate.client.transports import LocalTransport
from logitgate.manifest import load_model
from logitgate.models import local
from logitgate_adapter.contract.errors import RequestError, StartupError
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.contract.wire import MAX_ROWS, Row
from logitgate_adapter.engine import scheduler
from logitgate_adapter.llama.model import Context
from logitgate_adapter.prompts.readout import UNIT, from_base64
from logitgate_build.artifacts import CONVERSION_INPUTS, parse_source
from logitgate_build.convert import convert
from logitgate_build.progress import silent
from tests.support.awkward import AWKWARD
from tests.support.onnx import OnnxMiniLm
from tests.support.rows import row
from tests.support.waiting import wait_until

TEXTS = [
    "I was charged twice.",
    "WHERE IS MY CAFÉ ORDER?? It's 3 days late; ref #A-1029/x",
    "naïve £20 top-up…\tfailed\nagain 😞",
    "我的卡还没有到",
    words(200),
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


def published_file(model, name):
    source = parse_source(load_model(model.manifests, model.release.model).source)
    return hf_hub_download(source.repo, name, revision=source.revision)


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


def built(scorer, state):
    return scorer.prompts.build(Row(id="1", state=state, question="", options=()), features=True)


def test_the_first_prompt_reads_a_long_state_to_its_end_in_equal_windows(load, embedding):
    earlier = replace(embedding, release=replace(embedding.release, prompt="embedding-v1"))
    prompt = built(load(earlier), "word " * 1100)
    assert np.diff([0, *prompt.cuts]).tolist() == [368, 369, 369]
    assert [prompt.tokens[cut - 1] for cut in prompt.cuts] == [102] * 3  # This is [SEP].
    start, ending = words(510), "The stars of distant galaxies shine on the telescope. " * 40
    service = local.start_service(earlier, Settings(), Telemetry(None))
    with closing(LocalTransport(service)) as transport:
        topic, whole = vector(transport, ending), vector(transport, f"{start} {ending}")
        assert whole @ topic > vector(transport, start) @ topic + 0.3
    with pytest.raises(RequestError, match=r"\b604\b.*\b600\b") as refused:
        built(load(earlier, max_tokens=600), "word " * 600)
    assert refused.value.code == "too_many_tokens"


def test_any_state_takes_one_window_whatever_the_settings(load, embedding):
    scorer = load(embedding, max_tokens=100)
    assert built(scorer, "word " * 200_000).tokens == (101, *[2773] * 254, 102)
    assert built(scorer, " " * 500_000 + "word").tokens == (101, 2773, 102)
    assert built(scorer, "w" * 500_000).unknown_share == 1


def test_special_tokens_stay_text_and_what_is_lost_counts_as_unknown(load, embedding):
    scorer = load(embedding)
    tokens = built(scorer, "[SEP] [CLS] [MASK] [UNK]").tokens
    assert [token for token in tokens if 100 <= token <= 103] == [101, 102]
    shares = [built(scorer, it).unknown_share for it in ("ab ᚠᚢᚦᚨᚱᚲ", "कुल", "café")]
    assert shares == [0.75, 1 / 3, 0]
    assert len({built(scorer, it).tokens for it in ("배송", "보상", "दिन", "दान")}) == 4


@pytest.mark.parametrize("name", ["embedding", "multilingual"])
def test_awkward_texts_get_the_tokens_of_the_models_own_tokenizer(request, load, name):
    model = request.getfixturevalue(name)
    own = Tokenizer.from_file(published_file(model, "tokenizer.json"))
    own.no_padding()
    scorer = load(model)
    assert len(AWKWARD) == 50
    prompts = {it: built(scorer, it) for it in AWKWARD}
    differing = [it for text, it in prompts.items() if list(it.tokens) != own.encode(text).ids]
    assert len(differing) == {"embedding": 0, "multilingual": 3}[name]
    assert all(it.unknown_share > 0 for it in differing)


def test_the_multilingual_model_puts_a_sentence_beside_its_translations(multilingual):
    card = ["I lost my card.", "Ich habe meine Karte verloren.", "我的卡丢了。", "Я потерял карту."]
    service = local.start_service(multilingual, Settings(), Telemetry(None))
    with closing(LocalTransport(service)) as transport:
        first, *others, unrelated = (vector(transport, it) for it in [*card, "The sun is hot."])
    assert min(first @ it for it in others) > 0.6 and first @ unrelated < 0.2


def test_a_models_own_pooling_and_prefix_are_honoured(embedding, tmp_path):
    files = {it: Path(published_file(embedding, it)) for it in CONVERSION_INPUTS}
    published = {
        "1_Pooling/config.json": {"pooling_mode": "cls"},
        "config_sentence_transformers.json": {"prompts": {"Classification": "query: "}},
    }
    for number, (name, content) in enumerate(published.items()):
        (path := tmp_path / str(number)).write_text(json.dumps(content))
        files[name] = path
    convert(files, tmp_path / "m.gguf", "q8_0", silent)
    service = local.start_service(
        local.model_in_file(tmp_path / "m.gguf"), Settings(), Telemetry(None)
    )
    with closing(LocalTransport(service)) as transport:
        found, onnx = vector(transport, TEXTS[0]), OnnxMiniLm(1)
    assert found @ onnx.embed(f"query: {TEXTS[0]}", first=True) >= 0.998
    assert (
        found @ onnx.embed(TEXTS[0], first=True) < 0.99 > found @ onnx.embed(f"query: {TEXTS[0]}")
    )
    assert (
        "ignores the pooling"
        in local.model_in_file(tmp_path / "m.gguf", "embedding-v1").warnings[0]
    )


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
    with pytest.raises(StartupError, match="prompt embedding-v2"):
        load(embedding, release={"prompt": "plain-v1"})
    with pytest.raises(StartupError, match="prompt direct-options-v1"):
        load(replace(hybrid, release=replace(hybrid.release, prompt="embedding-v1")))
