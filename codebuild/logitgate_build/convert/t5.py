"""Translates Flan-T5's settings, vocabulary and tensors into llama.cpp's terms."""

from typing import Any

import gguf

from logitgate_build.convert.checkpoint import Checkpoint, Tensor
from logitgate_build.convert.unigram import describe_unigram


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
    describe_unigram(checkpoint, writer)
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_add_eos_token(True)
    layers = max(config["num_layers"], config["num_decoder_layers"])
    return checkpoint.tensors(gguf.MODEL_ARCH.T5, layers)
