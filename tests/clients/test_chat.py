"""Tokens and streams, on a container that says what a test tells it to."""

import asyncio
import json
import logging
from datetime import UTC, datetime, timedelta

import botocore.session
import openai
import pytest
from botocore.credentials import RefreshableCredentials

from logitgate.chat import async_openai_client, openai_client, stream
from logitgate.client import WakingError
from logitgate.client.sagemaker import Address
from logitgate.errors import InputError, LogitgateError
from tests.support.file_server import Answer
from tests.support.processes import logitgate
from tests.support.sagemaker_runtime import payload_part, stream_event, token_fields

ASKED = {"model": "", "messages": [{"role": "user", "content": "Hello"}]}
PIECES = ["Grü", "ße, 世界\u2028", " 😀\n"]


def events(pieces, end="data: [DONE]\n\n"):
    chunks = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces]
    lines = [f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n" for chunk in chunks]
    return "".join([*lines, end]).encode()


def text_of(chunks):
    return "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks)


@pytest.fixture
def container(runtime, web):
    answer = Answer(events(PIECES), headers={"Content-Type": "text/event-stream"})
    web.routes |= {"/invocations": answer, "/v1/chat/completions": answer}
    runtime.containers["logitgate-dev-chat"] = web.url
    return web


def test_a_stream_cut_at_any_byte_reads_the_same():
    data = b": a comment\r\n" + events(PIECES).replace(b"\n\n", b"\r\n\r\n")
    for cut in range(len(data)):
        assert text_of(stream.chunks([data[:cut], data[cut:]])) == "".join(PIECES)


def test_the_command_streams_from_an_endpoint_and_keeps_escapes_out(container, with_fallback):
    container.routes["/invocations"].body = events([*PIECES, "\x1b[2J"])
    target = ["--endpoint", "dev/chat", "--manifests", with_fallback]
    done = logitgate("chat", "-", "--system", "Be brief.", *target, input="Hello")
    assert (done.returncode, done.stdout) == (0, "".join(PIECES) + "[2J\n")
    assert json.loads(container.requests[0].body) == {
        "messages": [{"role": "system", "content": "Be brief."}, *ASKED["messages"]],
        "max_tokens": 1024,
        "stream": True,
    }


def test_a_chat_endpoint_that_scales_to_zero_is_called_by_its_component(container, runtime):
    name = "logitgate-dev-chat"
    runtime.copies[name] = 0
    with pytest.raises(WakingError):
        list(stream.endpoint_parts(Address(name, None), ASKED))
    runtime.copies[name] = 1
    assert b"[DONE]" in b"".join(stream.endpoint_parts(Address(name, None), ASKED))
    answer = openai_client(name, scales_to_zero=True).chat.completions.create(**ASKED, stream=True)
    assert text_of(chunk.model_dump() for chunk in answer) == "".join(PIECES)


def test_an_answer_that_breaks_off_is_an_error(aws, web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", web.url)
    start = payload_part(events(PIECES, end=""))
    broken = {":message-type": "exception", ":exception-type": "ModelStreamError"}
    for body, message in [
        (Answer(start), "ended before the answer did"),
        (Answer(start + stream_event(b'{"Message": "timed out"}', broken)), "broke off"),
        (Answer(start * 2, cut_after=len(start) + 9), "broke off|ended before"),
        (Answer(start + payload_part(b'data: {"error": {"message": "full"}}\n')), "^full$"),
    ]:
        web.routes["/endpoints/chat/invocations-response-stream"] = body
        with pytest.raises(LogitgateError, match=message):
            list(stream.chunks(stream.endpoint_parts(Address("chat", None), ASKED)))


def test_the_containers_refusal_comes_out_of_the_424(container):
    container.routes["/invocations"] = Answer(b'{"error": {"message": "too long"}}', 400)
    with pytest.raises(InputError, match=r"^too long$"):
        list(stream.endpoint_parts(Address("logitgate-dev-chat", None), ASKED))


def test_either_openai_client_signs_in_and_logs_no_token(container, runtime, with_fallback, caplog):
    async def ask():
        async with async_openai_client("logitgate-dev-chat") as client:
            chunks = await client.chat.completions.create(**ASKED, stream=True)
            return [chunk.to_dict() async for chunk in chunks]

    with caplog.at_level(logging.DEBUG), openai_client("dev/chat", manifests=with_fallback) as ai:
        chunks = [chunk.to_dict() for chunk in ai.chat.completions.create(**ASKED, stream=True)]
        assert text_of(chunks) == text_of(asyncio.run(ask())) == "".join(PIECES)
    assert "/openai/v1/chat/completions" in caplog.text and len(runtime.requests) == 2
    for request in runtime.requests:
        token = request.headers["Authorization"]
        assert token_fields(token)["X-Amz-Expires"] == "300"
        assert token[-60:] not in caplog.text
        assert token_fields(token)["X-Amz-Signature"] not in caplog.text


def test_tokens_follow_credentials_that_are_renewed(container, runtime, aws):
    keys = iter(["first", "second", "third", "unknown"])

    def renew():
        soon = datetime.now(UTC) + timedelta(minutes=6)
        key = next(keys)
        return {"access_key": key, "secret_key": key, "token": "t", "expiry_time": soon.isoformat()}

    core = botocore.session.get_session()
    core._credentials = RefreshableCredentials.create_from_metadata(renew(), renew, "test")
    runtime.secrets = {"second": "second", "third": "third"}
    with openai_client("logitgate-dev-chat", session=aws.Session(botocore_session=core)) as client:
        for _ in range(2):
            assert list(client.chat.completions.create(**ASKED, stream=True))
        with pytest.raises(openai.PermissionDeniedError):
            client.chat.completions.create(**ASKED)
