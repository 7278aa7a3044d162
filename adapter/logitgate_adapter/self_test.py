"""The test that a new image runs before it is pushed: it scores a row and lists its packages."""

import asyncio
import hashlib
import json
import platform
from contextlib import closing
from importlib.metadata import distributions
from pathlib import Path

from logitgate_adapter.binding import Binding
from logitgate_adapter.release import Device, Release
from logitgate_adapter.scorer import Scorer
from logitgate_adapter.service import Service
from logitgate_adapter.settings import Settings
from logitgate_adapter.telemetry import Telemetry

_OPTIONS = [{"id": "yes", "description": "Yes"}, {"id": "no", "description": "No"}]
_ROW = {"id": "self-test", "state": "It runs.", "question": "Does it run?", "options": _OPTIONS}


def self_test(binding: Binding, gguf: Path) -> dict[str, object]:
    weights = gguf.read_bytes()
    release = Release(
        model="self-test",
        source=gguf.name,
        sha256=hashlib.sha256(weights).hexdigest(),
        bytes=len(weights),
        prompt="plain-v1",
        device=Device.CPU,
    )
    settings = Settings(threads=1)
    scorer = Scorer(binding, gguf, release, settings)
    with closing(Service(scorer, settings, Telemetry(None))) as service:
        reply = asyncio.run(service.answer(json.dumps({"decision": _ROW}).encode()))
    return {
        "logits": reply["result"]["option_logits"],
        "llama_cpp_build": scorer.identity["llama_cpp_build"],
        "python": platform.python_version(),
        "packages": dict(sorted((found.name, found.version) for found in distributions())),
    }
