"""`make bench-embedding`: a learned decision's speed over HTTP, as ratios within one run."""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.llama_build import build_llama
from benchmarks.new_command import Code, Made
from benchmarks.peers import llama_server
from benchmarks.verdicts import Verdicts
from logitgate.client import Client, Verdict
from logitgate.models.local import fetch_model
from logitgate_adapter.llama.cpu import default_threads
from tests.support.datasets import DATA, banking77
from tests.support.onnx import OnnxMiniLm
from tests.support.processes import ROOT, serve

MODEL, PROMPTED = "minilm-l6", "flan-t5-base"
OURS, NEVER = "logitgate", "no skipping"
TARGETS = {1: {OURS: 1.4, NEVER: 0.85}, 8: {OURS: 1.6, NEVER: 0.95}}
"""The least ratios to llama-server, by the number of callers."""
_LEARNED = {"id": "1", "name": "it"}
ROUNDS = 7
ROWS = 200
SETTINGS = [
    ["--parallel", str(slots), "--ctx-size", str(512 * slots), "--flash-attn", attention]
    for slots in (1, 8)
    for attention in ("on", "off")
]
"""The settings of llama-server to try. Each number of callers is judged against the best."""

Rival = Callable[[Sequence[str], int], None]
"""Answers every text, with this many callers at once."""


def over_http(url: str, route: str, body: Callable[[str], object]) -> Rival:
    """The callers use http.client, which leaves nearly all of the cores' time to the server."""

    def answer(texts: Sequence[str], callers: int) -> None:
        unsent = iter(texts)

        def call(_: int) -> None:
            with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
                for text in unsent:
                    sent = json.dumps(body(text)).encode()
                    connection.request("POST", route, sent, {"Content-Type": "application/json"})
                    reply = connection.getresponse()
                    assert (reply.read(), reply.status)[1] == 200

        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(call, range(callers)))

    return answer


def in_process(onnx: OnnxMiniLm) -> Rival:
    def answer(texts: Sequence[str], callers: int) -> None:
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(onnx.embed, texts))

    return answer


@contextmanager
def on_one_core() -> Iterator[None]:
    """Holds this thread, and the threads and processes that it starts, to one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def rates(
    rivals: Mapping[str, Rival], texts: Sequence[str], callers: int
) -> dict[str, list[float]]:
    """Each rival's rows a second in each round. They take turns, since a machine's speed drifts."""
    found: dict[str, list[float]] = {name: [] for name in rivals}
    for number in range(ROUNDS + 1):
        drawn = random.Random(number).sample(texts, ROWS)
        for name, rival in rivals.items():
            some = drawn[: ROWS // 10] if name == PROMPTED or not number else drawn
            time.sleep(0.3)  # The last rival's threads stop spinning.
            started = time.perf_counter()
            rival(some, callers)
            if number:  # The first round warms up.
                found[name].append(len(some) / (time.perf_counter() - started))
    return found


def judge(
    verdicts: Verdicts, found: Mapping[str, list[float]], own: str, other: str, target: float
) -> None:
    ratio = statistics.median(a / b for a, b in zip(found[own], found[other], strict=True))
    ours, theirs = (statistics.median(found[name]) for name in (own, other))
    label = f"{own}, against {other.partition(' --')[0]}"
    verdicts.at_least(label, ratio, target, f"({ours:.0f} and {theirs:.1f} a second)")


def skip_share(url: str, texts: Sequence[str]) -> float:
    with Client.for_url(url) as client:
        answers = client.stream({"name": "it", "state": it, "synthetic": True} for it in texts)
        return statistics.fmean(
            isinstance(it, Verdict) and it.result["skipped_model"] for it in answers
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", help="of llama-cpp-python, such as 0.3.35, built as AWS's is")
    release = parser.parse_args().release
    if not DATA.is_dir():
        parser.error(f"the public labelled data is not in {DATA}; see benchmarks/README.md")
    prefix = build_llama(release, plugins=bool(release))
    verdicts, threads = Verdicts(), default_threads()
    os.environ["LOGITGATE_LLAMA_CPP"] = str(prefix)
    gguf = fetch_model(ROOT / "manifests", MODEL).gguf
    six, _ = next(banking77(DATA / "banking77/six-intents.csv"))
    with ExitStack() as stack:
        code = Code(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        usual, never = (code.new(DATA / "banking77/train.csv", skipping=it) for it in (True, False))
        texts = [str(it.text) for it in usual.cases()[1]]

        def started(made: Made, model: str = MODEL) -> str:
            return stack.enter_context(serve("--model", model, "--manifests", made.manifests)).url

        def ours(url: str, row: Mapping[str, object] = _LEARNED) -> Rival:
            return over_http(url, "/invocations", lambda text: {"decision": {**row, "state": text}})

        rivals = {
            OURS: ours(url := started(usual)),
            NEVER: ours(started(never)),
            PROMPTED: ours(started(usual, PROMPTED), six),
        }
        print(f"Of {len(texts):,} held-out questions, {skip_share(url, texts):.1%} skip the model.")
        for flags in SETTINGS:
            server = llama_server(prefix / "lib", gguf, threads, ["--embeddings", *flags])
            rivals[f"llama-server {' '.join(flags[:2] + flags[4:])}"] = over_http(
                stack.enter_context(server),
                "/v1/embeddings",
                lambda text: {"input": text, "encoding_format": "base64"},
            )
        with on_one_core():
            confined = ours(started(never))

        def one_core(texts: Sequence[str], callers: int) -> None:
            with on_one_core():
                confined(texts, callers)

        for callers, targets in TARGETS.items():
            more = {
                f"ONNX Runtime, {kind}": in_process(
                    OnnxMiniLm(threads if callers == 1 else 1, int8=kind == "int8")
                )
                for kind in ("float", "int8")
            }
            more |= {"one core": one_core} if callers > 1 else {}
            found = rates(rivals | more, texts, callers)
            typical = {name: statistics.median(rounds) for name, rounds in found.items()}
            print(f"{callers} at a time, on {threads} cores, in rows a second:")
            for name, rate in typical.items():
                print(f"  {name:<46}{rate:.1f}")
            best = max((it for it in found if "llama-server" in it), key=typical.__getitem__)
            for own, target in targets.items():
                judge(verdicts, found, own, best, target)
            judge(verdicts, found, OURS, PROMPTED, 20)
        judge(verdicts, found, NEVER, "one core", 0.85 * threads)
    return int(verdicts.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
