"""Encodes rows for a request, and runs the server's checks on them before they are sent."""

import json
from typing import Any

from logitgate_adapter.wire import check_body_size, parse_any_row

ENVELOPE_BYTES = 256
"""Room for the commas, brackets and keys around a request's rows."""


def encode(document: object) -> bytes:
    """Encodes a document as UTF-8 JSON. A lone surrogate is escaped, for the server to report."""
    return json.dumps(document, ensure_ascii=False).encode(errors="backslashreplace")


def check_row(row: Any) -> None:
    """Raises the `RequestError` that a server would, except that it cannot count tokens."""
    parse_any_row(row)
    check_body_size(len(encode(row)) + ENVELOPE_BYTES)
