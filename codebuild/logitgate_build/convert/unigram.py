"""Translates a Unigram tokenizer, which Flan-T5 and multilingual encoders have."""

import base64

import gguf

from logitgate_build.convert.checkpoint import BRING_A_GGUF, Checkpoint
from logitgate_build.errors import BuildError

_SPACING = ("Replace", "Strip")
"""The normalizers with which a tokenizer.json spells out that extra white space is removed."""


def describe_unigram(checkpoint: Checkpoint, writer: gguf.GGUFWriter) -> None:
    """Writes the vocabulary. The marks for a text's start and end are left to the caller."""
    config, tokenizer = checkpoint.config, checkpoint.tokenizer
    pieces, unknown = tokenizer["model"]["vocab"], tokenizer["model"]["unk_id"]
    types = checkpoint.token_types(len(pieces))
    types[unknown] = gguf.TokenType.UNKNOWN
    spare = range(len(pieces), config["vocab_size"])  # The embedding has more rows than tokens.
    normalizers = tokenizer["normalizer"].get("normalizers", [tokenizer["normalizer"]])
    first, *others = (it for it in normalizers if not _only_spacing(it))
    if others or first["type"] != "Precompiled" or tokenizer["model"].get("byte_fallback"):
        raise BuildError("this model's tokenizer has steps that llama.cpp lacks", BRING_A_GGUF)
    writer.add_tokenizer_model("t5")
    writer.add_tokenizer_pre("default")
    writer.add_token_list([text for text, _ in pieces] + [f"[PAD{index}]" for index in spare])
    writer.add_token_scores([float(score) for _, score in pieces] + [-10_000.0] * len(spare))
    writer.add_token_types(types + [gguf.TokenType.UNUSED] * len(spare))
    writer.add_precompiled_charsmap(base64.b64decode(first["precompiled_charsmap"]))
    writer.add_add_space_prefix(True)
    writer.add_remove_extra_whitespaces(True)
    writer.add_unk_token_id(unknown)


def _only_spacing(normalizer: dict[str, str]) -> bool:
    return normalizer["type"] in _SPACING and not normalizer.get("content", "").strip(" \u2581")
