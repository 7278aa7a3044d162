"""Says what a file is when it is not the model that it should be."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from logitgate_build.errors import BuildError
from logitgate_build.gguf_header import MAGIC, Header, parse_header
from logitgate_build.gguf_kinds import other_kind

PIECE = re.compile(
    r"(\.gguf[._-]((part|split)[\w.-]*|\d+(of\d+)?|[a-z]{1,2})|[._-]part-?\d+(of\d+)?\.gguf)($|\?)",
    re.IGNORECASE,
)
"""The names of a file's pieces, as in m.gguf.part1of2, m.gguf-split-a, m.gguf.001 and m.gguf.aa."""


class Impostor(NamedTuple):
    """Something that a server or git has handed out in place of a file."""

    kind: str
    fix: str


def find_impostor(head: bytes) -> Impostor | None:
    """Recognizes a web page or a Git LFS pointer by its first bytes."""
    head = head[:512].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if head.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<error")):
        return Impostor("a web page (an error or a sign-in?)", "use the address of the raw file")
    if head.startswith(b"version https://git-lfs"):
        return Impostor("a Git LFS pointer", "run git lfs pull, or use the address of the raw file")
    return None


def check_gguf(path: Path, name: object) -> None:
    """Raises unless the file is a language model's whole GGUF, in one piece."""
    with path.open("rb") as file:
        checked_header(file.read, path.stat().st_size, name)


def checked_header(read: Callable[[int], bytes], size: int, name: object) -> Header | None:
    """Does the same for a file that `read` gives from its start, and reads only the header.

    It returns None for a GGUF with an unknown version or type of value.
    """
    if (head := read(len(MAGIC))) != MAGIC:
        raise _not_a_gguf(head + read(508), name)
    if not (header := parse_header(read, size)):
        return None
    if header.damaged:
        raise BuildError(f"{name} is a GGUF with a damaged header", "copy it again")
    if header.shards > 1:
        fix = "join them with llama-gguf-split --merge"
        raise BuildError(f"{name} is one of {header.shards} shards", fix)
    if header.bytes > size:
        cause = f"{name} is a GGUF that is cut short at {size:,} bytes"
        raise _piece(name) or BuildError(cause, "copy it again")
    if kind := other_kind(header):
        raise BuildError(f"{name} is {kind[0]}", kind[1])
    return header


def _not_a_gguf(head: bytes, name: object) -> BuildError:
    if found := find_impostor(head):
        return BuildError(f"{name} is {found.kind}", found.fix)
    if head.startswith(b"\x1f\x8b"):
        return BuildError(f"{name} is an archive", "give it a name ending in .tar.gz")
    if head[8:10] == b'{"':
        fix = "name its folder or repository to convert it, or use a GGUF"
        return BuildError(f"{name} is a safetensors file", fix)
    return _piece(name) or BuildError(f"{name} is not a GGUF file", "use a model in GGUF format")


def _piece(name: object) -> BuildError | None:
    """Nothing in the bytes marks a piece, so the name has to say why the file is not whole."""
    if not PIECE.search(str(name)):
        return None
    fix = "join the pieces in order with cat, or use a smaller quantization that is one file"
    return BuildError(f"{name} is one piece of a GGUF that was cut into several", fix)
