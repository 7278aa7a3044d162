"""Reads fastText's format, in which each line starts with __label__NAME, as a table."""

import io
import re
from collections.abc import Iterator

from logitgate.errors import FileError, Problem
from logitgate.files.columns import ColumnNames, NumberedCells
from logitgate.files.text import decode, with_plain_newlines

_LINE = re.compile(r"\s*+((?:__label__\S++\s*+)*+)(.*)")


def is_fasttext(data: bytes, encoding: str | None) -> bool:
    return decode(data[:256], "", encoding, errors="replace").lstrip().startswith("__label__")


def fasttext_rows(
    data: bytes, name: str, wanted: ColumnNames, encoding: str | None
) -> Iterator[NumberedCells]:
    """Yields a header, and then each line's label and text."""
    yield 1, ["label", "state"]
    text = with_plain_newlines(decode(data, name, encoding, fix=wanted.encoding_fix))
    for number, line in enumerate(io.StringIO(text), 1):
        if line.strip() and (found := _LINE.match(line)):
            if (labels := found[1].split())[1:]:
                message = f"this line of fastText's format has {len(labels)} labels; keep one"
                raise FileError([Problem(name, number, message)])
            yield number, ["".join(labels).removeprefix("__label__"), found[2]]
