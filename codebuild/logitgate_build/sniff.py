"""Says what a file is when it is not the model that it should be."""

import mmap
import struct
from pathlib import Path

from logitgate_build.errors import BuildError

_SPLIT_COUNT = struct.pack("<Q", 11) + b"split.count" + struct.pack("<I", 2)  # A uint16 follows.
_METADATA_BYTES = 64 << 20


def impostor(head: bytes) -> str | None:
    """What servers and git hand out in place of a file."""
    head = head[:512].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if head.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<error")):
        return "a web page (an error or a sign-in?); use the address of the raw file"
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer; run git lfs pull, or use the address of the raw file"
    return None


def check_gguf(path: Path, name: object) -> None:
    """Raises unless the file starts as a whole, single-file GGUF does."""
    with path.open("rb") as file:
        head = file.read(512)
        if not head.startswith(b"GGUF"):
            gzip = head.startswith(b"\x1f\x8b") and "an archive; give it a name ending in .tar.gz"
            raise BuildError(f"{name} is {impostor(head) or gzip or 'not a GGUF file'}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            start = data.find(_SPLIT_COUNT, 0, _METADATA_BYTES)
            end = start + len(_SPLIT_COUNT)
            if start >= 0 and (shards := int.from_bytes(data[end : end + 2], "little")) > 1:
                raise BuildError(
                    f"{name} is one of {shards} shards; join them with llama-gguf-split --merge"
                )
