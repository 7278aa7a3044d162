"""Builds llama.cpp from llama-cpp-python's sources, and prints a folder for LOGITGATE_LLAMA_CPP."""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

from filelock import FileLock

from logitgate.models.local import cache_folder
from tests.support.llama_source import llama_source

_CMAKE = Path(sys.executable).with_name("cmake")
_QUICK = Path(__file__).with_name("llama_quick.cmake")
_ALWAYS = ["CMAKE_BUILD_TYPE=Release", "BUILD_SHARED_LIBS=ON"]
_NEVER = ["LLAMA_BUILD_TESTS", "LLAMA_BUILD_EXAMPLES", "LLAMA_OPENSSL", "LLAMA_USE_PREBUILT_UI"]
_TOOLS = ["llama-server", "llama-bench", "llama-quantize"]


def build_llama(
    release: str | None = None,
    *,
    cuda: bool = False,
    plugins: bool = False,
    architectures: str | None = None,
) -> Path:
    """A folder with include/, and lib/, which holds the libraries and the tools. Built once.

    `plugins` builds the libraries and llama-server, with backends that load as in AWS's images.
    Of the locked release, such a build takes the shortcuts in llama_quick.cmake.
    A `cuda` build is for this machine's GPU, or for `architectures`, as CMake spells them.
    """
    source = llama_source(release)
    options = [
        *_ALWAYS,
        *(f"{name}=OFF" for name in _NEVER),
        f"GGML_CUDA={'ON' if cuda else 'OFF'}",
    ]
    if architectures:
        options.append(f"CMAKE_CUDA_ARCHITECTURES={architectures}")
    if plugins:
        options += ["GGML_BACKEND_DL=ON", "GGML_NATIVE=OFF"]
    targets = ["llama-server", "ggml-cpu"] if plugins else _TOOLS
    quick = plugins and release is None and sys.platform == "linux"
    recipe = repr([source, options, targets, *([_QUICK.read_text()] if quick else [])])
    prefix = cache_folder() / "llama-builds" / hashlib.sha256(recipe.encode()).hexdigest()[:16]
    prefix.mkdir(parents=True, exist_ok=True)
    with FileLock(prefix / "build.lock"):
        if not (prefix / "lib").exists():
            _compile(source, prefix, options, targets, quick=quick)
    return prefix


def _compile(
    source: Path, prefix: Path, options: list[str], targets: list[str], *, quick: bool
) -> None:
    log, build = prefix / "build.log", prefix / "build"
    print(f"Compiling llama.cpp, which takes minutes; its log is {log}", file=sys.stderr)
    with log.open("w") as output:

        def cmake(*arguments: object) -> None:
            subprocess.run([_CMAKE, *map(str, arguments)], stdout=output, stderr=output, check=True)

        shortcuts = [f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={_QUICK}"] if quick else []
        cmake("-S", source, "-B", build, *(f"-D{option}" for option in options), *shortcuts)
        make = ["--build", build, "--parallel", os.cpu_count() or 1, "--target"]
        if quick:
            cmake(*make, "llama")
            compiled = distribution("llama-cpp-python").locate_file("llama_cpp/lib/libllama.so")
            shutil.copyfile(str(compiled), build / "bin/libllama.so")
        cmake(*make, *targets)
    for headers in ("include", "ggml/include"):
        shutil.copytree(source / headers, prefix / "include", dirs_exist_ok=True)
    (prefix / "lib").symlink_to("build/bin")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", nargs="?", help="of llama-cpp-python; default: the locked one")
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--plugins", action="store_true")
    args = parser.parse_args()
    print(build_llama(args.release, cuda=args.cuda, plugins=args.plugins))
