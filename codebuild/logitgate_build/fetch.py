"""Turns a source into a verified GGUF, in the same way on a laptop and in CodeBuild.

In the cache, `models/SHA256/model.gguf` only ever holds a verified file, and `work/` holds whatever
is unfinished. `models/SHA256/sources/` records which sources were seen to hold the model. A new
source is always read, because a new source with an old checksum is usually a half-edited pin, which
must not be mistaken for a roll to a new model.
"""

import errno
import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from gzip import BadGzipFile
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from logitgate_build.artifacts import (
    CONVERSION_INPUTS,
    PIPELINE_INPUTS,
    QUANTIZATIONS,
    Artifact,
    HubSource,
    LocalSource,
    Pin,
    Source,
    is_archive,
    source_id,
)
from logitgate_build.download import download, mismatch, require_space
from logitgate_build.errors import BuildError, NotFoundError
from logitgate_build.gguf_file import check_gguf, wrong_content
from logitgate_build.progress import Progress, silent


def fetch(artifact: Artifact, cache: Path, progress: Progress = silent) -> Path:
    """Returns the path of the pinned GGUF, verified on every call. A local GGUF is not copied."""
    source, pin = artifact.source, artifact.pin
    with _workspace(cache, pin.sha256, progress) as work:
        cached = cached_path(cache, pin)
        if cached.exists() and _record(cached, source).exists():
            progress("Verifying the cached model", 0, None)
            if (found := Pin.of(cached)) == pin:
                return cached
            if found.sha256 == pin.sha256:  # The file is right, so the manifest's size is not.
                raise mismatch(source, found, pin)
            cached.unlink()
        maker = _Maker(source, work, progress)
        gguf, found = maker.make(pin, artifact.quantization, artifact.inputs)
        if found != pin:
            shutil.rmtree(work)
            raise mismatch(maker.product, found, pin)
        return _publish(gguf, work, cached, source)


def discover(
    source: Source, cache: Path, progress: Progress = silent, quantization: str = QUANTIZATIONS[0]
) -> Artifact:
    """Fetches a source that has no pin yet into the cache, and returns what to pin."""
    with _workspace(cache, source_id(source), progress) as work:
        for leftover in work.iterdir():  # Without a pin, a partial file cannot be verified.
            leftover.unlink()
        maker = _Maker(source, work, progress)
        gguf, pin = maker.make(None, quantization, {})
        _publish(gguf, work, cached_path(cache, pin), source)
        return Artifact(source=source, pin=pin, quantization=quantization, inputs=maker.inputs)


class _Maker:
    """Downloads, unpacks or converts one source in its work folder."""

    def __init__(self, source: Source, work: Path, progress: Progress) -> None:
        self._source, self._work, self._progress = source, work, progress
        self._output = work / "model.part"
        self.product = str(source)
        self.inputs: dict[str, Pin] = {}

    def make(
        self, pin: Pin | None, quantization: str, inputs: Mapping[str, Pin]
    ) -> tuple[Path, Pin]:
        source, gguf, found = self._source, self._output, None
        if isinstance(source, LocalSource) and (inputs or source.path.is_dir()):
            self._convert(source, quantization, inputs if pin else None)
        elif isinstance(source, LocalSource) and not source.path.is_file():
            raise BuildError(f"{source} is not a file", "check the path")
        elif is_archive(source):
            self._unpack()
        elif isinstance(source, LocalSource):
            gguf = source.path
        elif isinstance(source, HubSource) and source.file is None:
            self._convert(source, quantization, inputs if pin else None)
        else:
            found = download(source, gguf, pin, self._progress)
        check_gguf(gguf, self.product)
        if found is None:
            self._progress("Verifying the model", 0, None)
        return gguf, found or Pin.of(gguf)

    def _unpack(self) -> None:
        source, download_path = self._source, self._work / "archive.part"
        if isinstance(source, LocalSource):
            archive = source.path
        else:
            archive = download_path
            download(source, archive, None, self._progress)
        self.product = f"the GGUF in {source}"
        self._progress("Unpacking the archive", 0, None)
        try:
            extract_gguf(archive, self._output, source)
        except BuildError:
            download_path.unlink(missing_ok=True)
            raise

    def _convert(
        self, source: HubSource | LocalSource, quantization: str, pins: Mapping[str, Pin] | None
    ) -> None:
        """Without `pins`, it finds out which of the optional files the source has."""
        # Imported late, as it loads numpy.
        from logitgate_build.convert import check_convertible, convert
        from logitgate_build.convert.pipeline import read_pipeline

        files: dict[str, Path] = {}

        def take(name: str) -> None:
            pin = (pins or {}).get(name)
            if isinstance(source, LocalSource):
                self.inputs[name] = self._local_input(path := source.path / name, pin)
            else:
                path = self._work / f"{name.replace('/', '-')}.part"
                self.inputs[name] = download(replace(source, file=name), path, pin, self._progress)
            files[name] = path

        # The small files come first, so that an unusable model costs no download of gigabytes.
        take("config.json")
        if check_convertible(files["config.json"]) == "bert":
            for name in PIPELINE_INPUTS:
                if pins is None:
                    with suppress(NotFoundError):
                        take(name)
                elif name in pins:
                    take(name)
            read_pipeline(files)
        for name in CONVERSION_INPUTS[1:]:
            take(name)
        self.product = f"the conversion of {source}"
        convert(files, self._output, quantization, self._progress)

    def _local_input(self, path: Path, pin: Pin | None) -> Pin:
        if not path.is_file():
            fix = f"check the path, as a conversion reads {', '.join(CONVERSION_INPUTS)}"
            raise NotFoundError(f"{path} is not a file", fix)
        with path.open("rb") as file:
            if wrong := wrong_content(file.read(512)):
                raise BuildError(f"{path} is {wrong.kind}", wrong.fix)
        self._progress(f"Verifying {path.name}", 0, None)
        found = Pin.of(path)
        if pin and found != pin:
            raise mismatch(path, found, pin)
        return found


def cached_path(cache: Path, pin: Pin) -> Path:
    return cache / "models" / pin.sha256 / "model.gguf"


def gguf_path(artifact: Artifact, cache: Path) -> Path:
    """Returns where an artifact's GGUF is, once it has been fetched or discovered."""
    source = artifact.source
    if isinstance(source, LocalSource) and source.path.is_file() and not is_archive(source):
        return source.path
    return cached_path(cache, artifact.pin)


def _record(cached: Path, source: Source) -> Path:
    return cached.parent / "sources" / source_id(source)


def _publish(gguf: Path, work: Path, cached: Path, source: Source) -> Path:
    """Moves a GGUF from the work folder into the cache, and records its source.

    A local GGUF stays where it is.
    """
    if gguf.parent == work:
        record = _record(cached, source)
        record.parent.mkdir(parents=True, exist_ok=True)
        with gguf.open("rb+") as file:
            os.fsync(file.fileno())
        gguf = gguf.replace(cached)
        record.touch()
    return gguf


@contextmanager
def _workspace(cache: Path, key: str, progress: Progress) -> Iterator[Path]:
    """Yields a locked work folder, which is kept after a failure for the next attempt."""
    work = cache / "work" / key
    try:
        work.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(work.with_suffix(".lock"))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            progress("Waiting for another process that is fetching this model", 0, None)
            lock.acquire()
        try:
            work.mkdir(exist_ok=True)
            yield work
            shutil.rmtree(work)
        finally:
            lock.release()
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "free some space and try again" if full else "check its permissions"
        raise BuildError(
            f"{error.filename or cache}: {error.strerror or error}",
            f"{fix}, or set LOGITGATE_CACHE to another folder",
        ) from None


def extract_gguf(archive: Path, target: Path, name: object) -> None:
    """Takes the GGUF out of a `model.tar.gz`. Names in the archive are never used as paths."""
    found: list[str] = []
    try:
        with tarfile.open(archive, "r|gz") as members:
            for member in filter(_is_gguf, members):
                found.append(member.name)
                if len(found) > 1:
                    raise BuildError(f"{name} holds {' and '.join(found)}", "pack one GGUF alone")
                require_space(target.parent, member.size)
                content = members.extractfile(member)
                assert content
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file, 1 << 20)
    except (tarfile.TarError, EOFError, zlib.error, BadGzipFile) as error:
        raise BuildError(
            f"{name} is not a whole .tar.gz archive ({error})", "pack it again"
        ) from None
    if not found:
        raise BuildError(f"{name} holds no .gguf file", "pack one, as a file and not a link")


def _is_gguf(member: tarfile.TarInfo) -> bool:
    path = PurePosixPath(member.name)
    # macOS's tar adds a "._" twin of each file for its attributes.
    return member.isfile() and path.suffix.lower() == ".gguf" and not path.name.startswith("._")
