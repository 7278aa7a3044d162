"""`logitgate fetch`"""

import json
from typing import Annotated

from typer import Argument

from logitgate.cli import options
from logitgate.cli.display import progress_display
from logitgate.terminal import DEFAULT_MANIFESTS


def fetch(
    model: Annotated[str, Argument(help="A name from models.yaml.")],
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Download and verify a model, and print the path of its GGUF."""
    from logitgate.models.local import fetch_model

    with progress_display() as progress:
        local = fetch_model(manifests, model, progress)
    report = {"path": str(local.gguf), "sha256": local.release.sha256, "bytes": local.release.bytes}
    print(json.dumps({"model": model, **report}) if as_json else local.gguf)
