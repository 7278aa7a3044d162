"""What a build reads: the address of each input once mirrors are applied, and the image's context.

The stacks, `doctor` and `logitgate mirror` all take these addresses from here.
"""

import shlex
from dataclasses import dataclass
from pathlib import Path

from logitgate.errors import InputError
from logitgate.manifest import Model, Runtime
from logitgate.manifest.environment import BuildSettings
from logitgate.releases import ADAPTER_FOLDER
from logitgate_build.artifacts import S3Source, parse_source
from logitgate_build.context import build_arguments, image_context, image_tag, write_files

SCRIPT = "build.sh"
_TEXT = """\
#!/bin/sh
# Builds logitgate's image from this folder. Options after the image's name go to docker build.
set -eu
image=${{1:?name the image: sh build.sh REGISTRY/NAME:TAG}}
shift
exec docker build \\
  {arguments} \\
  --tag="$image" "$@" "$(dirname -- "$0")"
"""


@dataclass(frozen=True, kw_only=True)
class ImageInputs:
    """What an image's build reads. Only one that `compiles` needs more than the image it pulls."""

    repository: str
    digest: str
    prebuilt: bool = False
    compiles: bool = False
    system_packages: str | None = None
    """The mirror, or None for the repositories that the runtime itself names."""
    llama_source: S3Source | None = None
    """The copy of llama.cpp's source, or None for the archive that the runtime itself names."""

    @property
    def pulled(self) -> str:
        return f"{self.repository}@{self.digest}"


def image_inputs(settings: BuildSettings, runtime: Runtime, *, adapter: bool) -> ImageInputs:
    """Returns the inputs of the runtime's image with the `adapter`, or of its unchanged copy."""
    if adapter and (image := runtime.prebuilt):
        return ImageInputs(repository=image.repository, digest=image.digest, prebuilt=True)
    host, _, name = runtime.repository.partition("/")
    repository = f"{settings.registry or host}/{name}"
    if not adapter:
        return ImageInputs(repository=repository, digest=runtime.digest)
    # Only the runtime knows its commit, so its digest names the archive.
    archive = f"llama.cpp/{runtime.digest.removeprefix('sha256:')}.tar.gz"
    return ImageInputs(
        repository=repository,
        digest=runtime.digest,
        compiles=True,
        system_packages=settings.system_packages,
        llama_source=_copy(settings.sources, archive) if settings.sources else None,
    )


def model_input(settings: BuildSettings, model: Model) -> Model:
    """Returns the entry that a build fetches: the model's own, or that of its finished GGUF's copy.

    A model that is in S3 already has no copy.
    """
    if not settings.sources or isinstance(parse_source(model.source), S3Source):
        return model
    source = str(_copy(settings.sources, f"{model.sha256}.gguf"))
    changes = {"source": source, "convert": None, "kms_key": settings.sources_kms_key}
    return model.model_copy(update=changes)


def _copy(sources: str, name: str) -> S3Source:
    bucket, _, key = f"{sources}/{name}".removeprefix("s3://").partition("/")
    return S3Source(bucket, key)


def write_context(runtime: Runtime, folder: Path) -> str:
    """Writes the context and a script that builds it into a new folder, and returns its hash."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        cause = f"{folder} is not an empty folder, and a leftover file would enter the image"
        raise InputError(cause, "remove it, or name another")
    context = image_context(ADAPTER_FOLDER)
    arguments = build_arguments(context, f"{runtime.repository}@{runtime.digest}")
    script = _TEXT.format(arguments=" \\\n  ".join(map(shlex.quote, arguments)))
    write_files({**context, SCRIPT: script.encode()}, folder)
    return image_tag(context, runtime.digest)
