"""Reads files of rows, cases or outcomes, and detects each file's format from its content."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from logitgate.errors import FileError, InputError, Problem
from logitgate.files import tables
from logitgate.files.columns import ColumnNames
from logitgate.files.json_stream import json_values
from logitgate.files.text import ByteStream, as_text, decode, open_bytes, with_plain_newlines
from logitgate_adapter.errors import RequestError

_HEAD_BYTES = 1 << 16
# This also matches after a comment or a code fence, which is then refused as not being JSON.
_JSON_START = re.compile(r'(?:\s*+(?:#|//|```).*+)*+\s*+(\[\s*+)?\{\s*+["}]')
_JSON_LINE = re.compile(r'^[ \t]*+(\{\s*+"|\[\s*+[]{]).*', re.MULTILINE)
_JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)


def stream_records(path: Path, name: str, wanted: ColumnNames) -> Iterator[tuple[int, Any]]:
    """Yields each row of a file with its line number. JSON Lines is read in constant memory.

    A line that cannot be read is yielded as a `RequestError`, so that the caller can go on. A JSON
    row is yielded exactly as it is written, and a saved request body yields its rows.
    """
    with open_bytes(path, name) as data:
        head = data.read(_HEAD_BYTES)
        data.seek(0)
        if _is_json(head, name, wanted):
            yield from json_values(as_text(data), name, unwrap_requests=True)
        else:
            whole = _read_all(data, name, "split it, or save it as JSON Lines, which has no limit")
            yield from tables.table_rows(whole, name, wanted)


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
    if sheet or not _is_json(whole[:_HEAD_BYTES], name, wanted, encoding):
        return tables.table_rows(whole, name, wanted, sheet=sheet, encoding=encoding)
    text = with_plain_newlines(decode(whole, name, encoding))
    objects = list(json_values(io.StringIO(text), name))
    for line, item in objects:
        if not isinstance(item, dict):
            fault = "this is not a JSON object; write one per line"
            message = str(item) if isinstance(item, RequestError) else fault
            raise FileError([Problem(name, line, message)])
    shapes = {keys: wanted.find(keys) for keys in dict.fromkeys(tuple(it) for _, it in objects)}
    if not any(map(wanted.is_header, shapes)):
        raise FileError([Problem(name, 1, wanted.complaint(shapes))])
    return [(line, _with_fields(item, wanted, shapes[tuple(item)])) for line, item in objects]


def _with_fields(
    item: dict[str, Any], wanted: ColumnNames, found: dict[str, list[int]]
) -> dict[str, Any]:
    """Puts each wanted field under its own name, and keeps the object's other keys."""
    values = list(item.values())
    others = {key: value for key, value in item.items() if key not in wanted.names}
    return others | {field: values[places[0]] for field, places in found.items()}


def _is_json(head: bytes, name: str, wanted: ColumnNames, encoding: str | None = None) -> bool:
    """Tells from its first bytes whether a file is JSON or a table.

    An empty file counts as JSON with no values. JSON whose first line is broken counts too, unless
    one of the other lines is the header of a table.
    """
    if tables.is_binary(head):
        return False
    text = with_plain_newlines(decode(head, name, encoding, errors="replace"))
    if not text.strip() or _JSON_START.match(text):
        return True
    rest, json_lines = _JSON_LINE.subn("", text)
    return bool(json_lines or _JSON_NAME.search(name)) and not tables.has_header(rest, wanted)


def _read_all(data: ByteStream, name: str, fix: str) -> bytes:
    if len(whole := data.read(tables.MAX_FILE_BYTES + 1)) > tables.MAX_FILE_BYTES:
        raise InputError(f"{name} holds over {tables.MAX_FILE_BYTES >> 20} MiB", fix)
    return whole
