"""`logitgate chat`"""

import json
import sys
from typing import Annotated, Any

from typer import Argument, Option

from logitgate.cli import options
from logitgate.cli.display import note, without_controls
from logitgate.errors import InputError
from logitgate.terminal import DEFAULT_MANIFESTS


def chat(
    message: Annotated[str, Argument(help="What to say; - for standard input.")],
    system: Annotated[str | None, Option(metavar="TEXT", help="A system message.")] = None,
    max_tokens: Annotated[int, Option(min=1, help="The longest answer, in tokens.")] = 1024,
    temperature: Annotated[
        float | None, Option(min=0, help="The sampling temperature. [default: the server's]")
    ] = None,
    url: options.Url = None,
    endpoint: options.Endpoint = None,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
    as_json: options.Json = False,
) -> None:
    """Stream an answer from a chat endpoint or a llama-server. --json prints a chunk per line."""
    from logitgate.chat import stream
    from logitgate.client.sagemaker import locate
    from logitgate.files.text import decode

    if bool(url) == bool(endpoint):
        raise InputError("give one target: --url or --endpoint")
    text = decode(sys.stdin.buffer.read(), "stdin") if message == "-" else message
    if not text.strip():
        raise InputError("the message is empty", "give some text")
    turns = {"system": system, "user": text}
    request: dict[str, Any] = {
        "messages": [{"role": role, "content": said} for role, said in turns.items() if said],
        "max_tokens": max_tokens,
    } | ({} if temperature is None else {"temperature": temperature})
    if endpoint:
        parts = stream.endpoint_parts(locate(endpoint, manifests, kind="chat"), request)
    else:
        parts = stream.url_parts(url or "", request)
    cut_short = False
    for chunk in stream.chunks(parts):
        choice: dict[str, Any] = next(iter(chunk["choices"]), {})
        cut_short |= choice.get("finish_reason") == "length"
        if as_json:
            print(json.dumps(chunk), flush=True)
        else:
            print(
                without_controls(choice.get("delta", {}).get("content") or ""), end="", flush=True
            )
    if not as_json:
        print(flush=True)
    if cut_short:
        note("the answer reached its limit; raise --max-tokens")
