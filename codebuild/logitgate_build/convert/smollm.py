"""Translates SmolLM2's settings, vocabulary and tensors into llama.cpp's terms."""

from dataclasses import replace
from typing import Any

import gguf

from logitgate_build.convert.checkpoint import BRING_A_GGUF, Checkpoint, Tensor, Weights
from logitgate_build.errors import BuildError


def supports(config: Any) -> bool:
    return config.get("vocab_size") == 49152 and not config.get("rope_scaling")


def describe(checkpoint: Checkpoint, writer: gguf.GGUFWriter) -> list[Tensor]:
    """Writes the model's settings and vocabulary, and returns the tensors to be written."""
    config = checkpoint.config
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_dimension_count(config["hidden_size"] // heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _describe_vocabulary(checkpoint, writer)
    rotated = {"attn_q": heads, "attn_k": kv_heads}
    return [
        _interleave(tensor, rotated[role]) if (role := _role(tensor)) in rotated else tensor
        for tensor in checkpoint.tensors(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    ]


def _role(tensor: Tensor) -> str:
    return tensor.name.split(".")[-2]


def _interleave(tensor: Tensor, heads: int) -> Tensor:
    """Reorders each head's rows for llama.cpp's rotary position embedding.

    Hugging Face rotates dimension i of a head with i + half, but llama.cpp rotates neighbours.
    """

    def read() -> Weights:
        halves = tensor.read().reshape(heads, 2, -1, tensor.shape[1])
        return halves.transpose(0, 2, 1, 3).reshape(tensor.shape)

    return replace(tensor, read=read)


def _describe_vocabulary(checkpoint: Checkpoint, writer: gguf.GGUFWriter) -> None:
    config, tokenizer = checkpoint.config, checkpoint.tokenizer
    steps = [step["type"] for step in tokenizer["pre_tokenizer"]["pretokenizers"]]
    if steps != ["Digits", "ByteLevel"]:
        raise BuildError("this model splits text differently from SmolLM2", BRING_A_GGUF)
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(checkpoint.token_types(len(ids)))
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template := checkpoint.tokenizer_config.get("chat_template"):
        writer.add_chat_template(template)
