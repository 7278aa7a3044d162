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
    """The checksum and size that identify a file."""

    sha256: str
    bytes: int

    @classmethod
    def of(cls, path: Path) -> "Pin":
        with path.open("rb") as file:
            return cls(hashlib.file_digest(file, "sha256").hexdigest(), path.stat().st_size)


@dataclass(frozen=True, kw_only=True)
class Artifact:
    """A model's source and pin, and the settings of its conversion if it needs one."""

    source: Source
    pin: Pin
    """The pin of the final GGUF, even if that is unpacked or converted from the source."""
    quantization: str = QUANTIZATIONS[0]
    inputs: Mapping[str, Pin] = field(default_factory=dict)
    """The pins of the files that a conversion reads, by file name."""

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any], base: Path = Path()) -> "Artifact":
        """Builds an artifact from a validated entry of models.yaml."""
        convert = entry.get("convert") or {}
        return cls(
            source=parse_source(entry["source"], base),
            pin=Pin(entry["sha256"], entry["bytes"]),
            quantization=convert.get("quantization", QUANTIZATIONS[0]),
            inputs={name: Pin(**pin) for name, pin in convert.get("inputs", {}).items()},
        )
