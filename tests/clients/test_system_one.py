"""The unmodified typesafe-sdk on our server and our transport, and our rows on its API."""

import asyncio
import importlib
import json

import httpx
import pytest
import typesafe_sdk as sdk

from logitgate.bulk.sample_rows import words
from logitgate.client import BadRequestError, Client, LogitgateError, OverloadedError, Policy
from logitgate.client.transports import Reply
from logitgate.typesafe import EndpointTransport
from logitgate_adapter.contract.errors import RequestError
from logitgate_adapter.contract.questions import choice_confidence, score_confidence
from logitgate_adapter.contract.served import ServedDecisions
from logitgate_adapter.contract.system_one import parse_system_one
from logitgate_adapter.contract.wire import MAX_BODY_BYTES
from logitgate_adapter.http import zstd
from tests.support.file_server import Answer
from tests.support.rows import row

STATE = "I was charged twice this month, and I am furious."
TEAM = {"billing": "Charges and refunds", "access": "Signing in"}
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Which team should handle this?", "criteria": TEAM},
    "money": {"type": "noul", "instructions": "Is this about money?"},
    "mood": {"type": "score", "instructions": "How upset?", "criteria": ["calm", {"is": "angry"}]},
    "only": {"type": "choice", "criteria": {"this": None}},
}


def typesafe(**options):
    return sdk.TypeSafeClient(api_key="unused", timeout=60, **options)


def on_sagemaker(runtime, kind=sdk.TypeSafeClient, **options):
    """The SDK's URL plays no part, but no test names a host that is not its own."""
    transport = EndpointTransport(**options)
    return kind(api_key="secret-key", base_url=runtime.url, timeout=60, transport=transport)


def test_the_sdk_gets_every_type_of_answer_from_logitgate_serve(server):
    with typesafe(base_url=server.url) as client:
        reply = client.system_one(state=STATE, questions=QUESTIONS)
        assert [model.name for model in client.models.list().models] == ["flan-t5-base"]
    team, money, mood, only = map(reply.answers.get, QUESTIONS)
    assert team.choice == "billing" and team.confidence == pytest.approx(
        2 * team.probabilities["billing"] - 1
    )
    assert 0 < money.noul < 1
    assert mood.score == pytest.approx(mood.probabilities[1]) and mood.legend[1] == {"is": "angry"}
    assert (only.choice, only.confidence) == ("this", 1)
    assert reply.request_id and reply.usage.input_tokens > 60 and reply.usage.output_tokens == 0


def test_one_line_moves_either_sdk_client_to_sagemaker_and_its_fallback(server, runtime):
    runtime.containers["second"] = server.url
    state = f"{STATE} {words(200)}"  # Long enough for the SDK to compress.
    with typesafe(base_url=server.url) as client:
        expected = client.system_one(state=state, questions={"team": QUESTIONS["team"]}).answers
    with on_sagemaker(runtime, endpoint="first", fallback="second") as client:
        found = client.system_one(state=state, questions={"team": QUESTIONS["team"]})
        assert client.models.list().models[0].name == "flan-t5-base"

    async def ask():
        async with on_sagemaker(runtime, sdk.AsyncTypeSafeClient, endpoint="second") as client:
            return await client.system_one(state=state, questions={"team": QUESTIONS["team"]})

    assert found.answers == asyncio.run(ask()).answers == expected
    assert not any("secret-key" in str(request.headers) for request in runtime.requests)


def test_the_sdk_retries_a_busy_endpoint_and_not_a_bad_question(server, runtime, web):
    asked = {"state": STATE, "questions": QUESTIONS}
    answer = httpx.post(f"{server.url}/invocations", json=asked, timeout=60, trust_env=False)
    web.routes["/invocations"] = [
        Answer(b'{"error": "busy", "retryable": true}', 503),
        Answer(answer.content, headers={"Content-Type": "application/json"}),
    ]
    runtime.containers |= {"busy": web.url, "real": server.url}
    with on_sagemaker(runtime, endpoint="busy") as client:
        assert (
            client.system_one(state=STATE, questions=QUESTIONS).answers.keys() == QUESTIONS.keys()
        )
    many = {"q": {"type": "choice", "criteria": dict.fromkeys(map(str, range(256)))}}
    with (
        on_sagemaker(runtime, endpoint="real") as client,
        pytest.raises(sdk.TypeSafeUnprocessableEntityError, match="1 to 255 entries, not 256"),
    ):
        client.system_one(state=STATE, questions=many)
    assert len(runtime.requests) == 3


@pytest.mark.parametrize(
    ("question", "options"),
    [
        (QUESTIONS["team"], ["billing: Charges and refunds", "access: Signing in"]),
        (QUESTIONS["mood"], ["0: calm", '1: {"is": "angry"}']),
        (
            {"type": "noul", "criteria": {"false": "No"}},
            ["true: The proposition is true.", "false: No"],
        ),
        ({"type": "choice", "criteria": {"a": None, "b": ""}}, ["a: a", "b: b"]),
    ],
)
def test_questions_are_worded_as_jevbench_words_them(question, options):
    [found] = parse_system_one(
        {"state": "", "questions": {"q": question}}, ServedDecisions()
    ).request.rows
    assert [option.description for option in found.options] == options
    assert found.state == '""' and found.question


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": None}, "state must be"),
        ({"questions": {}}, "at least one question"),
        ({"questions": {"q": 1}}, "must be an object"),
        ({"questions": {"q": {"type": ["choice"]}}}, "type must be"),
        ({"questions": {"q": {"type": "box"}}}, "text only"),
        ({"files": ["data:image/png"]}, "text only"),
        ({"questions": {"q": {"type": "noul"}}}, "needs instructions"),
        ({"questions": {"q": {"type": "noul", "criteria": {"yes": "Y"}}}}, "true and false"),
        ({"questions": {"q": {"type": "score", "criteria": {"a": "b"}}}}, "must be a list"),
        ({"questions": {"q": {"type": "choice", "criteria": {"a": 1}}}}, "must be strings"),
    ],
)
def test_a_bad_question_is_a_422_that_names_the_fault(change, message):
    with pytest.raises(RequestError, match=message) as failure:
        parse_system_one({"state": "s", "questions": QUESTIONS} | change, ServedDecisions())
    assert failure.value.status == 422


def test_confidence_has_the_values_that_llama_cpp_publishes():
    assert choice_confidence([0.8, 0.1, 0.1]) == pytest.approx(0.7)
    assert score_confidence([0.0023, 0.116, 0.6753, 0.2064]) == pytest.approx(0.673, abs=5e-4)


def test_a_compressed_body_is_bounded_and_a_damaged_one_refused():
    compress = importlib.import_module(zstd.MODULE).compress
    assert zstd.decoded(compress(b"{}"), "ZSTD") == b"{}"
    for body, encoding, status in [
        (compress(b" " * 50 * MAX_BODY_BYTES), "zstd", 413),
        (b"{}{}{}", "zstd", 400),
        (b"{}", "gzip", 415),
    ]:
        with pytest.raises(RequestError) as failure:
            zstd.decoded(body, encoding)
        assert failure.value.status == status


def test_a_system_one_url_is_a_target_for_rows(server):
    options = {name: f"{name}: {text}" for name, text in TEAM.items()}
    with Client.for_url(server.url) as ours, Client.for_url(f"{server.url}/v1/systemone") as theirs:
        answers = [client.ask(STATE, "Which team?", options) for client in (ours, theirs)]
        with pytest.raises(BadRequestError, match="no named decisions"):
            theirs.decide("route-ticket", STATE)
    assert answers[1].probabilities == pytest.approx(answers[0].probabilities)


def test_another_servers_rounding_errors_and_key_are_handled(web, monkeypatch):
    def shares(**probabilities):
        return Answer(Reply.of({"answers": {"q": {"probabilities": probabilities}}}).body)

    monkeypatch.setenv("TYPESAFE_API_KEY", "secret-key")
    web.routes["/v1/systemone"] = [
        shares(other=0, access=0.33, billing=0.66),
        shares(other=0, access=0.3, billing=0.3),
        Answer(status=429),
        Answer(b'{"detail": [{"msg": "secret-key may not"}]}', 422),
        Answer(status=401),
    ]
    with Client.for_url(f"{web.url}/v1/systemone", policy=Policy(pause_seconds=())) as client:
        rounded, unsound, busy, bad, denied = client.decide_many([row()] * 5)
    assert rounded.result["probabilities"] == pytest.approx([2 / 3, 1 / 3, 0])
    assert type(unsound) is LogitgateError and isinstance(busy, OverloadedError)
    assert str(bad) == "*** may not" and "check TYPESAFE_API_KEY" in str(denied)
    assert web.requests[0].headers["Authorization"] == "Bearer secret-key"
    assert json.loads(web.requests[0].body)["model"] == "jev-latest"


def test_a_fallback_without_the_decision_does_not_answer_in_its_name(server, runtime, tmp_path):
    (tmp_path / "decisions").mkdir()
    (tmp_path / "decisions/new-triage.yaml").touch()
    runtime.containers["second"] = server.url
    with (
        on_sagemaker(runtime, endpoint="first", fallback="second", manifests=tmp_path) as client,
        pytest.raises(sdk.TypeSafeError, match="second does not serve the decision new-triage"),
    ):
        client.system_one(state=STATE, questions={"new_triage": QUESTIONS["team"]})


def test_a_level_may_hold_an_integer_of_any_size(server):
    question = {"type": "score", "instructions": "How much?", "criteria": ["no", {"n": 10**30}]}
    body = {"state": STATE, "questions": {"size": question}}
    reply = httpx.post(f"{server.url}/v1/systemone", json=body, timeout=60, trust_env=False)
    assert reply.json()["answers"]["size"]["legend"]["1"] == {"n": 10**30}
