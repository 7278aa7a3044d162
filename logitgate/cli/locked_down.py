"""`logitgate mirror` and `logitgate image-context`"""

import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from logitgate.cli import options
from logitgate.cli.display import progress_display
from logitgate.errors import InputError, suggest
from logitgate.terminal import DEFAULT_MANIFESTS


def mirror(
    environment: Annotated[str, Argument(help="An environment that has builds.sources.")],
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Copy the models and llama.cpp's source that an environment's builds need to S3."""
    from logitgate.manifest import load_manifest
    from logitgate.manifest.load import known_environment
    from logitgate.models.upload import mirror_sources

    manifest = load_manifest(manifests)
    with progress_display() as progress:
        copies = dict(mirror_sources(manifest, known_environment(manifest, environment), progress))
    lines = [f"{address} holds {name}" for name, address in copies.items()]
    text = "\n".join(lines) or f"{environment} needs no copies"
    print(json.dumps({"copies": list(dict.fromkeys(copies.values()))}) if as_json else text)


def image_context(
    runtime: Annotated[str, Argument(help="A name from runtimes.yaml.")],
    folder: Annotated[Path, Argument(help="A new or empty folder.")],
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Write the image's build context, to build in your own CI and pin by digest."""
    from logitgate.manifest import load_manifest
    from logitgate.releases.build_inputs import SCRIPT, write_context

    runtimes = load_manifest(manifests).runtimes
    if runtime not in runtimes:
        raise InputError(f'"{runtime}" is not in runtimes.yaml', suggest(runtime, runtimes))
    content, script = write_context(runtimes[runtime], folder), str(folder / SCRIPT)
    if as_json:
        print(json.dumps({"runtime": runtime, "context": content, "script": script}))
        return
    print(f"Wrote the context {content} to {folder}. Build and push it:")
    print(f"  sh {shlex.quote(script)} REGISTRY/NAME:{content}")
    print(f"  docker push REGISTRY/NAME:{content}")
    print(f"Then give {runtime} this key in runtimes.yaml:")
    print("  prebuilt: {repository: REGISTRY/NAME, digest: DIGEST}")
