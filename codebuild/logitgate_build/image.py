"""The image job: builds the adapter onto AWS's llama.cpp container and pushes it."""

import base64
import re
import subprocess
import tempfile
import time
from collections import deque
from pathlib import Path

import boto3

from logitgate_build.context import image_context, image_tag, private_repository, write_files
from logitgate_build.errors import BuildError

PULL_RETRY_SECONDS = (5, 30)
"""The public gallery allows one anonymous pull a second, and CodeBuild's addresses are shared."""


def build_image(*, adapter: Path, base: str, repository: str, tag: str) -> None:
    """`base` is the DLC by digest, and `repository` the URI of ours."""
    context = image_context(adapter)
    if (found := image_tag(context, base.partition("@")[2])) != tag:
        raise BuildError(f"these sources make image {found}, not {tag}; deploy again")
    for image in (base, repository):
        _log_in(image)
    _pull(base)
    with tempfile.TemporaryDirectory() as folder:
        write_files(context, Path(folder))
        # SageMaker refuses OCI manifests and indexes, which attestations would bring.
        docker_v2 = ["--provenance=false", "--sbom=false", "--output=type=docker"]
        names = [f"--build-arg=BASE={base}", f"--build-arg=TAG={tag}", f"--tag={repository}:{tag}"]
        _docker("build", *docker_v2, *names, folder)
    _docker("push", f"{repository}:{tag}")


def _log_in(image: str) -> None:
    if repository := private_repository(image):
        ecr = boto3.client("ecr", region_name=repository[1])
        token = ecr.get_authorization_token()["authorizationData"][0]["authorizationToken"]
        user, _, password = base64.b64decode(token).decode().partition(":")
        _docker(
            "login", f"--username={user}", "--password-stdin", image.split("/")[0], stdin=password
        )


def _pull(image: str) -> None:
    for pause in PULL_RETRY_SECONDS:
        try:
            return _docker("pull", image)
        except BuildError:
            time.sleep(pause)
    return _docker("pull", image)


def _docker(*arguments: str, stdin: str = "") -> None:
    """Passes the output on to the log, and keeps the lines that say why it failed."""
    causes: deque[str] = deque(maxlen=3)
    line = ""
    with subprocess.Popen(
        ["docker", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdin and process.stdout
        with process.stdin:
            process.stdin.write(stdin)
        for line in process.stdout:
            print(line, end="", flush=True)
            if re.search(r"\berror\b", line, re.IGNORECASE):
                causes.append(line.strip()[:250])
    if process.returncode:
        raise BuildError(f"docker {arguments[0]} failed: {' | '.join(causes) or line.strip()}")
