"""The openai client and `logitgate chat` on a real llama-server, with a manifest's settings."""

import json

import httpx
import openai
import pytest

from logitgate.bulk.sample_rows import words
from logitgate.chat import openai_client
from logitgate.manifest import Chat
from tests.support.llama_server import llama_server
from tests.support.processes import logitgate

pytestmark = pytest.mark.rehearsal

FORCED = "Grüße, 世界 😀"
HELLO = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def chat_url(causal):
    chat = Chat(ctx_size=1024, parallel=2, n_predict=24, threads=1, flags={"temp": "0"})
    with llama_server(causal.gguf, chat.to_environment()) as url:
        yield url


@pytest.fixture
def endpoint(runtime, chat_url):
    runtime.containers["chat"] = chat_url
    runtime.stock.add("chat")
    return "chat"


def test_the_openai_client_chats_whole_and_streamed_and_completes(endpoint):
    with openai_client(endpoint) as client:
        whole = client.chat.completions.create(model="", messages=HELLO)
        chunks = client.chat.completions.create(model="", messages=HELLO, stream=True)
        streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        completed = client.completions.create(model="", prompt="Monday, Tuesday,", max_tokens=3)
    assert "Paris" in streamed and "Paris" in whole.choices[0].message.content
    assert "Wednesday" in completed.choices[0].text


def test_the_typed_settings_take_effect(endpoint, chat_url):
    properties = httpx.get(f"{chat_url}/props", trust_env=False).json()
    defaults = properties["default_generation_settings"]
    assert (properties["total_slots"], defaults["n_ctx"]) == (2, 512)
    assert defaults["params"]["temperature"] == 0
    with openai_client(endpoint, max_retries=0) as client:
        endless = client.completions.create(model="", prompt="1, 2, 3, 4,")
        assert endless.usage.completion_tokens == 24
        with pytest.raises(openai.InternalServerError, match="embeddings"):
            client.embeddings.create(model="", input="off unless asked for")


def test_embeddings_put_like_texts_close(runtime, causal):
    chat = Chat(ctx_size=512, embeddings=True, flags={"pooling": "mean"})
    texts = ["The cat sat on the mat.", "A cat sat on a rug.", "def main(): return 0"]
    with llama_server(causal.gguf, chat.to_environment()) as url:
        runtime.containers["embed"] = url
        with openai_client("embed") as client:
            cat, alike, code = (
                item.embedding for item in client.embeddings.create(model="", input=texts).data
            )

    def closeness(other):
        return sum(mine * theirs for mine, theirs in zip(cat, other, strict=True))

    assert len(cat) == 576 and closeness(alike) > closeness(code)


def test_the_command_rejoins_characters_that_parts_of_one_byte_cut(runtime, causal):
    chat = Chat(ctx_size=512, flags={"grammar": f'root ::= "{FORCED}"'})
    with llama_server(causal.gguf, chat.to_environment()) as url:
        runtime.containers["forced"] = url
        runtime.stock.add("forced")
        for target in (["--endpoint", "forced"], ["--url", url]):
            assert logitgate("chat", "Say it.", *target).stdout == f"{FORCED}\n"


def test_the_command_says_when_a_prompt_or_an_answer_is_too_long(endpoint):
    long = logitgate("chat", words(600), "--endpoint", endpoint)
    assert long.returncode == 2 and "context size" in long.stderr
    cut = logitgate("chat", "Tell a story.", "--endpoint", endpoint, "--max-tokens", 2, "--json")
    assert json.loads(cut.stdout.splitlines()[-1])["choices"][0]["finish_reason"] == "length"
    assert "raise --max-tokens" in cut.stderr
