"""Reads the needed columns of a Parquet file, a batch at a time. It needs the `parquet` extra."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from logitgate.errors import InputError
from logitgate.files.columns import ROW_KEYS, ColumnNames, fold
from logitgate.files.json_rows import paths_in, value_at, with_fields
from logitgate.files.limits import check_bytes, check_shape
from logitgate.files.text import ByteStream
from logitgate_adapter.contract.wire import MAX_BODY_BYTES

_BATCH_ROWS, _BATCH_BYTES = 256, 32 << 20
_PROBE_ROWS = 64
_VALUE_BYTES = 16
"""What a value takes in memory at the least, although a run of them takes none in the file."""
_LONG_CELL_BYTES = 64 << 10


def is_parquet(head: bytes) -> bool:
    """A table's first heading may start with the mark too, but no control character follows it."""
    return head.startswith(b"PAR1") and head[4:5] < b" " and head[4:5] not in b"\t\r\n"


class ParquetTable:
    """A Parquet file. If its rows are to be `held`, they are limited in number and size."""

    def __init__(self, data: ByteStream, name: str, wanted: ColumnNames, *, held: bool) -> None:
        try:
            import pyarrow.parquet
        except ImportError:
            fix = "install logitgate's extra parquet, or run pip install pyarrow"
            raise InputError(f"{name} is a Parquet file, which needs pyarrow", fix) from None
        self._name, self._wanted, self._held = name, wanted, held
        with self._reading():
            self._file = file = pyarrow.parquet.ParquetFile(data)
            self._leaves = [file.schema.column(at) for at in range(file.metadata.num_columns)]
            texts = [it.path for it in self._leaves if it.physical_type == "BYTE_ARRAY"]
            self._encoded = pyarrow.parquet.ParquetFile(data, read_dictionary=texts)
            self._blank = {field.name: _blank(field.type) for field in file.schema_arrow}
        self.headings = list(dict.fromkeys(paths_in(self._blank)))
        paths = (path for names in wanted.names.values() for path in names)
        self._needed = self._columns([*paths, *ROW_KEYS])
        if held:
            check_shape(name, file.metadata.num_rows, len(self._leaves))

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yields each row with the wanted columns, and those that say what a row asks."""
        found = with_fields(self._blank, self._wanted)
        fits = isinstance(found, dict) and found.keys() >= set(self._wanted.required)
        for row in self._objects(self._needed):
            yield row if fits else self._blank | row  # A message then lists every column.

    def values(self, heading: str) -> Iterator[Any]:
        """Yields a column's values. One that is not wanted is blank if it has very long cells."""
        columns = self._columns([heading])
        rows = self._objects(columns, skip_long=not columns <= self._needed)
        return (value_at(row, heading) for row in rows)

    def _columns(self, paths: Collection[str]) -> set[str]:
        starts = {fold(it) for path in paths for it in (path, re.split(r"[.\[]", path)[0])}
        return {name for name in self._blank if fold(name) in starts}

    def _objects(self, columns: set[str], *, skip_long: bool = False) -> Iterator[dict[str, Any]]:
        names, size = [name for name in self._blank if name in columns], 0
        with self._reading():
            for group in range(self._file.num_row_groups):
                if not (count := self._file.metadata.row_group(group).num_rows):
                    continue
                row_bytes = self._row_bytes(group, names)
                if not names or (skip_long and row_bytes > _LONG_CELL_BYTES):
                    yield from ({} for _ in range(count))
                    continue
                check_bytes(f"a row of {self._name}", row_bytes, "shorten its cells")
                batch_rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // row_bytes))
                for batch in self._file.iter_batches(batch_rows, [group], names):
                    lists = _lists(batch)
                    if self._held:  # Arrow's own count leaves out what a dictionary repeats.
                        check_bytes(self._name, size := size + len(repr(lists)))
                    for at in range(len(batch)):
                        yield {name: it[at] for name, it in lists.items()}

    def _row_bytes(self, group: int, columns: Collection[str]) -> int:
        """Estimates an unpacked row's size, as if each value were the longest that may repeat."""
        rows, size = self._file.metadata.row_group(group), 0
        for at, leaf in enumerate(self._leaves):
            if any(f"{leaf.path}.".startswith(f"{name}.") for name in columns):
                chunk, longest = rows.column(at), leaf.length
                if leaf.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                    # The first batch that has a value comes with the whole dictionary.
                    batches = self._encoded.iter_batches(_PROBE_ROWS, [group], [leaf.path])
                    longest = next(filter(None, (_longest(it[0]) for it in batches)), 0)
                if self._held and leaf.max_repetition_level and longest > MAX_BODY_BYTES:
                    longest *= rows.num_rows  # All the items of the lists may be in one row.
                size += chunk.total_uncompressed_size + chunk.num_values * (longest + _VALUE_BYTES)
        return int(size // rows.num_rows)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        import pyarrow

        try:
            yield
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            fix = "check that it is whole"
            raise InputError(f"cannot read {self._name} ({error})", fix) from None


def _blank(kind: Any) -> Any:
    """Returns a value that has the paths of an Arrow type, with None at the end of each."""
    from pyarrow import types

    if types.is_struct(kind):
        return {field.name: _blank(field.type) for field in kind}
    return (
        [_blank(kind.value_type)] * 3 if types.is_list(kind) or types.is_large_list(kind) else None
    )


def _longest(array: Any) -> int:
    """Returns the length of the longest value in the dictionary of a column with one leaf."""
    from pyarrow import compute, types

    while types.is_nested(array.type):
        array = array.field(0) if types.is_struct(array.type) else array.values
    if not types.is_dictionary(array.type):
        return 0
    return compute.max(compute.binary_length(array.dictionary)).as_py() or 0


def _lists(batch: Any) -> dict[str, list[Any]]:
    """Leaves out a column that Python cannot hold, such as times in nanoseconds."""
    columns = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        with suppress(ValueError, OverflowError):
            columns[name] = column.to_pylist()
    return columns
