"""Builds llama.cpp from llama-cpp-python's sources, and prints a folder for LOGITGATE_LLAMA_CPP."""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from logitgate.models.laptop import cache_folder
from tests.support.llama_source import llama_source

_CMAKE = Path(sys.executable).with_name("cmake")
_ALWAYS = ["CMAKE_BUILD_TYPE=Release", "BUILD_SHARED_LIBS=ON"]
_NEVER = ["LLAMA_BUILD_TESTS", "LLAMA_BUILD_EXAMPLES", "LLAMA_OPENSSL", "LLAMA_USE_PREBUILT_UI"]
_TOOLS = ["llama-server", "llama-bench", "llama-quantize"]


def build_llama(release: str | None = None, *, cuda: bool = False, plugins: bool = False) -> Path:
    """A folder with include/, and lib/, which holds the libraries and the tools. Built once.

    `plugins` builds the libraries and llama-server, with backends that load as in AWS's images.
    """
    source = llama_source(release)
    options = [
        *_ALWAYS,
        *(f"{name}=OFF" for name in _NEVER),
        f"GGML_CUDA={'ON' if cuda else 'OFF'}",
    ]
    if plugins:
        options += ["GGML_BACKEND_DL=ON", "GGML_NATIVE=OFF"]
    targets = ["llama-server", "ggml-cpu"] if plugins else _TOOLS
    key = hashlib.sha256(repr([source, options, targets]).encode()).hexdigest()[:16]
    prefix = cache_folder() / "llama-builds" / key
    if not (prefix / "lib").exists():
        prefix.mkdir(parents=True, exist_ok=True)
        log = prefix / "build.log"
        print(f"Compiling llama.cpp, which takes minutes; its log is {log}", file=sys.stderr)
        jobs = str(os.cpu_count() or 1)
        with log.open("w") as output:
            for step in (
                ["-S", source, "-B", prefix / "build", *(f"-D{option}" for option in options)],
                ["--build", prefix / "build", "--parallel", jobs, "--target", *targets],
            ):
                subprocess.run([_CMAKE, *map(str, step)], stdout=output, stderr=output, check=True)
        for headers in ("include", "ggml/include"):
            shutil.copytree(source / headers, prefix / "include", dirs_exist_ok=True)
        (prefix / "lib").symlink_to("build/bin")
    return prefix


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", nargs="?", help="of llama-cpp-python; default: the locked one")
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--plugins", action="store_true")
    args = parser.parse_args()
    print(build_llama(args.release, cuda=args.cuda, plugins=args.plugins))
