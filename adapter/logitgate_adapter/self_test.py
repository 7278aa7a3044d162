"""The test that a new image runs before it is pushed: it scores a row and lists its packages."""

import asyncio
import hashlib
import json
import platform
from contextlib import closing
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from logitgate_adapter.contract.prompts import EMBEDDING_PROMPT
from logitgate_adapter.contract.release import Device, Release
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.engine.scorer import Scorer
from logitgate_adapter.llama.binding import Binding
from logitgate_adapter.prompts.readout import UNIT, from_base64
from logitgate_adapter.service import Service

_OPTIONS = [{"id": "yes", "description": "Yes"}, {"id": "no", "description": "No"}]
_ROW = {"id": "self-test", "state": "It runs.", "question": "Does it run?", "options": _OPTIONS}


def self_test(binding: Binding, gguf: Path) -> dict[str, object]:
    """Scores a row, and reports its first two features if an embedding model lies beside `gguf`."""
    result = _ask(binding, gguf, "plain-v1", {"decision": _ROW})["result"]
    report = {
        "logits": result["option_logits"],
        "llama_cpp_build": result["model"]["llama_cpp_build"],
        "python": platform.python_version(),
        "packages": dict(sorted((found.name, found.version) for found in distributions())),
    }
    if (embedding := gguf.with_name("embedding.gguf")).exists():
        [row] = _ask(binding, embedding, EMBEDDING_PROMPT, {"features": [_ROW]})["features"]
        report["features"] = (from_base64(row["features"])[:2] / UNIT).tolist()
    return report


def _ask(binding: Binding, gguf: Path, prompt: str, body: object) -> dict[str, Any]:
    weights = gguf.read_bytes()
    release = Release(
        model="self-test",
        source=gguf.name,
        sha256=hashlib.sha256(weights).hexdigest(),
        bytes=len(weights),
        prompt=prompt,
        device=Device.CPU,
    )
    settings = Settings(threads=1)
    scorer = Scorer(binding, gguf, release, settings)
    with closing(Service(scorer, settings, Telemetry(None))) as service:
        return asyncio.run(service.answer(json.dumps(body).encode()))
