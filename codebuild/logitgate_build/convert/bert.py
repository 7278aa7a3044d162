"""Translates a BERT encoder's settings, vocabulary and tensors into llama.cpp's terms."""

from typing import Any

import gguf

from logitgate_adapter.contract.prompts import OPENING_TOKENS, PREFIX_KEY
from logitgate_build.convert.checkpoint import BRING_A_GGUF, Checkpoint, Tensor
from logitgate_build.convert.pipeline import Pipeline, read_pipeline
from logitgate_build.convert.unigram import describe_unigram
from logitgate_build.errors import BuildError

_UNUSED = ("embeddings.position_ids", "pooler.", "cls.", "classifier.", "lm_head.")
"""The tensors of a checkpoint that an embedding does not pass through."""


def supports(config: Any) -> bool:
    absolute: bool = config.get("position_embedding_type", "absolute") == "absolute"
    return absolute and str(config.get("hidden_act", "gelu")).startswith("gelu")


def describe(checkpoint: Checkpoint, writer: gguf.GGUFWriter) -> list[Tensor]:
    """Writes the model's settings and vocabulary, and returns the tensors to be written."""
    config, pipeline = checkpoint.config, read_pipeline(checkpoint.files)
    positions = _positions(config, pipeline)
    writer.add_context_length(len(positions))
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(pipeline.pooling)
    if pipeline.prefix:
        writer.add_string(PREFIX_KEY, pipeline.prefix)
    if pipeline.lowercases and not checkpoint.tokenizer["normalizer"].get("lowercase"):
        raise BuildError("this model changes letter case outside its tokenizer", BRING_A_GGUF)
    if checkpoint.tokenizer["model"].get("unk_id") is None:
        _describe_word_pieces(checkpoint, writer)
    else:
        describe_unigram(checkpoint, writer)
        _describe_marks(checkpoint, writer)
    tensors = checkpoint.tensors(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"], _usual_key)
    return [_rows(it, positions) if it.name == "position_embd.weight" else it for it in tensors]


def _positions(config: Any, pipeline: Pipeline) -> range:
    """Returns the rows to keep of the table of positions. RoBERTa's start after its padding."""
    first = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
    if pipeline.max_tokens and pipeline.max_tokens < OPENING_TOKENS:
        return range(first, min(first + pipeline.max_tokens, config["max_position_embeddings"]))
    return range(first, config["max_position_embeddings"])


def _rows(tensor: Tensor, rows: range) -> Tensor:
    shape = (len(rows), *tensor.shape[1:])
    return Tensor(tensor.name, shape, lambda: tensor.read()[rows.start : rows.stop])


def _describe_marks(checkpoint: Checkpoint, writer: gguf.GGUFWriter) -> None:
    ids = {it["content"]: it["id"] for it in checkpoint.tokenizer["added_tokens"]}
    writer.add_token_type_count(checkpoint.config["type_vocab_size"])
    writer.add_bos_token_id(ids["<s>"])
    writer.add_eos_token_id(ids["</s>"])
    writer.add_pad_token_id(ids["<pad>"])
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(True)


def _usual_key(key: str) -> str | None:
    """Returns a tensor's key as a bare encoder spells it today, or None if it is not needed."""
    key = key.removeprefix("bert.").removeprefix("roberta.")
    key = key.replace(".gamma", ".weight").replace(".beta", ".bias")
    return None if key.startswith(_UNUSED) else key


def _describe_word_pieces(checkpoint: Checkpoint, writer: gguf.GGUFWriter) -> None:
    config, tokenizer = checkpoint.config, checkpoint.tokenizer
    if "continuing_subword_prefix" not in tokenizer["model"] or "merges" in tokenizer["model"]:
        raise BuildError("this model has neither word pieces nor unigrams", BRING_A_GGUF)
    ids, normalizer = tokenizer["model"]["vocab"], tokenizer["normalizer"]
    pieces = sorted(ids, key=ids.get)
    pieces += [f"[PAD{index}]" for index in range(len(ids), config["vocab_size"])]
    types = checkpoint.token_types(len(pieces))
    types[ids["[UNK]"]] = gguf.TokenType.UNKNOWN
    writer.add_tokenizer_model("bert")
    writer.add_token_list(list(map(_spelling, pieces, types)))
    writer.add_token_types(types)
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_bos_token_id(ids["[CLS]"])
    writer.add_sep_token_id(ids["[SEP]"])
    writer.add_unk_token_id(ids["[UNK]"])
    writer.add_pad_token_id(ids["[PAD]"])
    writer.add_mask_token_id(ids["[MASK]"])
    lowercase, strip = normalizer["lowercase"], normalizer["strip_accents"]
    writer.add_bool("tokenizer.ggml.normalizer.lowercase", lowercase)
    writer.add_bool(
        "tokenizer.ggml.normalizer.strip_accents", lowercase if strip is None else strip
    )


def _spelling(piece: str, kind: int) -> str:
    """Marks the piece that starts a word, as llama.cpp does. BERT marks those that continue one."""
    if kind != gguf.TokenType.NORMAL:
        return piece
    return piece.removeprefix("##") if piece.startswith("##") else f"\u2581{piece}"
