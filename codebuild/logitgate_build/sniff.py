"""Says what a file is when it is not the model that it should be."""

import mmap
from pathlib import Path

from logitgate_build.errors import BuildError
from logitgate_build.gguf_header import read_header


def impostor(head: bytes) -> str | None:
    """What servers and git hand out in place of a file."""
    head = head[:512].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if head.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<error")):
        return "a web page (an error or a sign-in?); use the address of the raw file"
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer; run git lfs pull, or use the address of the raw file"
    return None


def check_gguf(path: Path, name: object) -> None:
    """Raises unless the file is a whole GGUF in one piece."""
    with path.open("rb") as file:
        head = file.read(512)
        if not head.startswith(b"GGUF"):
            gzip = head.startswith(b"\x1f\x8b") and "an archive; give it a name ending in .tar.gz"
            raise BuildError(f"{name} is {impostor(head) or gzip or 'not a GGUF file'}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            header, size = read_header(data), len(data)
    if header and header.shards > 1:
        fix = "join them with llama-gguf-split --merge"
        raise BuildError(f"{name} is one of {header.shards} shards; {fix}")
    if header and header.bytes > size:
        raise BuildError(f"{name} is a GGUF that is cut short at {size:,} bytes; copy it again")
