"""Every template that llama.cpp ships, and small ones with a fault of each kind."""

import json
import re
from datetime import date
from functools import cache

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from logitgate_adapter.contract.errors import StartupError
from logitgate_adapter.contract.prompts import PROMPT_VERSIONS
from logitgate_adapter.prompts.chat_template import Frame, frame_for, render
from tests.support import chat_models
from tests.support.chat_models import chat, llama_cpp_templates
from tests.support.processes import ROOT

V1, V2 = PROMPT_VERSIONS["direct-options-v1"], PROMPT_VERSIONS["direct-options-v2"]
EMPTY_THOUGHT = "<think>\n\n</think>\n\n"
HARMONY = "<|start|>assistant<|channel|>final<|message|>"
REPAIRED = {
    "Apriel-1.6-15b-Thinker-fixed": "Here are my reasoning steps:\n[BEGIN FINAL RESPONSE]\n",
    "Cohere2MoE": "<|CHATBOT_TOKEN|><|START_THINKING|><|END_THINKING|><|START_TEXT|>",
    "CohereForAI-c4ai-command-r7b-12-2024-tool_use": "<|END_THINKING|><|START_RESPONSE|>",
    "GLM-4.6": "<|assistant|>\n<think></think>\n",
    "IFM-K2-Horizon": "assistant\n<ifm|think>\n</ifm|think>",
    "Kimi-K2-Thinking": "assistant<|im_middle|><think></think>",
    "Kimi-K3": "<|open|>think<|sep|><|close|>think<|sep|><|open|>response<|sep|>",
    "MiniMax-M2": f"]~b]ai\n{EMPTY_THOUGHT}",
    "MiniMax-M3": "]~b]ai\n</mm:think>",
    "NVIDIA-Nemotron-Nano-v2": "Assistant\n<think></think>",
    "Reka-Edge": "<sep>assistant: ",
    "StepFun3.5-Flash": "assistant\n<think>\n\n</think>\n",
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": f"Assistant\uff5c>{EMPTY_THOUGHT}",
    "google-gemma-2-2b-it": "<start_of_turn>model\n",
    "llama-cpp-deepseek-r1": f"Assistant\uff5c>{EMPTY_THOUGHT}",
    "llm-jp-llm-jp-4.1-8b-thinking": HARMONY,
    "meetkai-functionary-medium-v3.2": "assistant<|end_header_id|>\n\n>>>all\n",
    "muse-glimmer": "<|start|>assistant to=user<|message|>",
    "muse-spark": "<|start|>assistant to=user<|message|>",
    "openai-gpt-oss-120b": HARMONY,
    "poolside-Laguna-XS-2.1": "<assistant>\n</think>\n",
    "poolside-Laguna-XS.2": "<assistant>\n</think>\n",
    "thinkingmachines-Inkling": "<|end_message|><|message_model|><|content_text|>",
    "thinkingmachines-Inkling-2-Small": "<|end_message|><|message_model|><|content_text|>",
    "unsloth-Apriel-1.5": "<|assistant|>\n[BEGIN FINAL RESPONSE]\n",
    "upstage-Solar-Open-100B": "<|begin|>assistant<|content|>",
}
REFUSED = {
    "CohereForAI-c4ai-command-r-plus-tool_use": "answer with a tool call",
    "MiniMaxAI-MiniMax-Music3-tts": "Lyrics",
    "Zyphra-ZONOS3-Mini-tts": "'tts_norm_sub' is undefined",
    "fireworks-ai-llama-3-firefunction-v2": "'functions' is undefined",
    "google-translategemma-4b-it": "must provide `content` as an iterable",
    "hexgrad-Kokoro-82M-tts": "'tts_dict' is undefined",
    "n4ze3m-tiny-voca-tts": "'tts_norm_sub' is undefined",
}
ANSWER_STARTS = (
    "<|assistant_start|>",
    "<|im_start|>assistant\n",
    "<seed:bos>assistant\n",
    "assistant<|role_sep|>\n",
    "assistant<|im_middle|>",
    "ai name=assistant\n",
    "assistant<|end_of_role|>",
    "assistant<|end_header_id|>\n\n",
    "<|assistant|>\n",
    "[/INST]",
    "</think>",
    "</think>\n",
    "</think>\n\n",
    "</think:opensource>",
    "<|channel>thought\n<channel|>",
)
"""The endings of the other templates. Each is a finished header or a closed thought."""


def frame(version, template):
    return frame_for(version, template, bos="<s>", eos="</s>")


def outcome(version, template):
    try:
        return frame(version, template)
    except StartupError as error:
        return error


@cache
def outcomes():
    templates = llama_cpp_templates()
    return {name: (outcome(V1, text), outcome(V2, text)) for name, text in templates.items()}


def test_each_template_is_refused_or_holds_the_instruction_and_ends_where_an_answer_starts():
    assert outcomes().keys() >= {*REPAIRED, *REFUSED}
    for name, (v1, v2) in outcomes().items():
        if name in REFUSED:
            assert REFUSED[name] in v2.cause and v2.fix == "use prompt plain-v1", name
            continue
        assert v2.before.count(V2.system) == 1, name
        assert (v2.after + v2.gap).endswith(REPAIRED.get(name, ANSWER_STARTS)), name
        assert (v1 != v2) == (name in REPAIRED), name
        assert not v2.warning


def test_v1_warns_or_refuses_exactly_where_it_is_wrong():
    for name, (v1, _) in outcomes().items():
        said = str(v1) if isinstance(v1, StartupError) else v1.warning
        if name in REPAIRED:
            assert "use prompt direct-options-v2" in said, name
        elif name in REFUSED:
            assert "use prompt plain-v1" in said, name
        else:
            assert not said, name


def released_prompt(template, message):
    """Renders a real message with the settings that `direct-options-v1` was released with."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False, **options}
    )
    source = re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", template)
    try:
        return environment.from_string(source).render(
            messages=[
                {"role": "system", "content": V1.system},
                {"role": "user", "content": message},
            ],
            add_generation_prompt=True,
            enable_thinking=False,
            bos_token="<s>",
            eos_token="</s>",
            strftime_now=date(2026, 1, 1).strftime,
        )
    except Exception:
        return None


@pytest.mark.rehearsal
def test_v1_keeps_its_bytes_and_its_refusals():
    message = '{"evidence": "Zoë"}'
    for name, template in llama_cpp_templates().items():
        v1, _ = outcomes()[name]
        ours = v1.around(message) if isinstance(v1, Frame) else None
        assert ours == released_prompt(template, message), name


def test_the_docs_give_the_counts():
    page = (ROOT / "tests/README.md").read_text()
    total = len(outcomes())
    assert f"{total} templates" in page
    counts = re.findall(r"^\| (\d+) \|", page, re.M)
    sound = total - len(REPAIRED) - len(REFUSED)
    assert list(map(int, counts)) == [sound, len(REPAIRED), len(REFUSED)]


@pytest.mark.parametrize("template", [chat_models.DROPS_SYSTEM, chat_models.REFUSES_SYSTEM])
def test_the_instruction_goes_into_the_users_turn_where_there_is_no_system_turn(template):
    expected = f"<|user|>\n{V2.system}\n\nROW<|end|>\n<|assistant|>\n"
    assert frame(V2, template).around("ROW") == expected


def test_v1_says_which_faults_it_has():
    both = chat("<|assistant|><think>", only="m.role != 'system'")
    assert re.search("instruction.*thought", frame(V1, both).warning)
    assert "no answer starts" in frame(V1, chat("<|assistant|>")).warning
    with pytest.raises(StartupError, match=r"no system role.*use prompt direct-options-v2"):
        frame(V1, chat_models.REFUSES_SYSTEM)


@pytest.mark.parametrize(
    ("opening", "closed"),
    [
        ("<think>", EMPTY_THOUGHT),
        ("<think>\n", EMPTY_THOUGHT),
        ("<thought>\n", "<thought>\n</thought>"),
        ("<seed:think>", "<seed:think></seed:think>"),
        ("[THINK]", "[THINK][/THINK]"),
        ("<|channel>thought\n", "<|channel>thought\n<channel|>"),
    ],
)
def test_an_open_thought_is_closed(opening, closed):
    assert frame(V2, chat(f"<|assistant|>\n{opening}")).after == f"<|end|>\n<|assistant|>\n{closed}"


def test_a_thought_with_unknown_marks_is_closed_as_the_template_shows():
    thought = "{% if m.reasoning_content %}(({{ m.reasoning_content }})) So:\n{% endif %}"
    template = chat("<|assistant|>((", f"<|{{{{ m.role }}}}|>{thought}{{{{ m.content }}}}")
    assert frame(V2, template).after == "<|assistant|>(()) So:\n"


def test_an_empty_thought_that_only_training_adds_is_left_out():
    thought = "{% if m.role == 'assistant' and loop.last %}<think></think>{% endif %}"
    template = chat(turn=f"<|{{{{ m.role }}}}|>{thought}{{{{ m.content }}}}")
    assert frame(V2, template) == frame(V1, template)


def test_a_trailing_space_is_left_to_the_letter():
    repaired = frame(V2, chat_models.ENDS_IN_SPACE)
    assert (repaired.after, repaired.gap) == ("\nassistant:", " ")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (chat_models.BROKEN, "by zero"),
        ("{{ 'a'.index('b') }}", "substring not found"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("chatml", "once and unchanged"),
        (chat("<|assistant|>\n<|think|>"), "does not show how one ends"),
        ("{{ messages[-1].content.split('\\n')[-1] }}", "drops the instruction"),
    ],
)
def test_a_template_that_cannot_be_repaired_is_refused_with_the_reason(template, cause):
    with pytest.raises(StartupError, match=f"{cause}.*use prompt plain-v1"):
        frame(V2, template)


def test_tojson_takes_pythons_options():
    template = "{{ it | tojson(separators=(',', ':'), sort_keys=true) }}"
    assert render(template, it={"b": "é", "a": 1}) == '{"a":1,"b":"é"}'
