"""Checks the tools that set-up needs, before minutes go into a build that cannot finish."""

import os
import shutil
import subprocess
import sys
import sysconfig


def missing(compiling: bool) -> "list[str]":
    needs = []
    if tuple(sys.version_info) < (3, 11):
        needs.append("Python 3.11 or later; name it with make PYTHON=python3.12")
    elif compiling and not os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")):
        needs.append("Python's headers: python3-dev on Debian, python3-devel on Fedora")
    if compiling and not any(map(shutil.which, [os.getenv("CXX", "c++"), "g++", "clang++"])):
        needs.append("a C++ compiler: xcode-select --install on a Mac, build-essential on Debian")
    node = shutil.which("npm") and shutil.which("node")
    if not node or int(subprocess.check_output([node, "--version"])[1:].split(b".")[0]) < 20:
        needs.append("Node 20 or later, with npm")
    return needs


if __name__ == "__main__":
    sys.exit(
        "\n".join("logitgate needs " + need for need in missing("--compile" in sys.argv)) or None
    )
