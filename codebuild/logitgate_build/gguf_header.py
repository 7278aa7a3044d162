"""Reads a GGUF's header to see whether the file is whole. The gguf package takes seconds to."""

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
    """The least size that the file can have if it is whole."""
    encoder: bool = False
    """Whether the model reads in both directions and writes nothing, as BERT does."""


def read_header(data: mmap.mmap) -> Header | None:
    """Reads the header, or returns None if it has an unknown version or type of value.

    Such a file is left for llama.cpp to judge.
    """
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
        encoder = any(key.endswith(b".attention.causal") and not values[key] for key in values)
        return Header(values.get(b"split.count") or 1, self._at + padding + data_bytes, encoder)

    def _tensor_end(self) -> int:
        from gguf import GGML_QUANT_SIZES  # Imported late, as it loads numpy.

        self._text()
        elements = math.prod([self._take("Q") for _ in range(self._take("I"))])
        block, block_bytes = GGML_QUANT_SIZES.get(self._take("I"), (1, 0))
        return int(self._take("Q") + elements // block * block_bytes)

    def _value(self, kind: int) -> Any:
        """Reads a value and returns it if it is a number. Strings and arrays are skipped."""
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
        """Reads a string and returns its first 64 bytes, which are enough to tell keys apart."""
        length = self._take("Q")
        self._at += length
        return self._data[self._at - length : self._at - length + min(length, 64)]

    def _take(self, code: str) -> Any:
        [value] = struct.unpack_from("<" + code, self._data, self._at)
        self._at += struct.calcsize(code)
        return value
