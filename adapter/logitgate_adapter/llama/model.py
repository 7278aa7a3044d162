"""Wrappers for a llama.cpp model, vocabulary and context, which own and free its pointers."""

import mmap
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from logitgate_adapter.contract.errors import Code, RequestError, StartupError
from logitgate_adapter.contract.prompts import UNMARKED_ENCODERS
from logitgate_adapter.llama.binding import Binding
from logitgate_adapter.llama.devices import Devices

FEATURE_BATCH_TOKENS = 2
"""The length of a prompt's last batch if its features are wanted.

llama.cpp then makes every token of that batch an output. A batch of one token would be cheaper, but
its results can depend on the number of threads.
"""

Logits = NDArray[np.float32]
SavedState = mmap.mmap
"""A saved sequence state. It is an mmap, so that dropping it frees its memory at once."""

_FORMATS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
"""The format in `struct` of each of GGUF's types of number."""

_TILED_KERNEL = b"ggml_compute_forward_mul_mat_tiled"
_K_QUANTIZED = range(10, 19)  # These are the llama_ftype values from Q2_K to Q6_K.


class Vocabulary:
    """A model's vocabulary and tokenizer. It is safe to use from any thread."""

    def __init__(self, binding: Binding, pointer: Any) -> None:
        self._binding, self._pointer = binding, pointer
        lib = binding.lib
        self.size: int = lib.llama_vocab_n_tokens(pointer)
        self.bos: int = lib.llama_vocab_bos(pointer)
        self.eos: int = lib.llama_vocab_eos(pointer)
        self.adds_bos: bool = lib.llama_vocab_get_add_bos(pointer)
        self.adds_eos: bool = lib.llama_vocab_get_add_eos(pointer)
        self.unknown: set[int] = set()
        self.reserved: dict[int, str] = {}
        """The tokens that llama.cpp matches by their text before it tokenizes anything else."""
        reserved = lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_USER_DEFINED
        unknown = lib.LLAMA_TOKEN_ATTR_UNKNOWN
        for token in range(self.size):
            attributes = lib.llama_vocab_get_attr(pointer, token)
            if attributes & unknown:
                self.unknown.add(token)
            # Some vocabularies mark runs of white space as reserved. Treat those as ordinary text.
            if attributes & (reserved | unknown) and self.text(token).strip(" \t\r\n▁"):
                self.reserved[token] = self.text(token)

    def text(self, token: int) -> str:
        if token < 0:
            return ""
        return self._binding.text(self._binding.lib.llama_vocab_get_text(self._pointer, token))

    def tokenize(self, text: str, *, reserved: bool = True, marked: bool = False) -> list[int]:
        """Tokenizes text.

        With `reserved`, a reserved token is matched by its spelling. With `marked`, the model's own
        marks for the start and the end of a text are added.
        """
        ffi, lib = self._binding.ffi, self._binding.lib
        data = text.encode()
        capacity = len(data) + 8
        while True:
            tokens = ffi.new("llama_token[]", capacity)
            count = lib.llama_tokenize(
                self._pointer, data, len(data), tokens, capacity, marked, reserved
            )
            if count >= 0:
                return list(ffi.unpack(tokens, count))
            capacity = -count  # Unicode normalization can make more tokens than there were bytes.


class LoadedModel:
    def __init__(self, binding: Binding, gguf: Path, devices: Devices, *, repack: bool) -> None:
        self.binding = binding
        ffi, lib = binding.ffi, binding.lib
        self._devices = ffi.new("ggml_backend_dev_t[]", [*devices.gpus, ffi.NULL])
        params = lib.llama_model_default_params()
        params.devices = self._devices
        params.n_gpu_layers = self.gpu_layers = -1 if devices.gpus else 0
        params.use_extra_bufts = repack
        binding.take_errors()
        self.pointer = lib.llama_model_load_from_file(os.fsencode(gguf), params)
        if not self.pointer:
            raise StartupError(
                f"llama.cpp cannot load {gguf}: {binding.take_errors()}",
                "check that this llama.cpp supports the model, and that the model fits in memory",
            )
        # llama.cpp says that BERT has a decoder too, so look at its attention as well.
        architecture = self.setting("general.architecture")
        self.has_decoder: bool = (
            lib.llama_model_has_decoder(self.pointer)
            and self.setting(f"{architecture}.attention.causal") != "false"
            and architecture not in UNMARKED_ENCODERS
        )
        self.decision_type = self.setting(f"{architecture}.decision.type")
        self.pooling = self.setting(f"{architecture}.pooling_type")
        self.width: int = lib.llama_model_n_embd_out(self.pointer)
        """The number of features."""
        self.vocabulary = Vocabulary(binding, lib.llama_model_get_vocab(self.pointer))
        self.chat_template = binding.text(lib.llama_model_chat_template(self.pointer, ffi.NULL))
        self.has_encoder: bool = lib.llama_model_has_encoder(self.pointer)
        self.trained_tokens: int = lib.llama_model_n_ctx_train(self.pointer)

    def close(self) -> None:
        if self.pointer:
            self.binding.lib.llama_model_free(self.pointer)
            self.pointer = None

    def setting(self, key: str) -> str:
        """Returns a value in the GGUF's header as text, or nothing if it has no such key."""
        ffi, read = self.binding.ffi, self.binding.lib.llama_model_meta_val_str
        value = ffi.new("char[]", max(read(self.pointer, key.encode(), ffi.NULL, 0), 0) + 1)
        read(self.pointer, key.encode(), value, len(value))
        return self.binding.text(value)


class Context:
    """A llama.cpp context, which holds the memory of one sequence. Only one thread may use it."""

    def __init__(
        self,
        model: LoadedModel,
        *,
        max_tokens: int,
        batch_tokens: int,
        threads: int,
        pooling: int | None = None,
    ) -> None:
        """A context with a `pooling` is for `embed`, and any other for the remaining methods."""
        self._model = model
        self._ffi, self._lib = model.binding.ffi, model.binding.lib
        lib = self._lib
        params = lib.llama_context_default_params()
        params.n_ctx = max(max_tokens, batch_tokens)
        params.n_batch = params.n_ubatch = batch_tokens
        params.n_seq_max = 1
        params.n_threads = params.n_threads_batch = threads
        if pooling:
            params.embeddings, params.pooling_type = True, pooling
        elif not model.has_encoder:
            # Room for a vocabulary of logits per token would go unused.
            params.n_outputs_max = FEATURE_BATCH_TOKENS
        self._pointer = lib.llama_init_from_model(model.pointer, params)
        if not self._pointer:
            raise StartupError(
                f"llama.cpp cannot make a context of {max_tokens} tokens "
                f"({model.binding.take_errors()})",
                "lower max_tokens or use more memory",
            )
        self.tokens: int = lib.llama_n_ctx_seq(self._pointer)
        self._wants_features = bool(pooling)
        granted = (lib.llama_n_ubatch(self._pointer), lib.llama_n_threads_batch(self._pointer))
        if self.tokens < max_tokens or granted != (batch_tokens, threads):
            self.close()
            raise StartupError(
                "llama.cpp granted a context, batch and thread count of "
                f"{(self.tokens, *granted)}, not {(max_tokens, batch_tokens, threads)}",
                "rebuild the binding",
            )

    def clear(self, *, wipe: bool = False) -> None:
        """Forgets the sequence. `wipe` also zeroes the buffers, where a NaN would linger."""
        self._lib.llama_memory_clear(self._lib.llama_get_memory(self._pointer), wipe)

    def want_features(self, wanted: bool) -> None:
        """Says whether the batches from now on are to keep their hidden states, for `features`."""
        if wanted != self._wants_features:  # Newer builds plan their memory again at each change.
            self._lib.llama_set_embeddings(self._pointer, wanted)
            self._wants_features = wanted

    def decode(self, tokens: Sequence[int], *, want_logits: bool) -> None:
        """Appends one batch to the sequence."""
        ids = self._ffi.new("llama_token[]", tokens)
        outputs = self._ffi.new("int8_t[]", [self._wants_features] * len(tokens))
        outputs[len(tokens) - 1] = want_logits
        batch = self._lib.llama_batch_get_one(ids, len(tokens))
        batch.logits = outputs
        self._check("decode", self._lib.llama_decode(self._pointer, batch) == 0)
        self._lib.llama_synchronize(self._pointer)  # A GPU returns early, which would skew timing.

    def encode_and_start(self, tokens: Sequence[int]) -> None:
        """Encodes the whole prompt and takes the decoder's first step, in an encoder-decoder."""
        ids = self._ffi.new("llama_token[]", tokens)
        batch = self._lib.llama_batch_get_one(ids, len(tokens))
        self._check("encode", self._lib.llama_encode(self._pointer, batch) == 0)
        start = self._lib.llama_model_decoder_start_token(self._model.pointer)
        self.decode([start if start >= 0 else self._model.vocabulary.bos], want_logits=True)

    def logits(self) -> Logits:
        """Returns the last position's logits, which are valid until this context's next call."""
        pointer = self._lib.llama_get_logits_ith(self._pointer, -1)
        return self._floats("logits", pointer, self._model.vocabulary.size)

    def features(self) -> NDArray[np.float32]:
        """Returns the last position's hidden state, which is valid until the next call."""
        pointer = self._lib.llama_get_embeddings_ith(self._pointer, -1)
        return self._floats("features", pointer, self._model.width)

    def embed(self, tokens: Sequence[int], *, threads: int) -> NDArray[np.float32]:
        """Returns the tokens' pooled hidden states, which are valid until the next call."""
        ids = self._ffi.new("llama_token[]", tokens)
        pointer = self._lib.logitgate_embed(self._pointer, ids, len(tokens), threads)
        self._check("encode", bool(pointer))
        return self._floats("features", pointer, self._model.width)

    def state_bytes(self) -> int:
        return int(self._lib.llama_state_seq_get_size(self._pointer, 0))

    def save(self) -> SavedState:
        state = mmap.mmap(-1, self.state_bytes(), flags=mmap.MAP_PRIVATE)
        with self._ffi.from_buffer("uint8_t[]", state) as buffer:
            written = self._lib.llama_state_seq_get_data(self._pointer, buffer, len(state), 0)
        self._check("save a state", written == len(state))
        return state

    def restore(self, state: SavedState) -> None:
        self.clear()
        with self._ffi.from_buffer("uint8_t[]", state) as buffer:
            read = self._lib.llama_state_seq_set_data(self._pointer, buffer, len(state), 0)
        self._check("restore a state", read == len(state))

    def close(self) -> None:
        if self._pointer:
            self._lib.llama_free(self._pointer)
            self._pointer = None

    def _floats(self, what: str, pointer: Any, count: int) -> NDArray[np.float32]:
        self._check(f"read {what}", bool(pointer))
        return np.frombuffer(self._ffi.buffer(pointer, 4 * count), np.float32)

    def _check(self, action: str, succeeded: bool) -> None:
        if not succeeded:
            reason = self._model.binding.take_errors()
            raise RequestError(Code.ENGINE_FAILED, f"llama.cpp failed to {action}: {reason}")


def read_keys(binding: Binding, gguf: Path) -> dict[str, Any]:
    """Returns the numbers, the texts, and the lists of texts other than the vocabulary's.

    A file that llama.cpp cannot read has no keys. Loading it will say why.
    """
    lib = binding.lib
    header_only = binding.ffi.new("struct gguf_init_params *", {"no_alloc": True})
    if not (header := lib.gguf_init_from_file(os.fsencode(gguf), header_only[0])):
        return {}
    keys: dict[str, Any] = {}
    try:
        for index in range(lib.gguf_get_n_kv(header)):
            key = binding.text(lib.gguf_get_key(header, index))
            kind = lib.gguf_get_kv_type(header, index)
            if code := _FORMATS.get(kind):
                data = lib.gguf_get_val_data(header, index)
                [keys[key]] = struct.unpack(code, binding.ffi.buffer(data, struct.calcsize(code)))
            elif kind == lib.GGUF_TYPE_STRING:
                keys[key] = binding.text(lib.gguf_get_val_str(header, index))
            elif lib.gguf_get_arr_type(header, index) == lib.GGUF_TYPE_STRING:
                count = 0 if key.startswith("tokenizer.") else lib.gguf_get_arr_n(header, index)
                texts = (lib.gguf_get_arr_str(header, index, item) for item in range(count))
                keys[key] = list(map(binding.text, texts))
        return keys
    finally:
        lib.gguf_free(header)


def should_repack(binding: Binding, gguf: Path, hardware: str) -> bool:
    """Returns True unless the faster tiled kernel can run this model on this hardware.

    By default llama.cpp repacks weights at load, and a repacked tensor cannot use the tiled kernel
    of newer builds, which is the faster one with AVX-512 VNNI. The choice changes logits, so it
    depends only on what every answer reports: the model, the llama.cpp build and the hardware.
    """
    features = hardware.split()
    if "AVX512_VNNI" not in features or "AMX_INT8" in features:  # AMX needs the repacking.
        return True
    backend = min(binding.libraries.glob("libggml-cpu*"), default=None)
    has_tiled = backend is not None and _TILED_KERNEL in backend.read_bytes()
    return not (has_tiled and read_keys(binding, gguf).get("general.file_type") in _K_QUANTIZED)
