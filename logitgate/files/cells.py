"""Rows that have only the wanted columns of a table, whose others are read on demand."""

import marshal
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, Protocol

_BLOCK_CELLS = 100_000


class ColumnSource(Protocol):
    headings: list[str]

    def values(self, heading: str) -> Iterator[Any]:
        """Yields the value of each row, in order."""


class PartialRow(dict[str, Any]):
    """The wanted values of a row, and where to find its others."""

    __slots__ = ("index", "source")

    def __init__(self, values: Mapping[str, Any], source: ColumnSource, index: int) -> None:
        super().__init__(values)
        self.source, self.index = source, index


class PackedTable:
    """Holds cells compressed by column, since a Python string takes 50 bytes beyond its text."""

    def __init__(self, header: Sequence[str]) -> None:
        self._header = [it.strip() for it in header]
        self.headings = list(dict.fromkeys(filter(None, self._header)))
        self._blocks: list[list[bytes]] = []
        self._rows: list[list[str]] = []

    def add(self, cells: list[str]) -> None:
        self._rows.append(cells)
        if len(self._rows) * len(self._header) >= _BLOCK_CELLS:
            columns = zip_longest(self._header, *self._rows, fillvalue="")
            self._blocks.append([zlib.compress(marshal.dumps(it[1:]), 1) for it in columns])
            self._rows = []

    def values(self, heading: str) -> Iterator[str]:
        at = self._header.index(heading)
        for block in self._blocks:
            yield from marshal.loads(zlib.decompress(block[at]))
        yield from ("".join(cells[at : at + 1]) for cells in self._rows)
