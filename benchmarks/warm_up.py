"""What the warm-up's short batches cost at start and save in requests, on a GPU.

By default llama.cpp is built as a T4 gets it: with CUDA as a plug-in, and with only PTX for Turing,
which the driver has to compile.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

from benchmarks.engine import benchmark_model
from benchmarks.llama_build import build_llama
from logitgate.bulk.sample_rows import sample_row, words
from logitgate.models import local
from logitgate_adapter import service
from logitgate_adapter.contract.prompts import DEFAULT_PROMPT, EMBEDDING_PROMPTS
from logitgate_adapter.contract.release import Device
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry

STATE_WORDS = range(1, 601)
"""With states of these lengths, a prompt's batches take every length that they can have."""


@dataclass(frozen=True)
class ColdStart:
    ready_seconds: float
    request_seconds: dict[int, float]
    """The time of each request, by the number of words in its state."""


def cold_start(gguf: Path, prompt: str, short_batches: range) -> ColdStart:
    """Starts a service, and sends it one row of each length."""
    model = local.model_in_file(gguf, prompt)
    model = replace(model, release=replace(model.release, device=Device.CUDA))
    kind = "features" if prompt in EMBEDDING_PROMPTS else "decisions"
    local.local_binding()
    started = time.perf_counter()
    with patch.object(service, "SHORT_BATCH_TOKENS", short_batches):
        running = local.start_service(model, Settings(), Telemetry(None))
    ready, seconds = time.perf_counter() - started, {}
    with closing(running), asyncio.Runner() as runner:
        for count in STATE_WORDS:
            body = json.dumps({kind: [sample_row(count) | {"state": words(count, count)}]})
            started = time.perf_counter()
            runner.run(running.answer(body.encode()))
            seconds[count] = time.perf_counter() - started
    return ColdStart(ready, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gguf", type=Path, help="a model in place of the generated one")
    parser.add_argument("--prompt", default=DEFAULT_PROMPT)
    parser.add_argument("--architectures", default="75-virtual", help="as CMake spells them")
    args = parser.parse_args()
    prefix = build_llama(cuda=True, plugins=True, architectures=args.architectures)
    gguf = args.gguf or benchmark_model(build_llama(cuda=True) / "lib")
    # A new instance has no compiled kernels, in its process or in the driver's cache on disk.
    os.environ |= {"LOGITGATE_LLAMA_CPP": str(prefix), "CUDA_CACHE_DISABLE": "1"}
    for name, batches in {"without": range(0), "with": service.SHORT_BATCH_TOKENS}.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            measured = process.submit(cold_start, gguf, args.prompt, batches).result()
        seconds = measured.request_seconds
        slowest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:8]
        print(f"{name} the short batches: ready after {measured.ready_seconds:.1f} s")
        print(f"  median request {statistics.median(seconds.values()):.3f} s; the slowest:")
        print("  " + ", ".join(f"{seconds[n]:.3f} s ({n} words)" for n in slowest), flush=True)


if __name__ == "__main__":
    main()
