"""`logitgate pin`"""

import json
from typing import Annotated

from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import progress_display, warn
from logitgate.errors import InputError
from logitgate.terminal import DEFAULT_MANIFESTS


def pin(
    name: Annotated[str, Argument(help="The model or runtime to add or update.")],
    reference: Annotated[
        str | None,
        Argument(
            help="hf://OWNER/REPO[@REVISION][/FILE], OWNER/REPO[:QUANTIZATION], an https:// or "
            "s3:// address, a file or folder, or REGISTRY/REPOSITORY:TAG. Without it, the entry's "
            "present source."
        ),
    ] = None,
    licence: Annotated[
        str | None, Option("--license", help="A model's licence, if the hub declares none.")
    ] = None,
    prompt: Annotated[
        str | None,
        Option(help="A model's prompt version. Without it, the one that suits the file."),
    ] = None,
    quantization: Annotated[
        str | None, Option(help="The quantization to convert to, or to find in a repository.")
    ] = None,
    hardware: Annotated[
        str | None, Option(help="A runtime's hardware: cpu, cuda or graviton.")
    ] = None,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
    upload: Annotated[
        str | None,
        Option(metavar="s3://BUCKET/PREFIX", help="Store the model in S3, and pin that copy."),
    ] = None,
    kms_key: Annotated[
        str | None,
        Option(metavar="ARN", help="The key that encrypts the upload. Without it, the bucket's."),
    ] = None,
    any_architecture: Annotated[
        bool,
        Option("--any-architecture", help="Pin a model that this machine's llama.cpp cannot load."),
    ] = False,
) -> None:
    """Resolve a model or an image and write its pin, keeping the file's comments."""
    from logitgate.models import pinning

    if not manifests.is_dir():
        raise InputError(f"{manifests} is not a folder", "make it, or pass --manifests")
    if pinning.is_runtime(manifests, name, reference) or (hardware and pinning.is_image(reference)):
        if licence or prompt or quantization:
            raise InputError("--license, --prompt and --quantization apply only to a model")
        if upload or kms_key or any_architecture:
            raise InputError("--upload, --kms-key and --any-architecture apply only to a model")
        pinned = pinning.pin_runtime(manifests, name, reference, hardware)
    else:
        if hardware:
            raise InputError("--hardware applies only to an image: REGISTRY/REPOSITORY:TAG")
        with progress_display() as progress:
            pinned = pinning.pin_model(
                manifests,
                name,
                reference,
                licence=licence,
                prompt=prompt,
                quantization=quantization,
                progress=progress,
                upload=upload,
                kms_key=kms_key,
                any_architecture=any_architecture,
            )
    warn(*pinned.warnings)
    if as_json:
        report = {"name": name, "file": str(pinned.file), "changed": pinned.changed}
        print(json.dumps(report | pinned.entry | {"warnings": pinned.warnings}))
        return
    print(f"Pinned {name} in {pinned.file}" if pinned.changed else f"{name} is up to date")
    for key, value in pinned.entry.items():
        if not isinstance(value, dict):
            print(f"  {key}: {value}")
