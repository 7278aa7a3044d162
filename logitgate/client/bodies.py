"""Encodes and checks rows, and packs many of them into few requests."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from logitgate_adapter.contract.wire import MAX_BODY_BYTES, check_body_size, parse_any_row

ENVELOPE_BYTES = 256
"""Room for the commas, brackets and keys around a request's rows."""

NumberedRows = Mapping[int, Mapping[str, Any]]
"""Rows, keyed by their positions in the caller's input."""


def encode(document: object) -> bytes:
    """Encodes a document as UTF-8 JSON. A lone surrogate is escaped, for the server to report."""
    return json.dumps(document, ensure_ascii=False).encode(errors="backslashreplace")


def check_row(row: Any) -> None:
    """Raises the `RequestError` that a server would, except that it cannot count tokens."""
    parse_any_row(row)
    check_body_size(len(encode(row)) + ENVELOPE_BYTES)


def groups(rows: NumberedRows, most: int) -> Iterator[NumberedRows]:
    """Yields groups of up to `most` rows, each of which fits in one request.

    Rows with the same state are kept together, so that one instance reads that state only once.
    """
    by_state: dict[str, list[int]] = {}
    for place, row in rows.items():
        by_state.setdefault(json.dumps(row["state"]), []).append(place)
    group: dict[int, Mapping[str, Any]] = {}
    size = ENVELOPE_BYTES
    for places in by_state.values():
        for place in places:
            row, length = rows[place], len(encode(rows[place]))
            needed = min(len(places), most) if place == places[0] else 1
            full = len(group) + needed > most or size + length > MAX_BODY_BYTES
            if group and (full or any(other["id"] == row["id"] for other in group.values())):
                yield group
                group, size = {}, ENVELOPE_BYTES
            group[place] = row
            size += length
    if group:
        yield group
