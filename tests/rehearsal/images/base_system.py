"""A small Linux for the rehearsal's base image. Running this module makes it ahead of the tests."""

import platform
import shutil
import subprocess

from filelock import FileLock

from logitgate.models.local import cache_folder

_PACKAGES = "ca-certificates,libgomp1,nginx-light,python3,python3-venv"


def base_system():
    """Its folder. It is of the same release as the host, which compiled llama.cpp. Made once."""
    host = platform.freedesktop_os_release()
    folder = cache_folder() / "stand-ins" / host["VERSION_CODENAME"]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            _bootstrap(host, unfinished := folder.with_suffix(".part"))
            unfinished.rename(folder)
    return folder


def _bootstrap(host, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    parts = "main,universe" if host["ID"] == "ubuntu" else "main"
    options = ["--variant=minbase", f"--components={parts}", f"--include={_PACKAGES}"]
    command = ["debootstrap", *options, host["VERSION_CODENAME"], folder]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, done.stdout[-2000:]
    for unused in ("var/cache/apt/archives", "usr/share/doc", "usr/share/locale", "dev"):
        shutil.rmtree(folder / unused)


if __name__ == "__main__":
    base_system()
