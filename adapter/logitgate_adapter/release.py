"""A release folder: `model.gguf`, and `release.json`, which says what the model must be."""

import hashlib
import json
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from logitgate_adapter.decisions import NamedDecision, short_hash
from logitgate_adapter.errors import StartupError
from logitgate_adapter.prompts import PROMPT_VERSIONS
from logitgate_adapter.stored import stored_form

MODEL_FILE = "model.gguf"
RELEASE_FILE = "release.json"
FORMAT_VERSION = 1
DECISIONS_FORMAT_VERSION = 2
"""Adds `decisions`. A release without any is still written in format 1, and so keeps its id."""
NUMERICS_VERSION = 1
"""Raised by any change that moves logits: tokens, cuts between batches, or context settings."""


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"
    """Fails to start without a CUDA device."""
    AUTO = "auto"
    """A GPU if there is one. For laptops."""


@dataclass(frozen=True, kw_only=True)
class Release:
    ALWAYS_STORED = ("revision", "device", "runtime", "image_tag")

    model: str
    source: str
    revision: str | None = None
    sha256: str
    bytes: int
    prompt: str
    device: Device = Device.AUTO
    runtime: str | None = None
    """The base image's digest. A laptop has none."""
    image_tag: str | None = None
    decisions: tuple[NamedDecision, ...] = ()

    @property
    def id(self) -> str:
        """Changes with anything in the folder or the image."""
        return short_hash(self.to_json())

    def fingerprint(self, llama_cpp_build: str) -> str:
        """Changes only with what moves logits on given hardware."""
        runtime = self.runtime or llama_cpp_build
        return short_hash(json.dumps([self.sha256, runtime, self.prompt, NUMERICS_VERSION]))

    def to_json(self) -> str:
        version = DECISIONS_FORMAT_VERSION if self.decisions else FORMAT_VERSION
        return json.dumps({"version": version, **stored_form(self)}, sort_keys=True)

    @classmethod
    def read(cls, path: Path) -> "Release":
        try:
            fields = json.loads(path.read_bytes())
            version = fields.pop("version")
            if version not in (FORMAT_VERSION, DECISIONS_FORMAT_VERSION):
                raise StartupError(f"{path} has format {version}", "this needs a newer logitgate")
            decisions = tuple(map(NamedDecision.from_json, fields.get("decisions", ())))
            release = cls(**{**fields, "device": Device(fields["device"]), "decisions": decisions})
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise StartupError(
                f"{path} is not a readable release ({error!r})", "redeploy"
            ) from None
        if release.prompt not in PROMPT_VERSIONS:
            raise StartupError(f"prompt {release.prompt!r} needs a newer logitgate")
        return release

    def verify(self, gguf: Path) -> None:
        """Raises unless the file is the pinned model."""
        fix = "remove the file and fetch or stage the model again"
        try:
            with gguf.open("rb") as file:
                if (size := gguf.stat().st_size) != self.bytes:
                    raise StartupError(f"{gguf} has {size:,} bytes, not {self.bytes:,}", fix)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise StartupError(f"cannot read {gguf}: {error.strerror}") from None
        if digest != self.sha256:
            raise StartupError(f"{gguf} has sha256 {digest}, not {self.sha256}", fix)
