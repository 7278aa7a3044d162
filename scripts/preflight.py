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
    if node_version() < 20:
        needs.append("Node 22 or later, with npm")
    return needs


def node_version() -> int:
    """Returns Node's major version, or 0 if Node or npm is missing."""
    node = shutil.which("npm") and shutil.which("node")
    return int(subprocess.check_output([node, "--version"])[1:].split(b".")[0]) if node else 0


if __name__ == "__main__":
    compiling = "--compile" in sys.argv
    if not compiling and 20 <= node_version() < 22:
        print("This Node works, but the CDK no longer supports it. Move to Node 22 when you can.")
    sys.exit("\n".join("logitgate needs " + need for need in missing(compiling)) or None)
