"""Where the time goes on the reuse workloads, and so why our token rate is below llama-bench's."""

import asyncio
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks import reuse
from logitgate.models.local import local_binding, model_in_file, start_service
from logitgate_adapter.contract.prompts import DEFAULT_PROMPT
from logitgate_adapter.contract.release import Device
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.engine import engine
from logitgate_adapter.llama.devices import pick_devices
from logitgate_adapter.llama.model import Context, LoadedModel

SHORT_BATCH = 64
_SHORT, _LONG = f"batches of under {SHORT_BATCH} tokens", "longer batches"


class Profile:
    """The seconds of each step, and the tokens of those steps that decode."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.tokens: dict[str, int] = defaultdict(int)
        self.outputs: dict[str, int] = defaultdict(int)

    @contextmanager
    def recording(self) -> Iterator[None]:
        decode = Context.decode

        def timed_decode(context: Context, tokens: Sequence[int], *, want_logits: bool) -> None:
            step = _SHORT if len(tokens) < SHORT_BATCH else _LONG
            self.tokens[step] += len(tokens)
            self.outputs[step] += want_logits
            self._timed(step, decode)(context, tokens, want_logits=want_logits)

        steps = {
            "saving states": (Context, "save"),
            "restoring states": (Context, "restore"),
            "the softmax over the vocabulary": (engine, "read_scores"),
        }
        with ExitStack() as stack:
            stack.enter_context(patch.object(Context, "decode", timed_decode))
            for step, (owner, name) in steps.items():
                timed = self._timed(step, getattr(owner, name))
                stack.enter_context(patch.object(owner, name, timed))
            yield

    def _timed(self, step: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments, **options)
            self.seconds[step] += time.perf_counter() - started
            return result

        return timed


def print_profile(gguf: Path) -> None:
    """Runs the workloads in this process, with a batch like llama-bench's between the requests."""
    binding, profile, total = local_binding(), Profile(), 0.0
    per_token, output_layer = [], []
    with ExitStack() as stack:
        model = model_in_file(gguf, DEFAULT_PROMPT)
        service = stack.enter_context(closing(start_service(model, Settings(), Telemetry(None))))
        identity = service.scorer.identity
        devices, repack = pick_devices(binding, Device.AUTO), identity["weights_repacked"]
        second = stack.enter_context(closing(LoadedModel(binding, gguf, devices, repack=repack)))
        context = Context(second, max_tokens=512, batch_tokens=512, threads=identity["threads"])
        stack.callback(context.close)
        _batch(context, 512)
        for workload in reuse.workloads():
            for index, rows in enumerate(workload.requests):
                body = json.dumps({"decisions": rows}).encode()
                if index < workload.untimed:
                    asyncio.run(service.answer(body))
                    continue
                with profile.recording():
                    started = time.perf_counter()
                    asyncio.run(service.answer(body))
                    total += time.perf_counter() - started
                output_layer.append(_batch(context, 4) - _batch(context, 4, want_logits=False))
                if index % 3 == 0:
                    per_token.append(_batch(context, 512) / 512)
    _report(profile, total, statistics.mean(per_token), statistics.median(output_layer))


def _batch(context: Context, tokens: int, *, want_logits: bool = True) -> float:
    context.clear()
    started = time.perf_counter()
    context.decode(list(range(1000, 1000 + tokens)), want_logits=want_logits)
    return time.perf_counter() - started


def _report(profile: Profile, total: float, per_token: float, output_layer: float) -> None:
    parts = {"the same tokens at the rate of a 512-token batch": 0.0, "the output layer": 0.0}
    ideal, output = parts
    for step, seconds in profile.seconds.items():
        least, outputs = profile.tokens[step] * per_token, profile.outputs[step] * output_layer
        parts[ideal] += least
        parts[output] += outputs
        parts[f"further time in {step}" if least else step] = seconds - least - outputs
    parts["tokenizing, queueing and replying"] = total - sum(profile.seconds.values())
    decoded = {step: profile.tokens[step] for step in (_SHORT, _LONG)}
    print(f"profile of {total:.1f} s, with these tokens decoded: {decoded}")
    for part, seconds in parts.items():
        print(f"  {part:<52}{seconds / total:>6.1%}")
