"""Loads a verified release: the model, its heads, its prompt builder, engine and identity."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from logitgate_adapter.contract.errors import StartupError
from logitgate_adapter.contract.prompts import (
    DEFAULT_PROMPT,
    EMBEDDING_PROMPT,
    EMBEDDING_PROMPTS,
    MEAN_POOLING,
    NATIVE_PROMPT,
    OPENING_TOKENS,
    PROMPT_VERSIONS,
    pooling_of,
)
from logitgate_adapter.contract.release import MODEL_FILE, Release
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.engine.embedder import MAX_WORKERS, Embedder
from logitgate_adapter.engine.engine import Engine
from logitgate_adapter.engine.head import load_heads
from logitgate_adapter.llama.binding import Binding
from logitgate_adapter.llama.cpu import default_threads, name_for
from logitgate_adapter.llama.devices import pick_devices
from logitgate_adapter.llama.model import Context, LoadedModel, read_keys, should_repack
from logitgate_adapter.prompts.decision_models import DecisionCard, other_prompt_warning, read_card
from logitgate_adapter.prompts.native_tokens import NativeBuilder
from logitgate_adapter.prompts.tokens import FramedBuilder, PromptBuilder
from logitgate_adapter.prompts.windows import MAX_WINDOW_TOKENS, OpeningBuilder, WindowBuilder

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
        heads: Mapping[str, Path] | None = None,
    ) -> None:
        """Loads the release. `heads` has the files of its heads, by checksum."""
        devices = pick_devices(binding, release.device)
        release.verify(gguf)
        card = _card(binding, gguf, release) if release.prompt == NATIVE_PROMPT else None
        threads = settings.threads or default_threads()
        hardware = name_for(release.decisions, devices.hardware)
        repack = should_repack(binding, gguf, hardware)
        with ExitStack() as resources:
            model = LoadedModel(binding, gguf, devices, repack=repack)
            resources.callback(model.close)
            self.heads = load_heads(release, heads or {}, model.width)
            embeds = release.prompt in EMBEDDING_PROMPTS
            load = _load_embedder if embeds else partial(_load_prompted, card=card)
            loaded = load(model, release, settings, threads, bool(devices.gpus), resources)
            self.prompts, self.engine, context, max_tokens, batch_tokens = loaded
            self._resources = resources.pop_all()
        self.release = release
        self.warning = (
            self.prompts.frame.warning if isinstance(self.prompts, FramedBuilder) else None
        )
        """A reason to doubt the scores, and then the fix."""
        if model.decision_type and not card:
            self.warning = other_prompt_warning(model.decision_type)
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
            "hardware": hardware,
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


class _Loaded(NamedTuple):
    prompts: FramedBuilder | WindowBuilder
    engine: Engine
    context: Context
    max_tokens: int
    batch_tokens: int


def _card(binding: Binding, gguf: Path, release: Release) -> DecisionCard:
    if not (card := read_card(read_keys(binding, gguf))):
        raise StartupError(
            f"{NATIVE_PROMPT} needs a decision model, and {release.model} is not marked as one",
            f"use the prompt {DEFAULT_PROMPT}, or pin the model again",
        )
    return card


def _load_prompted(
    model: LoadedModel,
    release: Release,
    settings: Settings,
    threads: int,
    on_gpu: bool,
    resources: ExitStack,
    card: DecisionCard | None,
) -> _Loaded:
    max_tokens = min(settings.max_tokens, model.trained_tokens or settings.max_tokens)
    batch_tokens = GPU_BATCH_TOKENS if on_gpu else CPU_BATCH_TOKENS
    if model.has_encoder:  # An encoder takes its whole input in one batch.
        batch_tokens = max_tokens
    if not model.has_decoder:
        raise StartupError(
            f"{release.model} is an encoder-only model and has no logits",
            f"use a language model, or the prompt {EMBEDDING_PROMPT}",
        )
    limits = {"max_tokens": max_tokens, "batch_tokens": batch_tokens}
    prompts = (
        NativeBuilder(model, card, **limits)
        if card
        else PromptBuilder(model, PROMPT_VERSIONS[release.prompt], **limits)
    )
    context = Context(model, max_tokens=max_tokens, batch_tokens=batch_tokens, threads=threads)
    resources.callback(context.close)
    engine = Engine(context, has_encoder=model.has_encoder, cache_bytes=settings.cache_mb << 20)
    return _Loaded(prompts, engine, context, max_tokens, batch_tokens)


def _load_embedder(
    model: LoadedModel,
    release: Release,
    settings: Settings,
    threads: int,
    on_gpu: bool,
    resources: ExitStack,
) -> _Loaded:
    if model.has_decoder:
        raise StartupError(
            f"{release.prompt} needs an encoder such as BERT, and {release.model} writes text",
            f"use the prompt {DEFAULT_PROMPT} or plain-v1",
        )
    window = min(model.trained_tokens or MAX_WINDOW_TOKENS, MAX_WINDOW_TOKENS)
    max_tokens, pooling, builder = settings.max_tokens, MEAN_POOLING, WindowBuilder
    if release.prompt == EMBEDDING_PROMPT:  # No setting may cut a state, as that would move scores.
        max_tokens = window = min(window, OPENING_TOKENS)
        pooling, builder = pooling_of(model.pooling), OpeningBuilder
    contexts = []
    for _ in range(1 if on_gpu else min(threads, MAX_WORKERS)):
        context = Context(model, max_tokens=window, batch_tokens=window, threads=1, pooling=pooling)
        contexts.append(resources.enter_context(closing(context)))
    prompts = builder(model, max_tokens=max_tokens, window_tokens=window)
    embedder = Embedder(contexts, threads=1 if on_gpu else len(contexts))
    return _Loaded(prompts, embedder, context, max_tokens, window)
