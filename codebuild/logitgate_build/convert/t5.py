"""Translates Flan-T5's settings, vocabulary and tensors into llama.cpp's terms."""

import base64
from typing import Any

import gguf

from logitgate_build.convert.checkpoint import Checkpoint, Tensor


def supports(config: Any) -> bool:
    # The original T5 ties its embeddings and scales its logits, which llama.cpp does not do.
    gated = config.get("feed_forward_proj") == "gated-gelu"
    return gated and config.get("tie_word_embeddings") is False


def describe(checkpoint: Checkpoint, writer: gguf.GGUFWriter) -> list[Tensor]:
    """Writes the model's settings and vocabulary, and returns the tensors to be written."""
    config = checkpoint.config
    writer.add_context_length(config.get("n_positions", 512))
    writer.add_embedding_length(config["d_model"])
    writer.add_feed_forward_length(config["d_ff"])
    writer.add_block_count(config["num_layers"])
    writer.add_decoder_block_count(config["num_decoder_layers"])
    writer.add_head_count(config["num_heads"])
    writer.add_key_length(config["d_kv"])
    writer.add_value_length(config["d_kv"])
    writer.add_layer_norm_rms_eps(config["layer_norm_epsilon"])
    writer.add_relative_attn_buckets_count(config["relative_attention_num_buckets"])
    writer.add_decoder_start_token_id(config["decoder_start_token_id"])
    _describe_vocabulary(checkpoint, writer)
    layers = max(config["num_layers"], config["num_decoder_layers"])
    return checkpoint.tensors(gguf.MODEL_ARCH.T5, layers)


def _describe_vocabulary(checkpoint: Checkpoint, writer: gguf.GGUFWriter) -> None:
    config, tokenizer = checkpoint.config, checkpoint.tokenizer
    pieces, unknown = tokenizer["model"]["vocab"], tokenizer["model"]["unk_id"]
    types = checkpoint.token_types(len(pieces))
    types[unknown] = gguf.TokenType.UNKNOWN
    spare = range(len(pieces), config["vocab_size"])  # The embedding has more rows than tokens.
    normalizers = tokenizer["normalizer"].get("normalizers", [tokenizer["normalizer"]])
    writer.add_tokenizer_model("t5")
    writer.add_tokenizer_pre("default")
    writer.add_token_list([text for text, _ in pieces] + [f"[PAD{index}]" for index in spare])
    writer.add_token_scores([float(score) for _, score in pieces] + [-10_000.0] * len(spare))
    writer.add_token_types(types + [gguf.TokenType.UNUSED] * len(spare))
    writer.add_precompiled_charsmap(base64.b64decode(normalizers[0]["precompiled_charsmap"]))
    writer.add_add_space_prefix(True)
    writer.add_remove_extra_whitespaces(True)
    writer.add_unk_token_id(unknown)
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_add_eos_token(True)
