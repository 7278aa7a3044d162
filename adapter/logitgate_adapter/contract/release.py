"""A release's folder, which holds `model.gguf`, any heads, and the `release.json` about them."""

import hashlib
import json
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from logitgate_adapter.contract.decisions import NamedDecision, short_hash, stored_form
from logitgate_adapter.contract.errors import StartupError
from logitgate_adapter.contract.head_file import SUFFIX
from logitgate_adapter.contract.prompts import PROMPT_NAMES

MODEL_FILE = "model.gguf"
RELEASE_FILE = "release.json"
FORMAT_VERSION = 1
DECISIONS_FORMAT_VERSION = 2
"""The format that adds `decisions`. A release with none is written in format 1, to keep its id."""
HEADS_FORMAT_VERSION = 3
"""The format of a release in which some decision has a head or is advisory."""
PROFILES_FORMAT_VERSION = 4
"""The format of a release in which a decision has fields or guards, or a policy has a profile."""
NUMERICS_VERSION = 1
"""Raise this with any change that moves logits: to tokens, batch cuts or context settings."""


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"
    """The server fails to start without a CUDA device."""
    AUTO = "auto"
    """The server uses a GPU if there is one. This is meant for laptops."""


@dataclass(frozen=True, kw_only=True)
class Release:
    """The contents of `release.json`: the pinned model, the prompt, the image and the decisions."""

    ALWAYS_STORED = ("revision", "device", "runtime", "image_tag")

    model: str
    source: str
    revision: str | None = None
    sha256: str
    bytes: int
    prompt: str
    device: Device = Device.AUTO
    runtime: str | None = None
    """The digest of the runtime's image, or None on a laptop."""
    image_tag: str | None = None
    decisions: tuple[NamedDecision, ...] = ()

    @property
    def id(self) -> str:
        """A hash that changes whenever anything in the release's folder or image does."""
        return short_hash(self.to_json())

    @property
    def heads(self) -> dict[str, str]:
        """The path of each head within the release's folder, by the head's checksum."""
        return {it.head: f"heads/{it.head}{SUFFIX}" for it in self.decisions if it.head}

    def fingerprint(self, llama_cpp_build: str) -> str:
        """Returns a hash of only those things that determine the logits on given hardware."""
        runtime = self.runtime or llama_cpp_build
        return short_hash(json.dumps([self.sha256, runtime, self.prompt, NUMERICS_VERSION]))

    def to_json(self) -> str:
        version = DECISIONS_FORMAT_VERSION if self.decisions else FORMAT_VERSION
        if self.heads or any(decision.advisory for decision in self.decisions):
            version = HEADS_FORMAT_VERSION
        profiles = (policy.profile for it in self.decisions for policy in it.policies)
        if any(profiles) or any(it.fields or it.guards for it in self.decisions):
            version = PROFILES_FORMAT_VERSION
        return json.dumps({"version": version, **stored_form(self)}, sort_keys=True)

    @classmethod
    def read(cls, path: Path) -> "Release":
        try:
            fields = json.loads(path.read_bytes())
            version = fields.pop("version")
            if version not in range(FORMAT_VERSION, PROFILES_FORMAT_VERSION + 1):
                raise StartupError(f"{path} has format {version}", "use a newer logitgate")
            decisions = tuple(map(NamedDecision.from_json, fields.get("decisions", ())))
            release = cls(**{**fields, "device": Device(fields["device"]), "decisions": decisions})
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise StartupError(
                f"{path} is not a readable release ({error!r})", "redeploy"
            ) from None
        if release.prompt not in PROMPT_NAMES:
            raise StartupError(f"prompt {release.prompt!r} is unknown", "use a newer logitgate")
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
            raise StartupError(
                f"cannot read {gguf}: {error.strerror}",
                "check that the file exists and is readable",
            ) from None
        if digest != self.sha256:
            raise StartupError(f"{gguf} has sha256 {digest}, not {self.sha256}", fix)
