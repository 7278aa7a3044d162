"""Walks a GGUF's header to see whether the file is whole. gguf's own reader takes seconds."""

import math
import mmap
import struct
from dataclasses import dataclass
from typing import Any

_STRING, _ARRAY = 8, 9
_FORMATS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}


@dataclass(frozen=True)
class Header:
    shards: int
    bytes: int
    """How long the file must be, at the least."""


def read_header(data: mmap.mmap) -> Header | None:
    """None for a version or a value that we do not know, which is for llama.cpp to judge."""
    try:
        return _Reader(data).header()
    except (struct.error, OverflowError):
        return Header(shards=1, bytes=len(data) + 1)
    except (KeyError, RecursionError):
        return None


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._at = data, len(b"GGUF")

    def header(self) -> Header | None:
        if self._take("I") not in (2, 3):
            return None
        tensors, keys = self._take("Q"), self._take("Q")
        values = {self._text(): self._value(self._take("I")) for _ in range(keys)}
        data_bytes = max((self._tensor_end() for _ in range(tensors)), default=0)
        padding = -self._at % (values.get(b"general.alignment") or 32) if tensors else 0
        return Header(values.get(b"split.count") or 1, self._at + padding + data_bytes)

    def _tensor_end(self) -> int:
        from gguf import GGML_QUANT_SIZES  # Loads numpy.

        self._text()
        elements = math.prod([self._take("Q") for _ in range(self._take("I"))])
        block, block_bytes = GGML_QUANT_SIZES.get(self._take("I"), (1, 0))
        return int(self._take("Q") + elements // block * block_bytes)

    def _value(self, kind: int) -> Any:
        """A number, or None for what is skipped."""
        if kind == _STRING:
            self._text()
        elif kind == _ARRAY:
            item, count = self._take("I"), self._take("Q")
            if item in _FORMATS:
                self._at += count * struct.calcsize(_FORMATS[item])
            else:
                for _ in range(count):
                    self._value(item)
        else:
            return self._take(_FORMATS[kind])
        return None

    def _text(self) -> bytes:
        """Its start, which is enough to tell keys apart."""
        length = self._take("Q")
        self._at += length
        return self._data[self._at - length : self._at - length + min(length, 64)]

    def _take(self, code: str) -> Any:
        [value] = struct.unpack_from("<" + code, self._data, self._at)
        self._at += struct.calcsize(code)
        return value
