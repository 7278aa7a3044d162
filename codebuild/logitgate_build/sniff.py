"""Says what a file is when it is not the model that it should be."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from logitgate_build.errors import BuildError
from logitgate_build.gguf_header import MAGIC, Header, parse_header

PIECE = re.compile(
    r"(\.gguf[._-]((part|split)[\w.-]*|\d+(of\d+)?|[a-z]{1,2})|[._-]part-?\d+(of\d+)?\.gguf)($|\?)",
    re.IGNORECASE,
)
"""The names of a file's pieces, as in m.gguf.part1of2, m.gguf-split-a, m.gguf.001 and m.gguf.aa."""

_USE_THE_MODEL = "use the GGUF of the language model that it belongs to"
_USE_A_MODEL = "use a chat, decision or embedding model"
_PROJECTOR = "a projector (mmproj) for images or sound", _USE_THE_MODEL
_BY_TYPE = {
    "adapter": ("a LoRA adapter", "merge it into its base model with llama-export-lora"),
    "imatrix": ("an importance matrix (imatrix) for quantizing", _USE_THE_MODEL),
    "mmproj": _PROJECTOR,
}
_BY_ARCHITECTURE = {
    "clip": _PROJECTOR,
    "controlvector": ("a control vector", _USE_THE_MODEL),
    **dict.fromkeys(
        ("dflash", "eagle3", "gemma4-assistant"),
        ("a draft model for speculative decoding", _USE_THE_MODEL),
    ),
    **dict.fromkeys(
        ("dream", "llada", "llada-moe", "rnd1"),
        ("a diffusion model, which predicts no next token", _USE_A_MODEL),
    ),
}


class WrongContent(NamedTuple):
    """Something that a server or git has handed out in place of a file."""

    kind: str
    fix: str


def wrong_content(head: bytes) -> WrongContent | None:
    """Recognizes a web page or a Git LFS pointer by its first bytes."""
    head = head[:512].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if head.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<error")):
        return WrongContent(
            "a web page (an error or a sign-in?)", "use the address of the raw file"
        )
    if head.startswith(b"version https://git-lfs"):
        return WrongContent(
            "a Git LFS pointer", "run git lfs pull, or use the address of the raw file"
        )
    return None


def check_gguf(path: Path, name: object) -> None:
    """Raises unless the file is a language model's whole GGUF, in one piece."""
    with path.open("rb") as file:
        checked_header(file.read, path.stat().st_size, name)


def checked_header(read: Callable[[int], bytes], size: int, name: object) -> Header | None:
    """Does the same for a file that `read` gives from its start, and reads only the header.

    It returns None for a GGUF with an unknown version or type of value.
    """
    if (head := read(len(MAGIC))) != MAGIC:
        raise _not_a_gguf(head + read(508), name)
    if not (header := parse_header(read, size)):
        return None
    if header.damaged:
        raise BuildError(f"{name} is a GGUF with a damaged header", "copy it again")
    if header.shards > 1:
        fix = "join them with llama-gguf-split --merge"
        raise BuildError(f"{name} is one of {header.shards} shards", fix)
    if header.bytes > size:
        cause = f"{name} is a GGUF that is cut short at {size:,} bytes"
        raise _piece(name) or BuildError(cause, "copy it again")
    if kind := other_kind(header):
        raise BuildError(f"{name} is {kind[0]}", kind[1])
    return header


def _not_a_gguf(head: bytes, name: object) -> BuildError:
    if found := wrong_content(head):
        return BuildError(f"{name} is {found.kind}", found.fix)
    if head.startswith(b"\x1f\x8b"):
        return BuildError(f"{name} is an archive", "give it a name ending in .tar.gz")
    if head[8:10] == b'{"':
        fix = "name its folder or repository to convert it, or use a GGUF"
        return BuildError(f"{name} is a safetensors file", fix)
    return _piece(name) or BuildError(f"{name} is not a GGUF file", "use a model in GGUF format")


def _piece(name: object) -> BuildError | None:
    """Nothing in the bytes marks a piece, so the name has to say why the file is not whole."""
    if not PIECE.search(str(name)):
        return None
    fix = "join the pieces in order with cat, or use a smaller quantization that is one file"
    return BuildError(f"{name} is one piece of a GGUF that was cut into several", fix)


def other_kind(header: Header) -> tuple[str, str] | None:
    """Returns what the file is and the fix, unless it is a language model that can run alone."""
    keys = header.metadata
    architecture = keys.get("general.architecture")
    if kind := _BY_TYPE.get(str(keys.get("general.type"))) or _BY_ARCHITECTURE.get(
        str(architecture)
    ):
        return kind
    tokens = keys.get("tokenizer.ggml.tokens")
    if not header.tensors:
        what = "a vocabulary" if tokens else "a GGUF"
        return f"{what} without weights", "use the GGUF of a whole model"
    if not architecture:
        return "a GGUF that names no architecture, so it is not for llama.cpp", _USE_A_MODEL
    if not tokens or keys.get("tokenizer.ggml.model") in (None, "none", "no_vocab"):
        return f"a {architecture} model without a tokenizer, so it reads no text", _USE_A_MODEL
    layers = [name for name in header.tensors if name.startswith("blk.")]
    if layers and not any(name.startswith("blk.0.") for name in layers):
        return "only a model's last layers, such as a draft head (MTP)", _USE_THE_MODEL
    return None
