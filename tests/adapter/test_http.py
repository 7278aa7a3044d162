import json
import random

import pytest

from logitgate.bulk.sample_rows import words
from logitgate_adapter.contract.wire import MAX_BODY_BYTES
from tests.support.rows import row

# What the AWS sample's replies hold.
SAMPLE_RESULT = """id option_ids probabilities option_logits answer_token_ids input_tokens
    allowed_token_mass full_vocab_argmax_id prompt_sha256 prompt_version model readout
    probability_status forward_seconds total_seconds"""
SAMPLE_MODEL = """source revision backend dtype gguf vocab_size threads n_gpu_layers
    max_prompt_tokens context_tokens decode_chunk llama_cpp_python_version transformers_version
    serving_config registered_backends gpu_offload_requested max_request_tokens
    reserved_prompt_token_count"""
SAMPLE_TIMING = """total_seconds encode_seconds prefix_tokens prefill_seconds replicate_seconds
    suffix_forward_seconds batch_size branch_state_bytes true_suffix_tokens padded_suffix_tokens
    max_request_tokens max_tokens_per_decision"""
JSON = {"Content-Type": "application/json"}


def test_a_decision_has_the_samples_fields_and_its_identity(start, hybrid):
    running = start()
    assert [running.http.request(verb, "/ping").json() for verb in ("GET", "POST")] == [
        {"status": "ok"}
    ] * 2
    result = running.post(decision=row()).json()["result"]
    assert result.keys() >= set(SAMPLE_RESULT.split())
    assert result["model"].keys() >= set(SAMPLE_MODEL.split())
    assert result["option_ids"] == ["billing", "access", "other"]
    assert result["answer_token_ids"] == [32, 33, 34]
    assert sum(result["probabilities"]) == pytest.approx(1)
    assert result["model"]["gguf"]["sha256"] == hybrid.release.sha256
    assert result["model"]["llama_cpp_build"] and result["model"]["hardware"]


def test_letters_go_by_position_and_ids_never_reach_the_model(start):
    running, options = start(), row()["options"]
    renamed = [
        option | {"id": name} for option, name in zip(options, ["true", "false", ""], strict=True)
    ]
    rows = [row(id="1"), row(id="2", options=renamed), row(id="3", options=options[::-1])]
    usual, other_ids, reversed_ = running.post(decisions=rows).json()["results"]
    assert usual["option_logits"] == other_ids["option_logits"]
    assert reversed_["option_ids"] == ["other", "access", "billing"]
    assert reversed_["prompt_sha256"] != usual["prompt_sha256"]


@pytest.mark.parametrize("cache_mb", [0, 1, 100])
def test_any_grouping_gives_the_bits_of_each_row_alone_in_the_callers_order(start, cache_mb):
    rows = [
        row(id=f"{number}{question}", state=state, question=question)
        for number, state in enumerate([words(300), {"t": words(30), "a": {}}, "why?)"])
        for question in ("Late?", "Who?", "Why?")
    ]
    lonely = start(cache_mb=0)
    alone = {item["id"]: lonely.post(decision=item).json()["result"] for item in rows}
    running, shuffler = start(cache_mb=cache_mb), random.Random(cache_mb)
    for size in (9, 1, 5, 3):
        group = shuffler.sample(rows, size)
        reply = running.post(decisions=group).json()
        assert reply["timing"].keys() >= set(SAMPLE_TIMING.split())
        assert [(result["id"], result["option_logits"]) for result in reply["results"]] == [
            (item["id"], alone[item["id"]]["option_logits"]) for item in group
        ]


def test_a_group_decodes_a_shared_state_once(start):
    rows = [row(id=str(n), state=words(300, seed=n % 2), question=f"{n}?") for n in range(6)]
    reply = start(cache_mb=1).post(decisions=rows).json()
    assert sum(result["reused_tokens"] > 300 for result in reply["results"]) == 4
    assert reply["timing"]["prefix_tokens"] > 300 and reply["timing"]["batch_size"] == 6


def test_each_refusal_is_short_json_and_counted_and_the_next_request_succeeds(start):
    running, good = start(), {"decision": row()}
    many = [row(id=str(n), state=words(2000)) for n in range(40)]
    chunks = iter([b" " * MAX_BODY_BYTES] * 2)
    cases = [
        ("GET", "/nowhere", {}, 404, "not_found"),
        ("GET", "/invocations", {}, 405, "method_not_allowed"),
        ("POST", "/invocations", {"content": json.dumps(good)}, 415, "unsupported_media_type"),
        ("POST", "/invocations", {"content": "{", "headers": JSON}, 400, "invalid_json"),
        ("POST", "/invocations", {"content": chunks, "headers": JSON}, 413, "body_too_large"),
        ("POST", "/invocations", {"json": {"decision": row(options=[])}}, 400, "invalid_row"),
        (
            "POST",
            "/invocations",
            {"json": {"decision": row(state="A" * 50_000)}},
            400,
            "invalid_text",
        ),
        ("POST", "/invocations", {"json": {"decisions": many}}, 413, "too_many_tokens"),
        ("POST", "/invocations", {"json": good | {"deadline_ms": 0.001}}, 413, "too_slow"),
    ]
    for method, path, options, status, code in cases:
        reply = running.http.request(method, path, **options)
        assert (reply.status_code, reply.json()["code"]) == (status, code)
        assert reply.json()["error"] and reply.json()["retryable"] is False
        assert f'logitgate_failures_total{{code="{code}"}} 1\n' in running.http.get("/metrics").text
        charset = {"Content-Type": "Application/JSON; charset=utf-8"}
        assert running.http.post("/invocations", json=good, headers=charset).status_code == 200
    assert f"logitgate_decisions_total {len(cases)}\n" in running.http.get("/metrics").text
    assert running.post(**good, deadline_ms=10**400).status_code == 200


@pytest.mark.parametrize("log_text", [False, True])
def test_the_log_has_a_line_per_decision_and_text_only_on_request(start, log_text):
    running = start(log_text=log_text)
    rows = [row(id=name, state="SECRET\nline", question="SECRET?") for name in "ab"]
    results = running.post(decisions=rows).json()["results"]
    running.post(decision=row(), SECRET=1)
    lines = running.events("decision")
    assert [(line["id"], line["option_logits"]) for line in lines] == [
        (result["id"], result["option_logits"]) for result in results
    ]
    assert lines[0]["model"]["fingerprint"] == results[0]["model"]["fingerprint"]
    assert [event["code"] for event in running.events("failure")] == ["invalid_request"]
    assert sum("SECRET" in line for line in running.log) == (3 if log_text else 0)
    assert not any("\n" in line for line in running.log)
