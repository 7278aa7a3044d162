"""Random-weight models with Qwen3.5's layers, chat template and way of splitting text.

Their answers mean nothing. Their prompts, recurrent memory and speed are the real model's.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from filelock import FileLock

from logitgate.models.local import cache_folder
from tests.support.llama_source import llama_source, qwen_template


@dataclass(frozen=True, kw_only=True)
class Shape:
    layers: int
    width: int
    feed_forward: int
    heads: int
    head_size: int
    ssm_state: int
    ssm_heads: int
    vocabulary: int
    rope_dimensions: int = 64
    kv_heads: int = 2


TINY = Shape(
    layers=4,
    width=256,
    feed_forward=512,
    heads=4,
    head_size=64,
    ssm_state=64,
    ssm_heads=4,
    vocabulary=151_936,
)
QWEN_0_8B = Shape(
    layers=24,
    width=1024,
    feed_forward=3584,
    heads=8,
    head_size=256,
    ssm_state=128,
    ssm_heads=16,
    vocabulary=248_320,
)


def cached_path(*key: object) -> Path:
    """Changes with this file, so that an edit here makes the models again."""
    digest = hashlib.sha256(Path(__file__).read_bytes() + repr(key).encode()).hexdigest()
    path = cache_folder() / "generated" / f"qwen-{digest[:16]}.gguf"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


Edit = Callable[[gguf.GGUFWriter], None]
"""Adds or replaces keys and tensors before a model is written."""


def random_qwen(
    shape: Shape = TINY, quantization: str = "Q8_0", *, edit: Edit | None = None, key: object = None
) -> Path:
    """`key` stands for whatever `edit` does, in the name under which the model is cached."""
    path = cached_path(shape, quantization, key)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            write_qwen(draft := path.with_suffix(".part"), shape, quantization, edit)
            draft.rename(path)
    return path


def write_qwen(path: Path, shape: Shape, quantization: str, edit: Edit | None = None) -> None:
    kind = gguf.GGMLQuantizationType[quantization]
    writer = gguf.GGUFWriter(path, "qwen35")
    writer.add_context_length(262_144)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e7)
    writer.add_rope_dimension_count(shape.rope_dimensions)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_state_size(shape.ssm_state)
    writer.add_ssm_group_count(shape.ssm_heads)
    writer.add_ssm_time_step_rank(shape.ssm_heads)
    writer.add_ssm_inner_size(shape.ssm_state * shape.ssm_heads)
    writer.add_full_attention_interval(4)
    _add_vocabulary(writer, shape.vocabulary)
    random = np.random.default_rng(35)
    for name, dimensions in _tensors(shape):
        values = random.standard_normal(dimensions, np.float32)
        if name.endswith("ssm_a"):  # The logarithm of a decay, so negative.
            writer.add_tensor(name, -np.abs(values) / 20)
        elif len(dimensions) == 1:
            writer.add_tensor(name, 1 + values / 10)
        elif "conv1d" in name:
            writer.add_tensor(name, values / 2)
        else:
            values *= dimensions[-1] ** -0.5
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    if edit:
        edit(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@cache
def _vocabulary() -> tuple[list[str], list[int], list[str]]:
    """Its tokens, their types and its merges. Reading them is most of making a small model."""
    fields = gguf.GGUFReader(llama_source() / "models/ggml-vocab-qwen35.gguf").fields
    tokens, types, merges = (
        fields[f"tokenizer.ggml.{name}"].contents() for name in ("tokens", "token_type", "merges")
    )
    for text in ("<think>", "</think>"):  # The real vocabulary has a token for each.
        spot = next(i for i in reversed(range(len(tokens))) if tokens[i].startswith("[PAD"))
        tokens[spot], types[spot] = text, gguf.TokenType.USER_DEFINED
    return tokens, types, merges


def _add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    tokens, types, merges = _vocabulary()
    spare = range(len(tokens), size)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen35")
    writer.add_token_list(tokens + [f"[PAD{index}]" for index in spare])
    writer.add_token_types(types + [gguf.TokenType.UNUSED] * len(spare))
    writer.add_token_merges(merges)
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_bos_token_id(tokens.index("<|endoftext|>"))
    writer.add_add_bos_token(False)
    writer.add_chat_template(qwen_template())


def _tensors(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, inner = shape.width, shape.ssm_state * shape.ssm_heads
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    common = {
        "attn_norm.weight": (width,),
        "post_attention_norm.weight": (width,),
        "ffn_gate.weight": (shape.feed_forward, width),
        "ffn_up.weight": (shape.feed_forward, width),
        "ffn_down.weight": (width, shape.feed_forward),
    }
    attention = {
        "attn_q.weight": (2 * queries, width),
        "attn_k.weight": (keys, width),
        "attn_v.weight": (keys, width),
        "attn_output.weight": (width, queries),
        "attn_q_norm.weight": (shape.head_size,),
        "attn_k_norm.weight": (shape.head_size,),
    }
    recurrent = {
        "attn_qkv.weight": (3 * inner, width),
        "attn_gate.weight": (inner, width),
        "ssm_conv1d.weight": (3 * inner, 4),
        "ssm_dt.bias": (shape.ssm_heads,),
        "ssm_a": (shape.ssm_heads,),
        "ssm_beta.weight": (shape.ssm_heads, width),
        "ssm_alpha.weight": (shape.ssm_heads, width),
        "ssm_norm.weight": (shape.ssm_state,),
        "ssm_out.weight": (width, inner),
    }
    yield "token_embd.weight", (shape.vocabulary, width)
    yield "output_norm.weight", (width,)
    for layer in range(shape.layers):
        for name, dimensions in (common | (attention if layer % 4 == 3 else recurrent)).items():
            yield f"blk.{layer}.{name}", dimensions
