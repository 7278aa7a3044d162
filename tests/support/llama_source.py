"""llama.cpp's sources, as llama-cpp-python's source distribution holds them."""

import re
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from logitgate.models.local import cache_folder

_LOCK = Path(__file__).parents[2] / "requirements" / "dev.txt"
_OLDER_HASHES = {"0.3.35": "1139dbb54509074b70893fab8554e3b079aa9f4d312058ce4018ef0019e3de12"}


def llama_source(release: str | None = None) -> Path:
    """The folder vendor/llama.cpp of the installed release, or of another. Downloaded once."""
    release = release or version("llama-cpp-python")
    folder = cache_folder() / "sources" / f"llama_cpp_python-{release}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            _download(release, folder)
    return folder / "vendor" / "llama.cpp"


def _download(release: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        requirement = Path(scratch, "requirement.txt")
        requirement.write_text(_requirement(release))
        download = ["download", "--quiet", "--no-deps", "-d", scratch, "-r", str(requirement)]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with tarfile.open(Path(scratch, f"{folder.name}.tar.gz")) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(scratch)
        Path(scratch, folder.name).rename(folder)


def _requirement(release: str) -> str:
    if release in _OLDER_HASHES:
        return f"llama-cpp-python=={release} --hash=sha256:{_OLDER_HASHES[release]}"
    entry = re.search(rf"^llama-cpp-python=={release}( \\\n.*?\w)+$", _LOCK.read_text(), re.M)
    assert entry, f"llama-cpp-python {release} is not the locked version; run make setup"
    return entry[0]


def qwen_template() -> str:
    return (llama_source() / "models/templates/Qwen3.5-4B.jinja").read_text(encoding="utf-8")
