"""Reads a Hugging Face checkpoint with numpy alone, as safetensors cannot load BF16 into numpy."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

BRING_A_GGUF = (
    "logitgate converts only Flan-T5, SmolLM2, BERT and XLM-RoBERTa, so pin a GGUF instead "
    "(llama.cpp's convert_hf_to_gguf.py makes one)"
)
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}

Weights = NDArray[np.float32]


@dataclass(frozen=True)
class Tensor:
    name: str
    """The tensor's name in llama.cpp."""
    shape: tuple[int, ...]
    read: Callable[[], Weights]


class Checkpoint:
    def __init__(self, files: Mapping[str, Path]) -> None:
        self.files = files
        self.config, self.tokenizer, self.tokenizer_config = (
            json.loads(files[name].read_bytes())
            for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
        )
        self._weights = files["model.safetensors"]
        with self._weights.open("rb") as file:
            header_bytes = int.from_bytes(file.read(8), "little")
            self._entries: dict[str, Any] = json.loads(file.read(min(header_bytes, 100 << 20)))
        self._entries.pop("__metadata__", None)
        self._data_start = 8 + header_bytes

    def tensors(
        self, architecture: gguf.MODEL_ARCH, layers: int, respell: Callable[[str], str | None] = str
    ) -> list[Tensor]:
        """Lists the tensors. `respell` may change a key, or return None to leave its tensor out."""
        names = gguf.get_tensor_name_map(architecture, layers)
        tensors = []
        for key, entry in sorted(self._entries.items()):
            if (usual := respell(key)) is None:
                continue
            biased = architecture is gguf.MODEL_ARCH.BERT
            name = names.get_name(usual, (".weight", ".bias") if biased else (".weight",))
            if name is None or entry["dtype"] not in _STORED_AS:
                raise KeyError(key)
            tensors.append(Tensor(name, tuple(entry["shape"]), partial(self._read, entry)))
        return tensors

    def token_types(self, size: int) -> list[int]:
        types: list[int] = [gguf.TokenType.NORMAL] * size
        for added in self.tokenizer["added_tokens"]:
            special = added["special"]
            types[added["id"]] = gguf.TokenType.CONTROL if special else gguf.TokenType.USER_DEFINED
        return types

    def _read(self, entry: Mapping[str, Any]) -> Weights:
        stored = np.fromfile(
            self._weights,
            _STORED_AS[entry["dtype"]],
            count=math.prod(entry["shape"]),
            offset=self._data_start + entry["data_offsets"][0],
        ).reshape(entry["shape"])
        if entry["dtype"] == "BF16":  # A BF16 value is the upper half of a float32.
            return (stored.astype(np.uint32) << 16).view(np.float32)
        return stored.astype(np.float32, copy=False)
