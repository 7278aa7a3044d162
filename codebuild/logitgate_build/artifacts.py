"""A model as a manifest pins it: everything needed to make its GGUF and to recognize it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from logitgate_build.sources import Source, parse_source

CONVERSION_INPUTS = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
QUANTIZATIONS = ("q8_0", "q5_0", "q4_0", "f32")


@dataclass(frozen=True)
class Pin:
    sha256: str
    bytes: int

    @classmethod
    def of(cls, path: Path) -> "Pin":
        with path.open("rb") as file:
            return cls(hashlib.file_digest(file, "sha256").hexdigest(), path.stat().st_size)


@dataclass(frozen=True, kw_only=True)
class Artifact:
    source: Source
    pin: Pin
    """Always the GGUF's, also where that is unpacked or converted."""
    quantization: str = QUANTIZATIONS[0]
    inputs: Mapping[str, Pin] = field(default_factory=dict)
    """The files that a conversion reads."""

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any], base: Path = Path()) -> "Artifact":
        """From a validated entry of models.yaml."""
        convert = entry.get("convert") or {}
        return cls(
            source=parse_source(entry["source"], base),
            pin=Pin(entry["sha256"], entry["bytes"]),
            quantization=convert.get("quantization", QUANTIZATIONS[0]),
            inputs={name: Pin(**pin) for name, pin in convert.get("inputs", {}).items()},
        )
