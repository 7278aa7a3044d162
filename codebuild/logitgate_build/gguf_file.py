"""Reads a GGUF's header, and says what a file is when it is not the model that it should be.

The gguf package is not used for this, since it needs a whole file, and seconds."""

import math
import re
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from logitgate_build.errors import BuildError

MAGIC = b"GGUF"
_STRING, _ARRAY = 8, 9
_FORMATS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
# Real headers stay below a tenth of each limit.
_MAX_BYTES, _MAX_ITEMS, _MAX_ENTRIES = 256 << 20, 1 << 23, 1 << 17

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


@dataclass(frozen=True)
class Header:
    shards: int
    bytes: int
    """The least size that the file can have if it is whole."""
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    """Every key, with its value as a string, number, bool or list."""
    tensors: tuple[str, ...] = field(default=(), repr=False)
    """The tensors' names."""
    damaged: bool = False
    """Whether the header holds a count or a length that no model has."""


def parse_header(read: Callable[[int], bytes], size: int) -> Header | None:
    """Reads the header of a file of `size` bytes, which `read` gives from just after the magic.

    It reads no further than the header's end, and returns None for an unknown version or type of
    value.
    """
    try:
        return _Reader(read, size).header()
    except EOFError:
        return Header(shards=1, bytes=size + 1)
    except OverflowError:
        return Header(shards=1, bytes=size, damaged=True)
    except (KeyError, RecursionError):
        return None


class _Reader:
    def __init__(self, read: Callable[[int], bytes], size: int) -> None:
        self._read, self._size, self._at = read, size, len(MAGIC)

    def header(self) -> Header | None:
        if self._take("I") not in (2, 3):
            return None
        tensors, keys = self._count(_MAX_ENTRIES), self._count(_MAX_ENTRIES)
        values = {self._text(): self._value(self._take("I")) for _ in range(keys)}
        ends = {self._text(): self._tensor_end() for _ in range(tensors)}
        padding = -self._at % _positive(values.get("general.alignment"), 32) if tensors else 0
        return Header(
            shards=_positive(values.get("split.count"), 1),
            bytes=self._at + padding + max(ends.values(), default=0),
            metadata=values,
            tensors=tuple(ends),
        )

    def _tensor_end(self) -> int:
        from gguf import GGML_QUANT_SIZES  # Imported late, as it loads numpy.

        if (dimensions := self._take("I")) > 8:
            raise OverflowError
        elements = math.prod(self._numbers("Q", dimensions))
        block, block_bytes = GGML_QUANT_SIZES.get(self._take("I"), (1, 0))
        return int(self._take("Q") + elements // block * block_bytes)

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._text()
        if kind != _ARRAY:
            return self._take(_FORMATS[kind])
        item, count = self._take("I"), self._count(_MAX_ITEMS)
        if item in _FORMATS:
            return list(self._numbers(_FORMATS[item], count))
        if item == _STRING:
            return [self._text() for _ in range(count)]
        return [self._value(item) for _ in range(count)]

    def _count(self, limit: int) -> int:
        if (count := int(self._take("Q"))) > limit:
            raise OverflowError
        return count

    def _text(self) -> str:
        return self._bytes(int.from_bytes(self._bytes(8), "little")).decode(errors="replace")

    def _take(self, code: str) -> Any:
        return self._numbers(code, 1)[0]

    def _numbers(self, code: str, count: int) -> tuple[Any, ...]:
        layout = f"<{count}{code}"
        return struct.unpack(layout, self._bytes(struct.calcsize(layout)))

    def _bytes(self, count: int) -> bytes:
        self._at += count
        if self._at > _MAX_BYTES:
            raise OverflowError
        if self._at > self._size or len(data := self._read(count)) < count:
            raise EOFError
        return data


def _positive(value: Any, default: int) -> int:
    return value if isinstance(value, int) and value > 0 else default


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
