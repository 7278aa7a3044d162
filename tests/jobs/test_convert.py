import json

import gguf
import llama_cpp
import numpy as np
import pytest

from logitgate_build.artifacts import LocalSource, Pin
from logitgate_build.convert import convert
from logitgate_build.errors import BuildError
from logitgate_build.fetch import discover, fetch
from logitgate_build.progress import silent

WEIGHTS = np.random.default_rng(0).integers(-64, 64, (8, 32)).astype(np.float32) / 16
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "top", "##ped"]
WORD_PIECES = {"continuing_subword_prefix": "##", "vocab": {it: n for n, it in enumerate(PIECES)}}


def checkpoint(folder, name="model.layers.0.self_attn.q_proj.weight"):
    """A SmolLM2 with one matrix, in BF16."""
    sizes = ["max_position_embeddings", "hidden_size", "intermediate_size", "num_hidden_layers"]
    config = dict.fromkeys([*sizes, "bos_token_id", "eos_token_id"], 1) | {
        "model_type": "llama",
        "vocab_size": 49152,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "rope_theta": 1e5,
        "rms_norm_eps": 1e-5,
    }
    tokenizer = {
        "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
        "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
        "added_tokens": [],
    }
    return write_checkpoint(folder, config, tokenizer, [name])


def bert(folder, names, model=WORD_PIECES):
    sizes = ["max_position_embeddings", "hidden_size", "intermediate_size", "num_hidden_layers"]
    config = dict.fromkeys([*sizes, "num_attention_heads", "type_vocab_size"], 1)
    config |= {"model_type": "bert", "vocab_size": 8, "layer_norm_eps": 1e-12}
    normalizer = {"lowercase": True, "strip_accents": None}
    tokenizer = {"model": model, "normalizer": normalizer, "added_tokens": []}
    return write_checkpoint(folder, config, tokenizer, names)


def write_checkpoint(folder, config, tokenizer, names):
    """Every tensor holds `WEIGHTS`."""
    data = (WEIGHTS.view(np.uint32) >> 16).astype("<u2").tobytes()
    entry = {"dtype": "BF16", "shape": [8, 32], "data_offsets": [0, len(data)]}
    header = json.dumps(dict.fromkeys(names, entry))
    contents = {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": b"{}",
        "model.safetensors": len(header).to_bytes(8, "little") + header.encode() + data,
    }
    for file, content in contents.items():
        (folder / file).write_bytes(content)
    return {file: folder / file for file in contents}


@pytest.mark.parametrize(
    ("quantization", "tolerance"), [("f32", 0), ("q8_0", 0.02), ("q5_0", 0.25), ("q4_0", 0.5)]
)
def test_query_rows_are_interleaved_within_each_head(tmp_path, quantization, tolerance):
    convert(checkpoint(tmp_path), tmp_path / "out.gguf", quantization, silent)
    [tensor] = gguf.GGUFReader(tmp_path / "out.gguf").tensors
    assert (tensor.name, tensor.tensor_type.name) == ("blk.0.attn_q.weight", quantization.upper())
    stored = gguf.dequantize(tensor.data, tensor.tensor_type)
    np.testing.assert_allclose(stored, WEIGHTS[[0, 2, 1, 3, 4, 6, 5, 7]], atol=tolerance, rtol=0)


def test_a_tensor_that_we_do_not_know_is_never_dropped(tmp_path):
    with pytest.raises(BuildError, match=r"adapter\.weight.*pin a GGUF"):
        convert(checkpoint(tmp_path, "adapter.weight"), tmp_path / "out.gguf", "q8_0", silent)


def test_an_older_bert_checkpoint_converts_to_the_same_bytes_as_a_bare_encoder(tmp_path):
    bare = ["embeddings.LayerNorm.weight", "embeddings.position_embeddings.weight"]
    older = ["bert.embeddings.LayerNorm.gamma", f"bert.{bare[1]}", "bert.pooler.dense.weight"]
    for name, keys in {"bare": bare, "older": [*older, "cls.predictions.bias"]}.items():
        convert(bert(tmp_path, keys), tmp_path / name, "q8_0", silent)
    assert (tmp_path / "bare").read_bytes() == (tmp_path / "older").read_bytes()
    reader = gguf.GGUFReader(tmp_path / "bare")
    assert reader.fields["tokenizer.ggml.tokens"].contents()[5:7] == ["▁top", "ped"]
    assert {it.name: it.tensor_type.name for it in reader.tensors}["position_embd.weight"] == "F32"


def test_a_bert_without_word_pieces_is_refused(tmp_path):
    with pytest.raises(BuildError, match=r"word pieces.*pin a GGUF"):
        convert(bert(tmp_path, [], {"merges": []}), tmp_path / "out.gguf", "q8_0", silent)


def test_converted_smollm2_still_speaks(causal):
    model = llama_cpp.Llama(str(causal.gguf), verbose=False, n_threads=1, n_threads_batch=1)
    question = {"role": "user", "content": "What is the capital of France?"}
    reply = model.create_chat_completion([question], max_tokens=10, temperature=0)
    assert "Paris" in reply["choices"][0]["message"]["content"]


def with_pipeline(folder, files):
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return bert(folder, []) | {name: folder / name for name in files}


def module(kind, path=""):
    return {"type": f"sentence_transformers.models.{kind}", "path": path}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"modules.json": [module("Transformer"), module("Dense", "2_Dense")]}, "a Dense layer"),
        ({"modules.json": [module("Pooling", "1_Pooling")]}, "pooling is not described"),
        ({"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}, "pools by max"),
        ({"1_Pooling/config.json": {"pooling_mode": ["cls", "mean"]}}, "pools by cls and mean"),
        ({"modules.json": "junk"}, "unusual"),
        (
            {
                "1_Pooling/config.json": {"include_prompt": False},
                "config_sentence_transformers.json": {
                    "prompts": {"q": "q"},
                    "default_prompt_name": "q",
                },
            },
            "leaves its prefix out",
        ),
    ],
)
def test_a_model_that_would_not_run_as_published_is_refused_when_it_is_pinned(
    tmp_path, files, cause
):
    (folder := tmp_path / "model").mkdir()
    with_pipeline(folder, files)
    with pytest.raises(BuildError, match=cause):
        discover(LocalSource(folder), tmp_path / "cache")


def test_an_earlier_pin_converts_without_the_files_that_it_does_not_name(tmp_path):
    (folder := tmp_path / "model").mkdir()
    bert(folder, ["embeddings.LayerNorm.weight"])
    earlier = discover(LocalSource(folder), tmp_path / "first")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    assert discover(LocalSource(folder), tmp_path / "first").pin != earlier.pin
    assert Pin.of(fetch(earlier, tmp_path / "second")) == earlier.pin


def test_xlm_robertas_positions_start_after_its_padding(tmp_path):
    files = bert(tmp_path, ["roberta.embeddings.position_embeddings.weight", "lm_head.bias"])
    config = json.loads(files["config.json"].read_text())
    config |= {"model_type": "xlm-roberta", "max_position_embeddings": 8, "pad_token_id": 1}
    files["config.json"].write_text(json.dumps(config))
    convert(files, tmp_path / "out.gguf", "f32", silent)
    [tensor] = (reader := gguf.GGUFReader(tmp_path / "out.gguf")).tensors
    assert reader.fields["bert.context_length"].contents() == 6
    np.testing.assert_array_equal(tensor.data, WEIGHTS[2:])
