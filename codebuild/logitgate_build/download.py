"""Downloads one file in constant memory, resuming from what an earlier attempt left."""

import os
import shutil
import time
from pathlib import Path

from logitgate_build.artifacts import Pin, RemoteSource, file_name
from logitgate_build.errors import BuildError, TransferInterruptedError
from logitgate_build.gguf_file import wrong_content
from logitgate_build.progress import Progress
from logitgate_build.streams import (
    OffsetPastEndError,
    RateLimitBudget,
    RateLimitedError,
    Stream,
    open_stream,
)

RETRY_SECONDS = (1, 3, 9)
"""The pauses between attempts. An attempt that gets further starts the sequence again."""


def download(source: RemoteSource, part: Path, pin: Pin | None, progress: Progress) -> Pin:
    """Completes the download at `part` and returns its pin, which must match `pin` if given.

    An interrupted download is kept for the next attempt. One with the wrong content is removed.
    """
    resumed = _size(part) > 0
    _transfer(source, part, pin.bytes if pin else None, progress)
    progress(f"Verifying {file_name(source)}", 0, None)
    found = Pin.of(part)
    if pin is None or found == pin:
        return found
    part.unlink()
    if resumed:  # The bad bytes may have come from the earlier attempt, so start afresh.
        return download(source, part, pin, progress)
    raise mismatch(source, found, pin)


def mismatch(name: object, found: Pin, pinned: Pin) -> BuildError:
    return BuildError(
        f"{name} has sha256 {found.sha256} ({found.bytes:,} bytes), but the manifest pins "
        f"{pinned.sha256} ({pinned.bytes:,} bytes)",
        "if the change is meant, run logitgate pin",
    )


def require_space(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise BuildError(
            f"the disk of {folder} has {free / 1e6:,.0f} MB free and "
            f"{needed / 1e6:,.0f} MB are needed",
            "use a smaller model, as a build's disk cannot grow"
            if "CODEBUILD_BUILD_ID" in os.environ
            else "free some space, or set LOGITGATE_CACHE to a folder on another disk",
        )


def _transfer(source: RemoteSource, part: Path, size: int | None, progress: Progress) -> None:
    furthest, failures, budget = _size(part), 0, RateLimitBudget(progress)
    while _size(part) != size:
        try:
            with open_stream(source, _size(part)) as stream:
                _write(source, stream, part, size, progress)
            return
        except OffsetPastEndError:
            part.unlink()
        except RateLimitedError as refusal:
            budget.wait(refusal)
        except TransferInterruptedError as error:
            if _size(part) > furthest:
                furthest, failures = _size(part), 0
            if failures == len(RETRY_SECONDS):
                raise BuildError(
                    f"the download stopped after {_size(part):,} bytes ({error})",
                    "check the connection and try again, which resumes it",
                ) from None
            time.sleep(RETRY_SECONDS[failures])
            failures += 1


def _write(
    source: RemoteSource, stream: Stream, part: Path, size: int | None, progress: Progress
) -> None:
    total, done = size or stream.total, stream.start
    chunk = next(stream.chunks, b"")
    # These checks come before the first write, so that an error page costs no earlier progress.
    if done == 0 and (found := wrong_content(chunk)):
        raise BuildError(f"{source} is {found.kind}", found.fix)
    if size and stream.total not in (None, size):
        raise _wrong_size(source, f"{stream.total:,}", size)
    if done not in (0, _size(part)):
        raise BuildError(f"{source} resumed at the wrong byte", f"remove {part} and try again")
    require_space(part.parent, (total or 0) - _size(part))
    with part.open("ab" if done else "wb") as file:
        while chunk:
            done += len(chunk)
            if size and done > size:
                part.unlink()
                raise _wrong_size(source, f"over {size:,}", size)
            file.write(chunk)
            progress(f"Downloading {file_name(source)}", done, total)
            chunk = next(stream.chunks, b"")
    if total and done < total:
        raise TransferInterruptedError(f"{source} ended {total - done:,} bytes early")


def _wrong_size(source: RemoteSource, found: str, pinned: int) -> BuildError:
    return BuildError(
        f"{source} has {found} bytes, but the manifest pins {pinned:,}",
        "if the change is meant, run logitgate pin",
    )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
