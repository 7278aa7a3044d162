"""Compiles and loads the cffi module through which the adapter calls llama.cpp.

llama.cpp's structs change from one build to the next, and a binding written for another build
corrupts memory silently. So the module is compiled against the headers of the very libraries that
it loads: `python -m logitgate_adapter.llama.binding HEADERS LIBRARIES OUTPUT` in an image, and on
first use on a laptop.
"""

import hashlib
import importlib.util
import os
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cffi

from logitgate_adapter.contract.errors import StartupError

_MODULE = "_logitgate_llama"
_MODULE_FILE = _MODULE + sysconfig.get_config_var("EXT_SUFFIX")
_SPINS = "GOMP_SPINCOUNT"
_API = Path(__file__).with_name("llama_api.h")
_GLUE = Path(__file__).with_name("llama_glue.c")


@dataclass(frozen=True)
class Binding:
    """The loaded cffi module, with the folders that it and llama.cpp's libraries came from."""

    ffi: Any
    lib: Any
    folder: Path
    libraries: Path

    def text(self, pointer: Any) -> str:
        return str(self.ffi.string(pointer).decode(errors="replace")) if pointer else ""

    def take_errors(self) -> str:
        """Returns the errors that llama.cpp has logged since the last call, and clears them."""
        errors = self.text(self.lib.logitgate_errors)
        self.lib.logitgate_errors[0] = b"\0"
        return " ".join(errors.split()) or "llama.cpp gave no reason"


def compile_binding(headers: Path, libraries: Path, output: Path) -> None:
    builder = cffi.FFI()
    builder.cdef(_API.read_text())
    builder.set_source(
        _MODULE,
        _GLUE.read_text(),
        include_dirs=[str(headers)],
        library_dirs=[str(libraries)],
        libraries=["llama", "ggml", "ggml-base"],
        extra_compile_args=["-Wno-deprecated-declarations"],
        extra_link_args=[f"-Wl,-rpath,{libraries}"],
    )
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output) as scratch:
        try:
            compiled = builder.compile(tmpdir=scratch)
        except cffi.VerificationError as error:
            raise StartupError(
                f"cannot compile the llama.cpp binding ({error})",
                "it needs a C compiler, Python's headers (python3-dev on Debian) and llama.cpp "
                "b10433 or later",
            ) from None
        os.replace(compiled, output / _MODULE_FILE)


@contextmanager
def _brief_spinning() -> Iterator[None]:
    """Sets how long OpenMP's threads spin before they sleep, which it reads when it is loaded.

    By default they spin for milliseconds. On a busy machine, that takes the core from the very
    thread that they wait for.
    """
    unset = not os.environ.keys() & {_SPINS, "OMP_WAIT_POLICY"}
    if unset:
        os.environ[_SPINS] = "3000"
    try:
        yield
    finally:
        if unset:
            os.environ.pop(_SPINS, None)


@_brief_spinning()
def load_binding(folder: Path, libraries: Path) -> Binding:
    """Loads a compiled module and llama.cpp's backends."""
    spec = importlib.util.spec_from_file_location(_MODULE, folder / _MODULE_FILE)
    assert spec and spec.loader
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise StartupError(
            f"cannot load the llama.cpp binding: {error}",
            "compile it again against these llama.cpp libraries",
        ) from None
    lib = module.lib
    lib.logitgate_capture_log()
    # AWS's images ship backends as plug-ins, and llama.cpp would look for them beside Python.
    if not lib.ggml_backend_dev_count():
        lib.ggml_backend_load_all_from_path(os.fsencode(libraries))
    if not lib.ggml_backend_dev_count():
        raise StartupError(
            f"no llama.cpp backend in {libraries} loads on this machine",
            "use a build of llama.cpp for this hardware",
        )
    lib.llama_backend_init()
    return Binding(module.ffi, lib, folder, libraries)


def cached_binding(headers: Path, libraries: Path, cache: Path) -> Binding:
    """Loads the module for these headers and libraries, compiling it if the cache lacks it."""
    key = hashlib.sha256(os.fsencode(libraries) + cffi.__version__.encode())
    for source in [_API, _GLUE, headers / "llama.h", *sorted(headers.glob("gg*.h"))]:
        key.update(source.read_bytes())
    folder = cache / key.hexdigest()[:16]
    if not (folder / _MODULE_FILE).exists():
        compile_binding(headers, libraries, folder)
    return load_binding(folder, libraries)


if __name__ == "__main__":
    compile_binding(*map(Path, sys.argv[1:4]))
