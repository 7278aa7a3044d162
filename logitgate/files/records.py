"""Reads files of rows, cases or outcomes, and detects each file's format from its content."""

import io
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from logitgate.errors import FileError, InputError, Problem
from logitgate.files import tables
from logitgate.files.columns import ColumnNames
from logitgate.files.json_stream import json_values
from logitgate.files.text import ByteStream, as_text, decode, open_bytes
from logitgate_adapter.errors import RequestError

_HEAD_BYTES = 1 << 16
# This also matches after a comment or a code fence, which is then refused as not being JSON.
_JSON_START = re.compile(r'(?:\s*+(?:#|//|```).*+)*+\s*+(\[\s*+)?\{\s*+["}]')
_JSON_LINE = re.compile(r"^[ \t]*+(\{|\[\s*+[]{])", re.MULTILINE)
_JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)


def stream_records(path: Path, name: str, wanted: ColumnNames) -> Iterator[tuple[int, Any]]:
    """Yields each row of a file with its line number. JSON Lines is read in constant memory.

    A line that cannot be read is yielded as a `RequestError`, so that the caller can go on. The
    rows of a saved request body count as rows of the file.
    """
    with open_bytes(path, name) as data:
        yield from _records(data, name, wanted, unwrap_requests=True)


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
        whole = io.BufferedReader(io.BytesIO(_read_all(unpacked, name, "take a random sample")))
    records = []
    for line, record in _records(whole, name, wanted, sheet=sheet, encoding=encoding):
        if not isinstance(record, dict):
            fault = "this is not a JSON object; write one per line"
            message = str(record) if isinstance(record, RequestError) else fault
            raise FileError([Problem(name, line, message)])
        records.append((line, record))
    shapes = dict.fromkeys(tuple(record) for _, record in records)
    if shapes and not any(set(wanted.required) <= set(keys) for keys in shapes):
        raise FileError([Problem(name, 1, wanted.complaint(shapes))])
    return records


def _records(
    data: ByteStream,
    name: str,
    wanted: ColumnNames,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    unwrap_requests: bool = False,
) -> Iterator[tuple[int, Any]]:
    head = data.read(_HEAD_BYTES)
    data.seek(0)
    if sheet or not _is_json(head, name, wanted, encoding):
        whole = _read_all(data, name, "split it, or save it as JSON Lines, which has no limit")
        yield from tables.table_rows(whole, name, wanted, sheet=sheet, encoding=encoding)
        return
    find = lru_cache(maxsize=256)(wanted.find_keys)  # Most objects of a file have the same keys.
    for line, value in json_values(as_text(data, encoding), name, unwrap_requests=unwrap_requests):
        if isinstance(value, dict):
            value = wanted.with_fields(value, find(tuple(value)))
        yield line, value


def _is_json(head: bytes, name: str, wanted: ColumnNames, encoding: str | None) -> bool:
    """Guesses from its first bytes whether a file is JSON or a table.

    An empty file counts as JSON with no values. JSON whose first line is broken counts too.
    """
    if tables.is_binary(head):
        return False
    text = decode(head, name, encoding, errors="replace")
    if not text.strip() or _JSON_START.match(text):
        return True
    looks_like_json = _JSON_LINE.search(text) or _JSON_NAME.search(name)
    return bool(looks_like_json) and not tables.has_header(text, wanted)


def _read_all(data: ByteStream, name: str, fix: str) -> bytes:
    if len(whole := data.read(tables.MAX_FILE_BYTES + 1)) > tables.MAX_FILE_BYTES:
        raise InputError(f"{name} holds over {tables.MAX_FILE_BYTES >> 20} MiB", fix)
    return whole
