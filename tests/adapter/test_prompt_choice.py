"""The prompt version that a header gets, against what a real server does with the file."""

import json
import re
from contextlib import closing, suppress

import pytest

from logitgate.client.targets import Target
from logitgate.errors import InputError
from logitgate.models.local import LocalModel, local_binding, start_service
from logitgate.models.prompt_choice import PromptChoice, choose_prompt
from logitgate_adapter.contract.errors import StartupError
from logitgate_adapter.contract.prompts import PROMPT_NAMES, PROMPT_VERSIONS
from logitgate_adapter.contract.release import Device, Release
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.llama.devices import pick_devices
from logitgate_adapter.llama.model import LoadedModel
from logitgate_adapter.prompts.tokens import PromptBuilder
from logitgate_build.artifacts import Pin
from logitgate_build.gguf_file import MAGIC, parse_header
from tests.support import chat_models, decision_models
from tests.support.chat_models import chat, llama_cpp_templates, write_chat_model
from tests.support.messages import line_with
from tests.support.processes import logitgate_here
from tests.support.rows import row, task_for

V1, V2, PLAIN = "direct-options-v1", "direct-options-v2", "plain-v1"
SPACE_AFTER_CONTROL = chat(
    "", "{{ ' ' if m.role == 'assistant' }}{{ m.content }}{{ '[/INST]' if m.role == 'user' }}"
)
CHOICES = {
    "sound": (chat_models.SOUND, V1),
    "drops the system turn": (chat_models.DROPS_SYSTEM, V2),
    "refuses the system turn": (chat_models.REFUSES_SYSTEM, V2),
    "opens a thought": (chat_models.OPENS_THOUGHT, V2),
    "ends in a space": (chat_models.ENDS_IN_SPACE, V2),
    "wants a space that the tokenizer adds": (SPACE_AFTER_CONTROL, V1),
    "broken": (chat_models.BROKEN, PLAIN),
    "none": (None, PLAIN),
}


def read_metadata(gguf):
    with gguf.open("rb") as file:
        file.seek(len(MAGIC))
        return parse_header(file.read, gguf.stat().st_size).metadata


@pytest.fixture
def model(tmp_path):
    return lambda *template: write_chat_model(tmp_path / "m.gguf", *template)


@pytest.fixture
def header(model):
    return lambda *template: dict(read_metadata(model(*template)))


def started(gguf, prompt, log=None):
    """The toolkit does not judge the prompt first, so any refusal is the server's own."""
    settings, telemetry = Settings(threads=1, max_tokens=16_384), Telemetry(log)
    pin = Pin.of(gguf)
    release = Release(model="m", source="m", sha256=pin.sha256, bytes=pin.bytes, prompt=prompt)
    return closing(start_service(LocalModel(gguf, release), settings, telemetry))


def check_against_the_server(gguf, prompts):
    """The header must tell which versions start, and with which warnings."""
    metadata = read_metadata(gguf)
    for prompt in prompts:
        try:
            choice = choose_prompt(metadata, asked=prompt)
        except InputError:
            with pytest.raises(StartupError), started(gguf, prompt):
                pass
        else:
            with started(gguf, prompt) as service:
                assert service.warnings == choice.warnings


@pytest.mark.parametrize(("template", "prompt"), CHOICES.values(), ids=CHOICES)
def test_the_header_picks_a_version_and_foretells_each_start(model, template, prompt):
    gguf = model(template)
    choice = choose_prompt(read_metadata(gguf))
    assert choice.prompt == prompt
    assert bool(choice.warnings) == (template == chat_models.BROKEN)
    check_against_the_server(gguf, PROMPT_NAMES)


@pytest.mark.rehearsal
def test_whatever_is_accepted_of_llama_cpps_templates_starts(model):
    for template in llama_cpp_templates().values():
        gguf = model(template)
        check_against_the_server(gguf, {V1, V2, choose_prompt(read_metadata(gguf)).prompt})


@pytest.mark.rehearsal
def test_whatever_is_accepted_has_letters_in_real_vocabularies(hybrid, causal):
    binding = local_binding()
    for gguf in (hybrid.gguf, causal.gguf):
        metadata, devices = read_metadata(gguf), pick_devices(binding, Device.CPU)
        with closing(LoadedModel(binding, gguf, devices, repack=False)) as loaded:
            for template in llama_cpp_templates().values():
                loaded.chat_template = template
                keys = {**metadata, "tokenizer.chat_template": template}
                for asked in (None, V1, V2):
                    with suppress(InputError):
                        version = PROMPT_VERSIONS[choose_prompt(keys, asked=asked).prompt]
                        PromptBuilder(loaded, version, max_tokens=4096, batch_tokens=256)


def test_the_letter_carries_the_space_that_starts_an_answer(model):
    gguf = model(chat_models.ENDS_IN_SPACE)
    tokens = read_metadata(gguf)["tokenizer.ggml.tokens"]
    with started(gguf, V2) as service:
        letters = task_for(service.scorer).prompt.letters
    assert [tokens[letter] for letter in letters] == ["▁A", "▁B", "▁C"]


def test_real_models_get_the_versions_that_they_ship_with(causal, encoder_decoder, embedding):
    for real in (causal, encoder_decoder, embedding):
        assert choose_prompt(read_metadata(real.gguf)) == PromptChoice(real.release.prompt)


def test_a_letter_that_would_change_the_tokens_before_it_is_foreseen(causal):
    keys = {**read_metadata(causal.gguf), "tokenizer.chat_template": chat("<|assistant|>\n\n")}
    choice = choose_prompt(keys)
    assert choice.prompt == PLAIN and re.search(r"letter A\b.*one token", choice.warnings[0])


def test_a_kept_version_stays_while_the_model_starts_with_it(header):
    wrong = choose_prompt(header(chat_models.OPENS_THOUGHT), kept=V1)
    assert wrong.prompt == V1 and V2 in wrong.warnings[0]
    assert choose_prompt(header(), kept=PLAIN) == PromptChoice(PLAIN)
    assert choose_prompt(header(), kept=PLAIN, asked=V2) == PromptChoice(V2)
    assert choose_prompt(header(None), kept=V1) == PromptChoice(PLAIN)
    assert choose_prompt(header(), kept="embedding-v1") == PromptChoice(V1)


def test_an_encoder_whose_file_does_not_say_so_is_known_as_one(model):
    gguf = model(None, "gemma-embedding")
    assert choose_prompt(read_metadata(gguf)) == PromptChoice("embedding-v2")
    check_against_the_server(gguf, PROMPT_NAMES)


def test_a_causal_model_for_embeddings_keeps_its_prompt_with_a_warning(header):
    choice = choose_prompt(header() | {"llama.pooling_type": 3})
    assert choice.prompt == V1 and "learn: true" in choice.warnings[0]


@pytest.mark.parametrize(
    ("kind", "fix"), [("h2o-lightning", "native-v1"), ("kev", "another model")]
)
def test_the_server_warns_of_a_decision_model_with_another_prompt(model, kind, fix):
    with started(model(chat_models.SOUND, "llama", {"llama.decision.type": kind}), V1) as service:
        assert kind in service.warnings[0] and service.warnings[0].endswith(fix)


def test_a_decision_model_gets_its_own_prompt_and_an_unknown_type_gets_none(header):
    marked = header() | decision_models.metadata("h2o-lightning", labels=[" A", " B"])
    assert choose_prompt(marked) == PromptChoice("native-v1")
    assert "use prompt native-v1" in choose_prompt(marked, asked=V1).warnings[0]
    with pytest.raises(InputError, match="label ' 1q' is not one token"):
        choose_prompt(marked | {"qwen35.decision.labels": [" A", " 1q"]})
    with pytest.raises(InputError, match="reads 64 tokens"):
        choose_prompt(marked | {"qwen35.context_length": 64})
    unknown = header() | {"llama.decision.type": "oracle"}
    for asked in (None, *PROMPT_NAMES):
        with pytest.raises(InputError, match="oracle"):
            choose_prompt(unknown, asked=asked)


@pytest.mark.parametrize(
    ("changes", "asked", "message"),
    [
        ({"tokenizer.ggml.model": "no_vocab"}, None, "no vocabulary"),
        ({"tokenizer.ggml.tokens": []}, None, "no vocabulary"),
        ({"tokenizer.ggml.tokens": ["A", "▁A"]}, None, "the letter B is not one token"),
        ({"general.architecture": None}, None, "architecture"),
        ({"llama.context_length": 16}, None, "reads 16 tokens"),
        ({"llama.attention.causal": False}, V1, "no logits; use prompt embedding-v2"),
        ({}, "native-v1", "not marked as one; use prompt direct-options-v1"),
        ({}, "embedding-v1", "writes text; use prompt direct-options-v1"),
        ({}, "plain", 'did you mean "plain-v1"'),
    ],
)
def test_what_cannot_start_is_refused_with_the_fix(header, changes, asked, message):
    with pytest.raises(InputError, match=message):
        choose_prompt(header() | changes, asked=asked)


def test_a_file_without_a_prompt_flag_gets_the_same_choice(model):
    assert Target(gguf=model(chat_models.OPENS_THOUGHT)).local_model().release.prompt == V2


def test_the_server_logs_what_is_wrong_with_v1_before_it_is_ready(model):
    gguf, log = model(chat_models.DROPS_SYSTEM), []
    with started(gguf, V1, log.append):
        [event] = map(json.loads, log)
    assert event["event"] == "warning" and "loses the instruction" in event["warning"]


@pytest.fixture
def evaluate(capsys, tmp_path, manifests):
    cases = tmp_path / "cases.jsonl"
    rows = [row(id=str(n), state=f"Ticket {'x' * n}", label="billing") for n in range(3)]
    cases.write_text("\n".join(map(json.dumps, rows)))
    return lambda *flags: logitgate_here(capsys, "eval", cases, "--manifests", manifests, *flags)


def test_eval_warns_once_of_the_template_and_reports_low_letter_mass(evaluate, model):
    gguf = model(chat_models.OPENS_THOUGHT)
    shown = evaluate("--gguf", gguf, "--prompt", V1)
    assert len(re.findall("warning: m: .*chat template", shown.stderr)) == 1
    assert "3 of 3" in line_with(shown.stdout, "warning: Letter mass") and V2 in shown.stdout
    repaired = evaluate("--gguf", gguf, "--json")
    report = json.loads(repaired.stdout)
    assert "chat template" not in repaired.stderr
    assert report["letter_mass"]["low"] == report["letter_mass"]["cases"] == 3
    assert report["letter_mass"]["median"] < 0.1 and V2 not in report["warnings"][0]
