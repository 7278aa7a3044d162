"""Scores a row in a new image, on a language model and an embedding model with known answers.

The models are generated so that an image never depends on a pinned one. CodeBuild has no GPU, so
this tests the binding, the entry point and the CPU backend.
"""

import json
import string
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from logitgate_build.docker_cli import docker
from logitgate_build.errors import BuildError

EXPECTED_LOGITS = (2.0, -1.0)
"""The logits that the generated model gives the letters A and B."""
_WIDTH = 64
EXPECTED_FEATURES = (0.6, -0.8)
"""The first features that the generated embedding model gives any state. The rest are 0."""
_BERT_TOKENS = 104
"""Enough for the ids that llama.cpp gives BERT's special tokens by default."""


def self_test(image: str) -> dict[str, Any]:
    """Tests the image, and returns the llama.cpp build, Python and packages that it reports."""
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder, "model.gguf"))
        write_embedding_model(Path(folder, "embedding.gguf"))
        mount = f"--volume={folder}:/opt/ml/model:ro"
        lines = docker("run", "--rm", "--network=none", mount, image, "self-test")
    return check_report(lines, features=True)


def check_report(lines: list[str], *, features: bool = False) -> dict[str, Any]:
    reports = [json.loads(line) for line in lines if line.startswith('{"event": "self_test"')]
    wanted = {"logits": EXPECTED_LOGITS} | ({"features": EXPECTED_FEATURES} if features else {})
    for kind, expected in wanted.items():
        found = reports[0].get(kind) if reports else None
        if found is None or not np.allclose(found, expected, atol=0.01):
            raise BuildError(
                f"the image's self-test gave the {kind} {found}, not {list(expected)}, so the "
                "adapter does not fit this runtime's llama.cpp",
                "pin another runtime",
            )
    return {key: reports[0][key] for key in ("llama_cpp_build", "python", "packages")}


def write_model(path: Path, logits: tuple[float, ...] = EXPECTED_LOGITS) -> None:
    """Writes a model whose one layer adds nothing, so that the output layer sets the logits."""
    letters = [f"\u2581{letter}" for letter in string.ascii_uppercase]
    kinds = {
        gguf.TokenType.UNKNOWN: ["<unk>"],
        gguf.TokenType.CONTROL: ["<s>", "</s>"],
        gguf.TokenType.BYTE: [f"<0x{byte:02X}>" for byte in range(256)],
        gguf.TokenType.NORMAL: ["\u2581", *letters],
    }
    tokens = [token for group in kinds.values() for token in group]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(4096)
    writer.add_block_count(1)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([kind for kind, group in kinds.items() for _ in group])
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_add_space_prefix(False)

    output = np.zeros((len(tokens), _WIDTH), np.float32)
    for letter, logit in zip(letters, logits, strict=False):
        output[tokens.index(letter)] = logit / _WIDTH
    writer.add_tensor("token_embd.weight", np.ones_like(output))
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(_WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((_WIDTH, _WIDTH), np.float32))
    _finish(writer)


def write_embedding_model(path: Path) -> None:
    """Writes a BERT whose last norm multiplies by 0, so that its bias is every state's features."""
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_context_length(_WIDTH)
    writer.add_block_count(1)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_eps(1e-6)
    writer.add_causal_attention(False)
    writer.add_tokenizer_model("bert")
    writer.add_token_list([f"[{number}]" for number in range(_BERT_TOKENS)])
    writer.add_token_type_count(2)

    for name, rows in (("token_embd", _BERT_TOKENS), ("token_types", 2), ("position_embd", _WIDTH)):
        writer.add_tensor(f"{name}.weight", np.zeros((rows, _WIDTH), np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((_WIDTH, _WIDTH), np.float32))
    bias = np.pad(np.array(EXPECTED_FEATURES, np.float32), (0, _WIDTH - len(EXPECTED_FEATURES)))
    for name in ("token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm"):
        writer.add_tensor(f"{name}.weight", np.zeros(_WIDTH, np.float32))
        writer.add_tensor(f"{name}.bias", bias)
    _finish(writer)


def _finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
