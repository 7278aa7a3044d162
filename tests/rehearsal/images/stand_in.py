"""An image with the layout of AWS's llama.cpp container, on this machine's Linux.

llama.cpp lies in /opt/llama.cpp/bin with plug-in backends. There are no headers and no compiler.
"""

import io
import os
import shutil
import ssl
import subprocess
import tarfile
from pathlib import Path

from benchmarks.llama_build import build_llama
from tests.rehearsal.images.base_system import base_system
from tests.support.file_server import Answer

_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_FILES = Path(__file__).with_name("files")


def push_stand_in(engine, web):
    """Returns the runtime's entry for a manifest. `web` serves the source archive."""
    llama = build_llama(os.getenv("LOGITGATE_TEST_LLAMA_RELEASE"), plugins=True)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(llama / "include", "llama.cpp-vendored/include")
    web.routes["/vendored.tar.gz"] = Answer(packed.getvalue())

    container = engine.buildah("from", "scratch")
    root = Path(engine.buildah("mount", container))
    subprocess.run(["cp", "-a", f"{base_system()}/.", root], check=True)
    shutil.copytree(llama / "lib", root / "opt/llama.cpp/bin", symlinks=True)
    shutil.copytree(_FILES, root / "usr/bin", dirs_exist_ok=True)
    record = f"llama.cpp vendored {web.url}/vendored.tar.gz\n"
    (root / "root/THIRD_PARTY_SOURCE_CODE_URLS").write_text(record)
    # The build reaches the package indexes as this machine does.
    shutil.copy(ssl.get_default_verify_paths().cafile or _CERTIFICATES, root / _CERTIFICATES[1:])
    if index := os.getenv("PIP_INDEX_URL"):
        (root / "etc/pip.conf").write_text(f"[global]\nindex-url = {index}\n")
    variables = {
        "PATH": "/opt/llama.cpp/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LD_LIBRARY_PATH": "/opt/llama.cpp/bin",
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PIP_CERT": _CERTIFICATES,
    }
    settings = [f"--env={key}={value}" for key, value in variables.items()]
    engine.buildah("config", *settings, '--entrypoint=["/usr/bin/serve"]', container)
    repository, tag = f"{engine.registry}/llama-cpp", "server-sagemaker-cpu-v1"
    engine.buildah("commit", "--format=docker", "--rm", container, "stand-in")
    digest = engine.folder / "digest"
    engine.buildah(
        "push", "--tls-verify=false", f"--digestfile={digest}", "stand-in", f"{repository}:{tag}"
    )
    return {"repository": repository, "tag": tag, "digest": digest.read_text()}
