"""Chooses between llama.cpp's two CPU kernels for K-quantized weights.

By default llama.cpp repacks weights at load, and a repacked tensor cannot use the tiled kernel of
newer builds, which is the faster one with AVX-512 VNNI. The choice changes logits, so it depends
only on what every answer reports: the model, the llama.cpp build and the hardware.
"""

import os
from pathlib import Path

from logitgate_adapter.binding import Binding

_TILED_KERNEL = b"ggml_compute_forward_mul_mat_tiled"
_K_QUANTIZED = range(10, 19)  # These are the llama_ftype values from Q2_K to Q6_K.


def should_repack(binding: Binding, gguf: Path, hardware: str) -> bool:
    """Returns True unless the faster tiled kernel can run this model on this hardware."""
    features = hardware.split()
    if "AVX512_VNNI" not in features or "AMX_INT8" in features:  # AMX needs the repacking.
        return True
    backend = min(binding.libraries.glob("libggml-cpu*"), default=None)
    has_tiled = backend is not None and _TILED_KERNEL in backend.read_bytes()
    return not (has_tiled and _file_type(binding, gguf) in _K_QUANTIZED)


def _file_type(binding: Binding, gguf: Path) -> int | None:
    lib = binding.lib
    header_only = binding.ffi.new("struct gguf_init_params *", {"no_alloc": True})
    if not (header := lib.gguf_init_from_file(os.fsencode(gguf), header_only[0])):
        return None
    try:
        key = lib.gguf_find_key(header, b"general.file_type")
        found = key >= 0 and lib.gguf_get_kv_type(header, key) == lib.GGUF_TYPE_UINT32
        return lib.gguf_get_val_u32(header, key) if found else None
    finally:
        lib.gguf_free(header)
