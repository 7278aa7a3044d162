"""Reads files of rows, cases or outcomes, and detects each file's format from its content."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from gzip import GzipFile
from itertools import islice
from pathlib import Path
from typing import Any

from logitgate.errors import FileError, InputError, Problem
from logitgate.files import limits, tables
from logitgate.files.columns import ColumnNames
from logitgate.files.delimited import has_header
from logitgate.files.json_rows import (
    PageFinder,
    json_texts,
    json_value,
    paths_in,
    value_at,
    with_fields,
)
from logitgate.files.parquet import ParquetTable, is_parquet
from logitgate.files.tables import PartialRow
from logitgate.files.text import ByteStream, as_text, decode, open_bytes, with_plain_newlines
from logitgate_adapter.contract.errors import RequestError

_HEAD_BYTES = 1 << 16
_SAMPLED = 100
# This also matches after a comment or a code fence, which is then refused as not being JSON.
_JSON_START = re.compile(r'(?:\s*+(?:#|//|```).*+)*+\s*+(\[\s*+)?\{\s*+["}]')
_JSON_LINE = re.compile(r'^[ \t]*+(\{\s*+"|\[\s*+[]{]).*', re.MULTILINE)
_JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)


def stream_records(
    path: Path,
    name: str,
    wanted: ColumnNames,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Iterator[tuple[int, Any]]:
    """Yields each row of a file with its line. JSON Lines and Parquet take constant memory.

    A row that cannot be read is yielded as a `RequestError`, so that the caller can go on. An
    object gets each wanted field under that field's name, and keeps its other keys.
    """
    with open_bytes(path, name) as data:
        head = data.read(_HEAD_BYTES)
        data.seek(0)
        _check_sheet(head, name, sheet)
        if is_parquet(head):
            yield from _parquet_records(data, name, wanted, held=False)
        elif _is_json(head, name, wanted, encoding):
            yield from _json_records(data, name, wanted, encoding)
        else:
            whole = _read_all(data, name, "split it, or save it as JSON Lines, which has no limit")
            yield from tables.table_rows(whole, name, wanted, sheet=sheet, encoding=encoding)


def limited_records(
    data: bytes,
    name: str,
    wanted: ColumnNames,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Iterator[tuple[int, Any]]:
    """Yields what `stream_records` does, but raises if the rows are too many to be held."""
    with open_bytes(data, name) as unpacked:
        if isinstance(unpacked, GzipFile):
            data = _read_all(unpacked, name, limits.SAMPLE)
        head, stream = data[:_HEAD_BYTES], io.BufferedReader(io.BytesIO(data))
        _check_sheet(head, name, sheet)
        if is_parquet(head):
            yield from _parquet_records(stream, name, wanted, held=True)
        elif _is_json(head, name, wanted, encoding):
            _check_json_size(data, name, wanted, encoding)
            for count, record in enumerate(_json_records(stream, name, wanted, encoding), 1):
                limits.check_shape(name, count)
                yield record
        else:
            yield from tables.table_rows(
                data, name, wanted, sheet=sheet, encoding=encoding, held=True
            )


def read_records(
    data: bytes,
    name: str,
    wanted: ColumnNames,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> list[tables.TableRow]:
    """Returns every record with its line number, or raises at the first that cannot be read."""
    found = limited_records(data, name, wanted, sheet=sheet, encoding=encoding)
    records = []
    for number, record in enumerate(found, 1):
        records.append(record)
        if not isinstance(item := record[1], dict):
            fault = "this is not a JSON object; write one per line"
            message = str(item) if isinstance(item, RequestError) else fault
            raise FileError([problem_at(name, [*records, *islice(found, 1)], number, message)])
    if not records:
        with open_bytes(data, name) as unpacked:
            if _is_json(unpacked.read(_HEAD_BYTES), name, wanted, encoding):
                raise FileError([Problem(name, 1, wanted.complaint([]))])
        return records
    if not any(item.keys() >= set(wanted.required) for _, item in records):
        raise FileError([Problem(name, records[0][0], missing(records[0][1], wanted))])
    check_parts(name, wanted, {key for _, item in records for key in item} if wanted.parts else ())
    limits.check_shape(name, len(records), len(headings_of(records)))
    return records


def check_parts(name: str, wanted: ColumnNames, keys: Collection[str]) -> None:
    """Raises if no row has one of the state's columns. `keys` are those of all the rows."""
    if 0 < len(absent := wanted.absent_parts(keys)) < len(wanted.parts):
        cause = f'no row of {name} has the column "{absent[0]}"'
        raise InputError(cause, wanted.fix.format(field="state"))


def headings_of(records: Sequence[tables.TableRow]) -> list[str]:
    """Returns every heading of a table, or the paths that the first and last objects have."""
    if isinstance(first := records[0][1], PartialRow):
        return list(first.source.headings)
    ends = (*records[:_SAMPLED], *records[-_SAMPLED:])
    return list(dict.fromkeys(path for _, item in ends for path in paths_in(item)))


def column(records: Sequence[tables.TableRow], heading: str) -> Iterator[Any]:
    """Yields each record's value under one of `headings_of`, which need not have been wanted."""
    first, seen = records[0][1], list[Any]()
    values = first.source.values(heading) if isinstance(first, PartialRow) else iter(())
    for _, item in records:
        if isinstance(item, PartialRow):
            while len(seen) <= item.index:
                seen.append(next(values))
            yield seen[item.index]
        else:
            yield value_at(item, heading)


def problem_at(name: str, records: Sequence[tables.TableRow], number: int, message: str) -> Problem:
    """Places a fault of the record with this number, and names it if it shares its line."""
    line, around = records[number - 1][0], records[max(0, number - 2) : number + 1]
    shared = [other for other, _ in around].count(line) > 1
    return Problem(name, line, f"row {number}: {message}" if shared else message)


def missing(item: dict[str, Any], wanted: ColumnNames) -> str:
    """Says which required field an object lacks, and lists the paths that it has."""
    field = next(field for field in wanted.required if field not in item)
    return wanted.lacking(field, "the row", list(paths_in(item)))


def _check_sheet(head: bytes, name: str, sheet: str | None) -> None:
    if sheet and not tables.is_binary(head):
        raise InputError(f"{name} is not a workbook, so it has no sheets", "leave the sheet out")


def _parquet_records(
    data: ByteStream, name: str, wanted: ColumnNames, *, held: bool
) -> Iterator[tuple[int, Any]]:
    table = ParquetTable(data, name, wanted, held=held)
    for index, row in enumerate(table.rows()):
        item = with_fields(row, wanted)
        yield index + 1, PartialRow(item, table, index) if isinstance(item, dict) else item


def _check_json_size(data: bytes, name: str, wanted: ColumnNames, encoding: str | None) -> None:
    """Counts the values, and then the rows, which is several times as quick as reading them."""
    fix = f"remove the keys that are not needed, or {limits.SAMPLE}"
    limits.check_json(name, decode(data, name, encoding, fix=wanted.encoding_fix), fix)
    if data.count(b"{") > limits.MAX_FILE_ROWS:
        text = as_text(io.BufferedReader(io.BytesIO(data)), stated=encoding)
        for count, _ in enumerate(json_texts(text, name), 1):
            limits.check_shape(name, count)


def _json_records(
    data: ByteStream, name: str, wanted: ColumnNames, encoding: str | None
) -> Iterator[tuple[int, Any]]:
    text, pages = as_text(data, stated=encoding), PageFinder(name, wanted)
    for line, it in json_texts(text, name, pages):
        item = json_value(it, wanted.encoding_fix) if isinstance(it, str) else it
        yield line, with_fields(item, wanted) if isinstance(item, dict) else item
    pages.check_whole()


def _is_json(head: bytes, name: str, wanted: ColumnNames, encoding: str | None = None) -> bool:
    """Tells from its first bytes whether a file is JSON or a table.

    An empty file counts as JSON with no values. JSON whose first line is broken counts too, unless
    one of the other lines is the header of a table.
    """
    if tables.is_binary(head) or is_parquet(head):
        return False
    text = with_plain_newlines(decode(head, name, encoding, errors="replace"))
    if not text.strip() or _JSON_START.match(text):
        return True
    rest, json_lines = _JSON_LINE.subn("", text)
    return bool(json_lines or _JSON_NAME.search(name)) and not has_header(rest, wanted)


def _read_all(data: ByteStream, name: str, fix: str) -> bytes:
    whole = io.BytesIO()
    while whole.write(data.read(1 << 20)):
        limits.check_bytes(name, whole.tell(), fix)
    return whole.getvalue()
