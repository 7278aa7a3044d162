"""Opens and decodes files as editors, shells and exports save them."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeAlias

from logitgate.errors import FileError, InputError, Problem

SAVE_AS_UTF8 = "save the file as UTF-8"
# Windows PowerShell writes UTF-16 when its output is redirected.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_GZIP_MARK = b"\x1f\x8b"

ByteStream: TypeAlias = "io.BufferedReader[Any] | gzip.GzipFile"


@contextmanager
def open_bytes(source: Path | bytes, name: str) -> Iterator[ByteStream]:
    """Opens a file, and unpacks it if it is gzipped. A failure to read it names the file."""
    try:
        raw = io.FileIO(source) if isinstance(source, Path) else io.BytesIO(source)
        with io.BufferedReader(raw) as data:
            yield gzip.GzipFile(fileobj=data) if data.peek(2).startswith(_GZIP_MARK) else data
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        cause = getattr(error, "strerror", None)
        fix = "check the path" if cause else "check that it is whole, and save it as UTF-8"
        raise InputError(f"cannot read {name}: {cause or error}", fix) from None


def as_text(
    data: ByteStream, errors: str = "surrogateescape", *, stated: str | None = None
) -> TextIO:
    """Wraps a byte stream as text, in the encoding that `decode` would use.

    By default, a byte that cannot be decoded is kept as a surrogate, so that it spoils only its own
    line.
    """
    return io.TextIOWrapper(data, encoding_of(data.peek(4), stated)[1], errors)


def encoding_of(data: bytes, stated: str | None = None) -> tuple[bytes, str]:
    """Returns the byte order mark, which may be empty, and the encoding of what follows it."""
    unmarked = b"", stated or "utf-8"
    return next((pair for pair in _MARKS.items() if data.startswith(pair[0])), unmarked)


def decode(
    data: bytes,
    name: str,
    stated: str | None = None,
    *,
    errors: str = "strict",
    fix: str = SAVE_AS_UTF8,
) -> str:
    """Decodes a file by its byte order mark, or else as the `stated` encoding, or else as UTF-8."""
    mark, encoding = encoding_of(data, stated)
    try:
        return data[len(mark) :].decode(encoding, errors)
    except LookupError:
        raise InputError(f'"{stated}" is not a text encoding', "write one like cp1252") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, len(mark) + error.start) + 1
        message = f"this is not {stated or 'UTF-8'}; {fix}"
        raise FileError([Problem(name, line, message)]) from None


def with_plain_newlines(text: str) -> str:
    """Ends every line with a line feed alone, also where a tool has doubled the carriage return."""
    # Only the first of a run of carriage returns starts a match, which keeps the time linear.
    return re.sub(r"\r(?<!\r\r)\r*+\n", "\n", text).replace("\r", "\n")
