"""Decodes text files as editors and shells save them."""

import codecs

from logitgate.errors import FileError, InputError, Problem

# Windows PowerShell writes UTF-16 when its output is redirected.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def encoding_of(data: bytes) -> tuple[bytes, str]:
    """The byte order mark, which may be empty, and the encoding of what follows it."""
    return next((pair for pair in _MARKS.items() if data.startswith(pair[0])), (b"", "utf-8"))


def decode(data: bytes, name: str, stated: str | None = None) -> str:
    """`stated` is the encoding of a file without a byte order mark, if that is not UTF-8."""
    mark, encoding = encoding_of(data)
    if stated and not mark:
        encoding = stated
    try:
        return data[len(mark) :].decode(encoding)
    except LookupError:
        raise InputError(f'"{stated}" is not a text encoding; write one like cp1252') from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, len(mark) + error.start) + 1
        message = f"this is not {stated or 'UTF-8'}; save the file as UTF-8"
        raise FileError([Problem(name, line, message)]) from None
