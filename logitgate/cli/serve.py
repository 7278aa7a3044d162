"""`logitgate serve`"""

from contextlib import closing
from dataclasses import replace
from typing import Annotated

from typer import Option

from logitgate.cli import options
from logitgate.cli.display import say, warn
from logitgate.terminal import DEFAULT_MANIFESTS
from logitgate_adapter.contract.settings import Settings


def serve(
    model: options.Model = None,
    gguf: options.Gguf = None,
    prompt: options.Prompt = None,
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 takes a free one.")] = 8080,
    cpu: Annotated[bool, Option("--cpu", help="Leave the GPU unused.")] = False,
    threads: options.Threads = None,
    max_tokens: Annotated[
        int, Option(min=256, help="The longest prompt, in tokens.")
    ] = Settings.max_tokens,
    cache_mb: Annotated[int, Option(min=0, help="Memory for saved prefixes.")] = Settings.cache_mb,
    max_wait_ms: Annotated[
        int, Option(min=0, help="Refuse a request that would wait longer.")
    ] = Settings.max_wait_ms,
    time_limit_ms: Annotated[
        int, Option(min=1, help="Refuse a request that would take longer.")
    ] = Settings.time_limit_ms,
    log_text: Annotated[bool, Option("--log-text", help="Log each row's text too.")] = False,
    manifests: options.Manifests = DEFAULT_MANIFESTS,
) -> None:
    """Run the container's server on 127.0.0.1. Its log goes to stdout, as JSON lines."""
    from logitgate.cli.targets import CommandTarget
    from logitgate.models.local import start_service, warnings_of
    from logitgate_adapter.contract.log_stream import STDOUT, LogStream
    from logitgate_adapter.contract.release import Device
    from logitgate_adapter.contract.telemetry import Telemetry

    local = CommandTarget(manifests=manifests, model=model, gguf=gguf, prompt=prompt).local_model()
    if cpu:
        local = replace(local, release=replace(local.release, device=Device.CPU))
    settings = Settings(
        threads=threads,
        max_tokens=max_tokens,
        cache_mb=cache_mb,
        max_wait_ms=max_wait_ms,
        time_limit_ms=time_limit_ms,
    )
    from logitgate_adapter.http import server  # Only now is the extra known to be installed.

    with server.bind("127.0.0.1", port) as listener, closing(LogStream(STDOUT)) as log:
        say(f"Loading {local.release.model}; Ctrl-C stops the server")
        telemetry = Telemetry(log, log_text=log_text)
        service = start_service(local, settings, telemetry)
        warn(*warnings_of(local, service))
        server.serve(service, listener)
