"""`logitgate pin`"""

import json
from typing import Annotated

from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import progress_display
from logitgate.errors import InputError


def pin(
    name: Annotated[str, Argument(help="The model or runtime to add or update.")],
    reference: Annotated[
        str | None,
        Argument(
            help="hf://OWNER/REPO[@REVISION][/FILE], an https:// or s3:// address, a path, or "
            "REGISTRY/REPOSITORY:TAG. Without it, the entry's present source."
        ),
    ] = None,
    licence: Annotated[
        str | None, Option("--license", help="A model's licence, if the hub declares none.")
    ] = None,
    prompt: Annotated[str | None, Option(help="A model's prompt version.")] = None,
    quantization: Annotated[
        str | None, Option(help="The quantization of a model that is converted.")
    ] = None,
    hardware: Annotated[
        str | None, Option(help="A runtime's hardware: cpu, cuda or graviton.")
    ] = None,
    manifests: options.Manifests = options.DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Resolve a model or an image and write its pin, keeping the file's comments."""
    from logitgate.models import pinning

    if not manifests.is_dir():
        raise InputError(f"{manifests} is not a folder", "make it, or pass --manifests")
    if pinning.is_runtime(manifests, name, reference):
        if licence or prompt or quantization:
            raise InputError("--license, --prompt and --quantization apply only to a model")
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
            )
    if as_json:
        report = {"name": name, "file": str(pinned.file), "changed": pinned.changed}
        print(json.dumps(report | pinned.entry))
        return
    print(f"Pinned {name} in {pinned.file}" if pinned.changed else f"{name} is up to date")
    for key, value in pinned.entry.items():
        if not isinstance(value, dict):
            print(f"  {key}: {value}")
