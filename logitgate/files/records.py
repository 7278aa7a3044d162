"""Reads files of rows, cases or outcomes, and detects each file's format from its content."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from logitgate.errors import FileError, InputError, Problem
from logitgate.files import tables
from logitgate.files.columns import ColumnNames
from logitgate.files.json_stream import json_values
from logitgate.files.pages import PageFinder
from logitgate.files.parquet import is_parquet, parquet_rows
from logitgate.files.paths import paths_in, value_at, with_fields
from logitgate.files.text import ByteStream, as_text, decode, open_bytes, with_plain_newlines
from logitgate_adapter.errors import RequestError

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
        yield from _records(data, name, wanted, sheet, encoding)


def read_records(
    data: bytes,
    name: str,
    wanted: ColumnNames,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> list[tables.TableRow]:
    """Returns every record with its line number, or raises at the first that cannot be read."""
    with open_bytes(data, name) as unpacked:
        whole = _read_all(unpacked, name, "take a random sample")
    if is_json := _is_json(whole[:_HEAD_BYTES], name, wanted, encoding):
        decode(whole, name, encoding)  # It names the line of a byte that cannot be decoded.
    with open_bytes(whole, name) as stream:
        records = list(_records(stream, name, wanted, sheet, encoding, tables.MAX_FILE_BYTES))
    for number, (_, item) in enumerate(records, 1):
        if not isinstance(item, dict):
            fault = "this is not a JSON object; write one per line"
            message = str(item) if isinstance(item, RequestError) else fault
            raise FileError([problem_at(name, records, number, message)])
    if not any(item.keys() >= set(wanted.required) for _, item in records):
        if records:
            raise FileError([Problem(name, records[0][0], missing(records[0][1], wanted))])
        if is_json:
            raise FileError([Problem(name, 1, wanted.complaint([]))])
    return records


def headings_of(records: Sequence[tables.TableRow]) -> list[str]:
    """Returns every heading of a table, or the paths that the first and last objects have."""
    if isinstance(first := records[0][1], tables.Cells):
        return list(dict.fromkeys(filter(None, map(str.strip, first.header))))
    ends = (*records[:_SAMPLED], *records[-_SAMPLED:])
    return list(dict.fromkeys(path for _, item in ends for path in paths_in(item)))


def column(records: Sequence[tables.TableRow], heading: str) -> Iterator[Any]:
    """Yields each record's value under one of `headings_of`, which need not have been wanted."""
    first = records[0][1]
    at = list(map(str.strip, first.header)).index(heading) if isinstance(first, tables.Cells) else 0
    for _, item in records:
        if isinstance(item, tables.Cells):
            yield "".join(item.whole[at : at + 1])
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


def _records(
    data: ByteStream,
    name: str,
    wanted: ColumnNames,
    sheet: str | None,
    encoding: str | None,
    most_bytes: int | None = None,
) -> Iterator[tuple[int, Any]]:
    head = data.read(_HEAD_BYTES)
    data.seek(0)
    if sheet and not tables.is_binary(head):
        raise InputError(f"{name} is not a workbook, so it has no sheets", "leave the sheet out")
    objects: Iterable[tuple[int, Any]]
    pages = PageFinder(name, wanted)
    if is_parquet(head):
        objects = parquet_rows(data, name, most_bytes)
    elif _is_json(head, name, wanted, encoding):
        text = as_text(data, stated=encoding)
        objects = json_values(text, name, rows_key=pages, allow_nan=True)
    else:
        whole = _read_all(data, name, "split it, or save it as JSON Lines, which has no limit")
        yield from tables.table_rows(whole, name, wanted, sheet=sheet, encoding=encoding)
        return
    for line, item in objects:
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
    return bool(json_lines or _JSON_NAME.search(name)) and not tables.has_header(rest, wanted)


def _read_all(data: ByteStream, name: str, fix: str) -> bytes:
    whole = bytearray()
    while chunk := data.read(1 << 20):
        whole += chunk
        if len(whole) > tables.MAX_FILE_BYTES:
            raise InputError(f"{name} holds over {tables.MAX_FILE_BYTES >> 20} MiB", fix)
    return bytes(whole)
