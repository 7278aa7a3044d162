"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

DEFAULT_MANIFESTS = Path("manifests")

Manifests = Annotated[Path, Option(metavar="DIR", help="The manifest folder.")]
Json = Annotated[bool, Option("--json", help="Report as JSON.")]
Model = Annotated[str | None, Option(metavar="NAME", help="Run this model of the manifest here.")]
Gguf = Annotated[Path | None, Option(metavar="FILE", help="Run this GGUF here, without a pin.")]
Prompt = Annotated[
    str | None,
    Option(metavar="VERSION", help="The prompt version for --gguf. [default: direct-options-v1]"),
]
Url = Annotated[str | None, Option("--url", metavar="URL", help="Ask the server at this address.")]
Endpoint = Annotated[
    str | None, Option(metavar="ENV/NAME", help="Ask this endpoint, or one by its SageMaker name.")
]
