"""The container's entry point. SageMaker starts it with the single argument `serve`."""

import argparse
import os
import signal
import sys
from contextlib import closing
from pathlib import Path

from logitgate_adapter.contract.errors import StartupError
from logitgate_adapter.contract.log_stream import STDOUT, LogStream
from logitgate_adapter.contract.release import MODEL_FILE, RELEASE_FILE, Release
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import (
    VARIANT_VARIABLE,
    Telemetry,
    Variant,
    print_line,
)
from logitgate_adapter.engine.scorer import Scorer
from logitgate_adapter.http.server import bind, serve
from logitgate_adapter.llama.binding import load_binding
from logitgate_adapter.self_test import self_test
from logitgate_adapter.service import Service


def main() -> int:
    parser = argparse.ArgumentParser(prog="logitgate_adapter", description=__doc__)
    parser.add_argument(
        "command",
        choices=["serve", "check", "self-test"],
        help="check: load llama.cpp and exit. self-test: score one row with any model.gguf",
    )
    parser.add_argument("--release", type=Path, default=Path("/opt/ml/model"))
    parser.add_argument("--binding", type=Path, default=Path("/opt/logitgate/binding"))
    parser.add_argument("--libraries", type=Path, default=Path("/opt/llama.cpp/bin"))
    parser.add_argument("--host", default="0.0.0.0")
    parser.add_argument("--port", type=int, default=os.getenv("SAGEMAKER_BIND_TO_PORT", "8080"))
    args = parser.parse_args()
    variant = os.getenv(VARIANT_VARIABLE, Variant.PRODUCTION)
    # Process 1 ignores signals that have no handler, so install one before the slow model load.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        binding = load_binding(args.binding, args.libraries)
        if args.command == "check":
            return 0
        if args.command == "self-test":
            Telemetry(print_line).event(
                "self_test", **self_test(binding, args.release / MODEL_FILE)
            )
            return 0
        settings = Settings.from_environment(os.environ)
        release = Release.read(args.release / RELEASE_FILE)
        with bind(args.host, args.port) as listener:
            image = os.getenv("LOGITGATE_IMAGE")
            heads = {sha256: args.release / path for sha256, path in release.heads.items()}
            gguf = args.release / MODEL_FILE
            scorer = Scorer(binding, gguf, release, settings, image=image, heads=heads)
            with closing(LogStream(STDOUT)) as log:
                telemetry = Telemetry(log, log_text=settings.log_text, variant=variant)
                serve(Service(scorer, settings, telemetry), listener)
    except StartupError as error:
        Telemetry(print_line, variant=variant).event("startup_failed", error=str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
