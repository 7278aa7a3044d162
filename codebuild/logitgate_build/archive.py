"""Takes the GGUF out of a `model.tar.gz`. Names in the archive are never used as paths."""

import shutil
import tarfile
import zlib
from gzip import BadGzipFile
from pathlib import Path, PurePosixPath

from logitgate_build.download import require_space
from logitgate_build.errors import BuildError


def extract_gguf(archive: Path, target: Path, name: object) -> None:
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
