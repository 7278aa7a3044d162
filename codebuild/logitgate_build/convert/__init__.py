"""Converts Flan-T5, SmolLM2 and BERT from safetensors to GGUF, in the same bytes every time."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from logitgate_build.convert import bert, smollm, t5
from logitgate_build.convert.checkpoint import BRING_A_GGUF, Checkpoint, Tensor
from logitgate_build.download import require_space
from logitgate_build.errors import BuildError
from logitgate_build.progress import Progress

_Describe = Callable[[Checkpoint, gguf.GGUFWriter], list[Tensor]]
_ARCHITECTURES: dict[str, tuple[Callable[[Any], bool], _Describe]] = {
    "bert": (bert.supports, bert.describe),
    "t5": (t5.supports, t5.describe),
    "llama": (smollm.supports, smollm.describe),
}


def check_convertible(config_path: Path) -> str:
    """Returns the name of the model's architecture, or raises if it cannot be converted."""
    try:
        config = json.loads(config_path.read_bytes())
        architecture = str(config["model_type"])
        architecture = "bert" if architecture == "xlm-roberta" else architecture
    except (ValueError, KeyError, TypeError):
        raise BuildError("config.json names no model_type", BRING_A_GGUF) from None
    if architecture not in _ARCHITECTURES or not _ARCHITECTURES[architecture][0](config):
        raise BuildError(f"this {architecture} model cannot be converted", BRING_A_GGUF)
    return architecture


def convert(files: Mapping[str, Path], target: Path, quantization: str, progress: Progress) -> None:
    """Writes a checkpoint to `target` as a GGUF, holding one tensor in memory at a time."""
    architecture = check_convertible(files["config.json"])
    with closing(gguf.GGUFWriter(target, architecture)) as writer:
        try:
            tensors = _ARCHITECTURES[architecture][1](Checkpoint(files), writer)
        except (KeyError, ValueError, TypeError) as error:
            raise BuildError(f"the model's files are unusual ({error!r})", BRING_A_GGUF) from None
        writer.add_file_type(_file_type(quantization))
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        plan = [(tensor, _storage(tensor, quantization)) for tensor in tensors]
        total, done = sum(_bytes(*item) for item in plan), 0
        require_space(target.parent, total)
        for tensor, kind in plan:
            size = _bytes(tensor, kind)
            writer.add_tensor_info(tensor.name, tensor.shape, np.dtype("f4"), size, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor, kind in plan:
            writer.write_tensor_data(gguf.quantize(tensor.read(), kind))
            done += _bytes(tensor, kind)
            progress(f"Converting to {quantization.upper()}", done, total)


def _file_type(quantization: str) -> gguf.LlamaFileType:
    return gguf.LlamaFileType[
        "ALL_F32" if quantization == "f32" else f"MOSTLY_{quantization.upper()}"
    ]


def _storage(tensor: Tensor, quantization: str) -> gguf.GGMLQuantizationType:
    """Returns the type in which a tensor is stored.

    Matrices are quantized. Norms, biases, the tables of positions and token types, and tensors
    whose rows do not divide into whole blocks stay exact.
    """
    kind = gguf.GGMLQuantizationType[quantization.upper()]
    block, _ = gguf.GGML_QUANT_SIZES[kind]
    table = any(name in tensor.name for name in ("rel_b", "position_embd", "token_types"))
    exact = len(tensor.shape) == 1 or tensor.shape[-1] % block or table
    return gguf.GGMLQuantizationType.F32 if exact else kind


def _bytes(tensor: Tensor, kind: gguf.GGMLQuantizationType) -> int:
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    return math.prod(tensor.shape) // block * block_bytes
