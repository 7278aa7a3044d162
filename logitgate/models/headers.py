"""Reads the header of a model that is being pinned, and refuses one that cannot start."""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from logitgate.errors import InputError
from logitgate.models.local import llama_folders
from logitgate_build.artifacts import RemoteSource, file_name
from logitgate_build.download import RETRY_SECONDS
from logitgate_build.errors import BuildError, TransferInterruptedError
from logitgate_build.gguf_file import Header, checked_header
from logitgate_build.progress import Progress
from logitgate_build.streams import RateLimitBudget, RateLimitedError, open_stream


def local_header(path: Path, name: object) -> Header:
    with path.open("rb") as file:
        return _readable(checked_header(file.read, path.stat().st_size, name), name)


def remote_header(source: RemoteSource, size: int | None, progress: Progress) -> Header:
    """Starts a download and hangs up where the header ends. `size` is the file's, if known."""
    progress(f"Reading the header of {file_name(source)}", 0, None)
    budget, pauses = RateLimitBudget(progress), iter(RETRY_SECONDS)
    while True:
        try:
            with open_stream(source, 0) as stream:
                total = size or stream.total or sys.maxsize
                return _readable(checked_header(chunk_reader(stream.chunks), total, source), source)
        except RateLimitedError as refusal:
            budget.wait(refusal)
        except TransferInterruptedError as error:
            if (pause := next(pauses, None)) is None:
                fix = "check the connection and try again"
                raise BuildError(f"cannot read the model's header ({error})", fix) from None
            time.sleep(pause)


def check_architecture(header: Header, name: object, *, insist: bool) -> Iterator[str]:
    """Refuses an architecture or tokenizer that this machine's llama.cpp lacks, or warns of it.

    llama.cpp has no call that lists them, but each name is a string in its library.
    """
    from gguf import MODEL_ARCH_NAMES  # Imported late, as it loads numpy.

    folders = llama_folders()
    path = folders and next(folders[1].glob("libllama.*"), None)
    library = path.read_bytes() if path else b""
    parts = {}
    if header.metadata["general.architecture"] not in MODEL_ARCH_NAMES.values():
        parts["architecture"] = header.metadata["general.architecture"]
    # Some compilers turn short names into numbers, and then the strings prove nothing.
    if b"gpt2\0" in library and b"gpt-4o\0" in library:
        parts["tokenizer"] = header.metadata.get("tokenizer.ggml.model")
        if parts["tokenizer"] == "gpt2":  # llama.cpp ignores the pre-tokenizer of any other.
            parts["pre-tokenizer"] = header.metadata.get("tokenizer.ggml.pre")
    for part, value in parts.items():
        if not value or f"{value}\0".encode() in library:
            continue
        if library and not insist:
            raise InputError(
                f"{name} has the {part} {value!r}, which this machine's llama.cpp lacks",
                "use another model, or pass --any-architecture if your image's llama.cpp has it",
            )
        yield f"{name} starts only if your image's llama.cpp has the {part} {value!r}"


def _readable(header: Header | None, name: object) -> Header:
    if not header:
        cause = f"{name} is a GGUF of a version or byte order that llama.cpp does not read"
        raise BuildError(cause, "use a file of version 3, as llama.cpp's tools write now")
    return header


def chunk_reader(chunks: Iterator[bytes]) -> Callable[[int], bytes]:
    """Returns a function that reads so many bytes from a stream's chunks."""
    pending = bytearray()

    def read(count: int) -> bytes:
        while len(pending) < count and (chunk := next(chunks, b"")):
            pending.extend(chunk)
        data = bytes(pending[:count])
        del pending[:count]
        return data

    return read
