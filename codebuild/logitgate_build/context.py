"""The image's build context, the tag that names it, and the check that an image was built of it."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from logitgate_build.errors import BuildError

_DOCKER = Path(__file__).with_name("docker")
_SOURCE_SUFFIXES = {".py", ".c", ".h", ".txt", ".yml"}
_PRIVATE_ECR = re.compile(
    r"(?P<account>\d{12})\.dkr\.ecr\.(?P<region>[a-z0-9-]+)\.amazonaws\.com(\.cn)?/(?P<name>[^@:]+)"
)

Files = Mapping[str, bytes]

LIST_FILES = """\
import hashlib, json, pathlib
home = pathlib.Path("/opt/logitgate")
paths = [home / "requirements.txt", *home.glob("logitgate_adapter/**/*")]
files = [it for it in paths if it.is_file() and "__pycache__" not in it.parts]
sums = {str(it.relative_to(home)): hashlib.sha256(it.read_bytes()).hexdigest() for it in files}
print(json.dumps({"files": sums}))
"""
"""A program that prints the checksum of each file that an image has from its context."""
_REBUILD = "run logitgate image-context, build that context as it is, and pin the new digest"


def source_files(folder: Path, prefix: str = "") -> Files:
    """Reads a folder's source files, so that every checkout gives the same bytes.

    It leaves out caches and editor files, and converts line endings to LF.
    """
    return {
        prefix + path.relative_to(folder).as_posix(): path.read_bytes().replace(b"\r\n", b"\n")
        for path in sorted(folder.rglob("[!.]*"))
        if path.is_file() and (path.suffix in _SOURCE_SUFFIXES or path.name == "Dockerfile")
    }


def image_context(adapter: Path) -> Files:
    """Returns the files of the image's build. `adapter` is the folder of logitgate_adapter."""
    return {**source_files(_DOCKER), **source_files(adapter, "logitgate_adapter/")}


def image_tag(context: Files, base_digest: str) -> str:
    contents = {name: hashlib.sha256(data).hexdigest() for name, data in context.items()}
    document = json.dumps([base_digest, contents], sort_keys=True)
    return hashlib.sha256(document.encode()).hexdigest()[:32]


def build_arguments(context: Files, base: str) -> list[str]:
    """Returns the options of `docker build` for this context, on the image `base` by digest."""
    # A pin has a marker where its version depends on the base's Python.
    pins = re.findall(r"^(\w.*?) \\$", context["requirements.txt"].decode(), re.MULTILINE)
    tag = image_tag(context, base.partition("@")[2])
    values = {"BASE": base, "TAG": tag, "PACKAGES": ", ".join(pins)}
    # SageMaker refuses OCI manifests and indexes, which attestations would bring. Since BuildKit
    # 0.31, the docker output has OCI's media types too, unless it is told otherwise.
    docker_v2 = ["--provenance=false", "--sbom=false", "--output=type=docker,oci-mediatypes=false"]
    return [*docker_v2, *(f"--build-arg={name}={value}" for name, value in values.items())]


def write_files(files: Files, folder: Path) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def private_repository(image: str) -> tuple[str, str, str] | None:
    """Returns the account, region and name of a private ECR repository, or None for any other."""
    match = _PRIVATE_ECR.match(image)
    return (match["account"], match["region"], match["name"]) if match else None


def check_labels(image: str, labels: Mapping[str, str], *, content: str, base_digest: str) -> None:
    """Raises unless the image says that it has this context's hash and this runtime."""
    made_from = labels.get("org.opencontainers.image.version")
    base = labels.get("org.opencontainers.image.base.name", "")
    if not made_from or "logitgate.packages" not in labels:
        raise BuildError(f"{image} was not built by the build.sh of a logitgate context", _REBUILD)
    if base.partition("@")[2] != base_digest:
        cause = f"{image} was built on {base}, but the manifest pins the runtime {base_digest}"
        raise BuildError(cause, _REBUILD)
    if made_from != content:
        raise BuildError(
            f"{image} was built from the context {made_from}, but this version of logitgate "
            f"writes {content}",
            _REBUILD,
        )


def check_files(image: str, found: Mapping[str, str], context: Files) -> None:
    """Raises unless what `LIST_FILES` found is the context's, since a label can outlive an edit."""
    wanted = {
        name: hashlib.sha256(data).hexdigest()
        for name, data in context.items()
        if name == "requirements.txt" or name.startswith("logitgate_adapter/")
    }
    if changed := sorted(name for name in {*wanted, *found} if wanted.get(name) != found.get(name)):
        names = ", ".join(changed[:3]) + (f" and {len(changed) - 3} more" if changed[3:] else "")
        raise BuildError(f"{image} differs from this version of logitgate in {names}", _REBUILD)
