"""Reads a GGUF's header, from a file or a download. The gguf package needs a file, and seconds."""

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

MAGIC = b"GGUF"
_STRING, _ARRAY = 8, 9
_FORMATS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
# Real headers stay below a tenth of each limit.
_MAX_BYTES, _MAX_ITEMS, _MAX_ENTRIES = 256 << 20, 1 << 23, 1 << 17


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
