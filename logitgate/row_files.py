"""Reads a file of decision rows: JSON Lines, one row, a list of rows, or a request body."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from logitgate.errors import FileError, InputError, Problem
from logitgate.text_files import decode
from logitgate_adapter.errors import RequestError
from logitgate_adapter.wire import parse_json, parse_row

MAX_FILE_BYTES = 256 << 20
MAX_PROBLEMS = 20

_NOT_SPACE = re.compile(r"\S")


def read_rows(path: Path, defaults: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Checks every row before any is sent. A row without an id gets its number; "-" is stdin."""
    name = "stdin" if str(path) == "-" else str(path)
    rows: list[dict[str, Any]] = []
    problems: list[Problem] = []
    unused = set(defaults)
    try:
        for line, raw in _rows(_read(path, name), name):
            number = len(rows) + len(problems) + 1
            row = {"id": str(number), **defaults, **raw} if isinstance(raw, dict) else raw
            try:
                parse_row(row)
            except RequestError as error:
                problems.append(Problem(name, line, f"row {number}: {error}"))
                if len(problems) == MAX_PROBLEMS:
                    break
            else:
                rows.append(row)
                unused &= raw.keys()
    except FileError as error:
        problems += error.problems
    if problems:
        raise FileError(problems)
    if not rows:
        raise InputError(f"{name} holds no rows; write one JSON object per line")
    if unused:
        raise InputError(f"every row of {name} has its own {min(unused)}; leave that flag out")
    return rows


def _read(path: Path, name: str) -> str:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}; check the path") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB; split it")
    return re.sub(r"\r\n?", "\n", decode(data, name))


def _rows(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each row, with the line on which the JSON value that holds it starts."""
    extent = json.JSONDecoder()
    start, end, line = 0, 0, 1
    while value := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, value.start())
        start = value.start()
        try:
            _, end = extent.raw_decode(text, start)
            document = parse_json(text[start:end])
        except json.JSONDecodeError as error:
            message = f"this is not JSON ({error.msg}); write one JSON object per line"
            raise FileError([Problem(name, error.lineno, message)]) from None
        except (RequestError, RecursionError, ValueError) as error:
            raise FileError([Problem(name, line, str(error))]) from None
        if isinstance(document, dict) and "state" not in document:
            document = document.get("decisions", document.get("decision", document))
        for row in document if isinstance(document, list) else [document]:
            yield line, row
