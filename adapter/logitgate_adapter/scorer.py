"""Loads a verified release: the model, its prompt builder, its engine and its identity."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from logitgate_adapter.binding import Binding
from logitgate_adapter.devices import pick_devices
from logitgate_adapter.engine import Engine
from logitgate_adapter.kernels import should_repack
from logitgate_adapter.native import Context, LoadedModel
from logitgate_adapter.native import Model as Model  # It was released here too.
from logitgate_adapter.prompts import PROMPT_VERSIONS
from logitgate_adapter.release import MODEL_FILE, Release
from logitgate_adapter.settings import Settings
from logitgate_adapter.threads import default_threads
from logitgate_adapter.tokens import PromptBuilder

# A batch cannot be interrupted, so its size is how long a short request may wait behind a long one.
CPU_BATCH_TOKENS = 256
GPU_BATCH_TOKENS = 512
MAX_REQUEST_TOKENS = 65_536


class Scorer:
    """A release that is loaded and ready to score. Every answer reports its `identity`."""

    def __init__(
        self,
        binding: Binding,
        gguf: Path,
        release: Release,
        settings: Settings,
        *,
        image: str | None = None,
    ) -> None:
        devices = pick_devices(binding, release.device)
        release.verify(gguf)
        threads = settings.threads or default_threads()
        repack = should_repack(binding, gguf, devices.hardware)
        with ExitStack() as resources:
            model = LoadedModel(binding, gguf, devices, repack=repack)
            resources.callback(model.close)
            max_tokens = min(settings.max_tokens, model.trained_tokens or settings.max_tokens)
            batch_tokens = GPU_BATCH_TOKENS if devices.gpus else CPU_BATCH_TOKENS
            if model.has_encoder:  # An encoder takes its whole input in one batch.
                batch_tokens = max_tokens
            version = PROMPT_VERSIONS[release.prompt]
            self.prompts = PromptBuilder(
                model, version, max_tokens=max_tokens, batch_tokens=batch_tokens
            )
            context = Context(
                model, max_tokens=max_tokens, batch_tokens=batch_tokens, threads=threads
            )
            resources.callback(context.close)
            self._resources = resources.pop_all()
        self.engine = Engine(
            context, has_encoder=model.has_encoder, cache_bytes=settings.cache_mb << 20
        )
        self.release = release
        build = binding.text(binding.lib.ggml_commit())
        self.identity: dict[str, Any] = {
            "name": release.model,
            "source": release.source,
            "revision": release.revision,
            "gguf": {"file": MODEL_FILE, "bytes": release.bytes, "sha256": release.sha256},
            "release": release.id,
            "fingerprint": release.fingerprint(build),
            "llama_cpp_build": build,
            "image": image,
            "hardware": devices.hardware,
            "backend": "llamacpp",
            "dtype": "gguf-quantized",
            "registered_backends": list(devices.backends),
            "gpu_offload_requested": bool(devices.gpus),
            "n_gpu_layers": model.gpu_layers,
            "threads": threads,
            "weights_repacked": repack,
            "vocab_size": model.vocabulary.size,
            "reserved_prompt_token_count": len(model.vocabulary.reserved),
            "max_prompt_tokens": max_tokens,
            "max_request_tokens": MAX_REQUEST_TOKENS,
            "context_tokens": context.tokens,
            "decode_chunk": batch_tokens,
            # The AWS sample reports these two packages. The adapter uses neither.
            "llama_cpp_python_version": None,
            "transformers_version": None,
        }

    def close(self) -> None:
        self._resources.close()
