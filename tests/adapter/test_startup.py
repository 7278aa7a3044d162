import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import httpx
import pytest

from benchmarks.llama_build import build_llama
from logitgate.bulk.sample_rows import words
from logitgate.models.local import LocalModel, local_binding, model_in_file
from logitgate_adapter.contract.errors import StartupError
from logitgate_adapter.contract.release import Device, Release
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.engine.scorer import Scorer
from logitgate_adapter.llama.binding import cached_binding, compile_binding
from logitgate_adapter.llama.cpu import linux_threads
from logitgate_adapter.llama.devices import pick_devices
from logitgate_adapter.llama.model import Context
from logitgate_adapter.service import Service
from tests.support.processes import serve
from tests.support.rows import row
from tests.support.waiting import wait_until

RELEASE = Release(model="m", source="s3://b/m.gguf", sha256="a" * 64, bytes=1, prompt="plain-v1")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1000], r"has [\d,]+ bytes, not"),
        (lambda data: data[:-4] + b"junk", "has sha256 [0-9a-f]{64}, not"),
    ],
)
def test_a_model_that_is_not_the_pinned_one_stops_the_start(
    load, hybrid, tmp_path, damage, message
):
    (tmp_path / "model.gguf").write_bytes(damage(hybrid.gguf.read_bytes()))
    with pytest.raises(StartupError, match=message):
        load(LocalModel(tmp_path / "model.gguf", hybrid.release))


def test_llama_cpps_own_reason_for_not_loading_is_passed_on(load, hybrid, tmp_path):
    (tmp_path / "new.gguf").write_bytes(hybrid.gguf.read_bytes().replace(b"qwen35", b"qwen99", 1))
    with pytest.raises(StartupError, match=r"cannot load .*unknown model architecture: 'qwen99'"):
        load(model_in_file(tmp_path / "new.gguf", "plain-v1"))


def test_a_chat_prompt_needs_a_chat_template(load, encoder_decoder):
    with pytest.raises(StartupError, match="no chat template; use prompt plain-v1"):
        load(encoder_decoder, release={"prompt": "direct-options-v1"})


def test_a_cuda_release_runs_on_a_gpu_or_not_at_all(load, hybrid):
    if "CUDA" in pick_devices(local_binding(), Device.AUTO).backends or os.getenv(
        "LOGITGATE_TEST_CUDA"
    ):
        assert load(hybrid, release={"device": Device.CUDA}).identity["n_gpu_layers"] == -1
    else:
        with pytest.raises(StartupError, match=r"needs a CUDA GPU .*CPU; .*use a GPU instance"):
            load(hybrid, release={"device": Device.CUDA})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_tests_run_on_the_llama_cpp_that_was_asked_for():
    libraries = local_binding().libraries.resolve()
    mapped = [
        line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()
    ]
    assert {Path(file).parent for file in mapped if "/libllama.so" in file} == {libraries}


def test_other_headers_get_their_own_binding_or_a_clear_error(tmp_path):
    (tmp_path / "llama.h").write_text("#error not the headers of this build\n")
    with pytest.raises(StartupError, match=r"cannot compile the llama\.cpp binding"):
        cached_binding(tmp_path, local_binding().libraries, tmp_path / "bindings")


@pytest.mark.rehearsal
def test_plug_in_backends_load_from_the_libraries_folder_or_stop_the_start(tmp_path):
    """Set-up's llama.cpp has its backends built in, so this takes the rehearsal's."""
    llama = build_llama(os.getenv("LOGITGATE_TEST_LLAMA_RELEASE"), plugins=True)
    compile_binding(llama / "include", llama / "lib", binding := tmp_path / "binding")
    check = [sys.executable, "-m", "logitgate_adapter", "check", "--binding", binding]
    assert subprocess.run([*check, "--libraries", llama / "lib"]).returncode == 0
    failed = subprocess.run([*check, "--libraries", tmp_path], capture_output=True, text=True)
    assert failed.returncode == 1 and f"no llama.cpp backend in {tmp_path}" in failed.stdout


def test_settings_that_do_not_read_back_stop_the_start(hybrid):
    class Shifted:
        """As a library whose struct has moved its fields would behave."""

        def __getattr__(self, name):
            return (lambda _: 0) if name == "llama_n_ubatch" else getattr(real.lib, name)

    real = local_binding()
    with pytest.raises(StartupError, match="rebuild the binding"):
        Scorer(replace(real, lib=Shifted()), hybrid.gguf, hybrid.release, Settings())


def test_a_release_file_of_format_1_reads_and_keeps_its_id(tmp_path):
    text = (
        '{"bytes": 1, "device": "auto", "image_tag": null, "model": "m", "prompt": "plain-v1", '
        f'"revision": null, "runtime": null, "sha256": "{"a" * 64}", "source": "s3://b/m.gguf", '
        '"version": 1}'
    )
    (tmp_path / "release.json").write_text(text)
    assert Release.read(tmp_path / "release.json") == RELEASE
    assert (RELEASE.to_json(), RELEASE.id) == (text, "89caeb58a08170419604022d1563541d")
    for broken, message in {'{"version": 9}': "newer logitgate", "[]": "not a readable"}.items():
        (tmp_path / "release.json").write_text(broken)
        with pytest.raises(StartupError, match=message):
            Release.read(tmp_path / "release.json")


def test_the_fingerprint_follows_only_what_moves_logits():
    same = [RELEASE, replace(RELEASE, model="n", source="hf://mirror", image_tag="new")]
    other = [{"sha256": "b" * 64}, {"prompt": "direct-options-v1"}, {"runtime": "sha256:1"}]
    prints = [
        release.fingerprint("b1") for release in same + [replace(RELEASE, **c) for c in other]
    ]
    assert prints[0] == prints[1] and len({*prints, RELEASE.fingerprint("b2")}) == 5


@pytest.mark.parametrize(
    ("files", "affinity", "threads"),
    [
        ({}, range(32), 16),
        ({}, [0, 16, 1], 2),
        ({"cpu.max": "max 100000"}, range(32), 16),
        ({"cpu.max": "200000 100000"}, range(32), 2),
        ({"cpu.max": "765000 100000"}, range(32), 7),
        ({"cpu.max": "50000 100000"}, range(32), 1),
        ({"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, range(32), 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, range(32), 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, range(32), 16),
    ],
)
def test_threads_are_the_least_of_cores_affinity_and_quota(tmp_path, files, affinity, threads):
    host = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    host["proc/self/cgroup"] = "3:memory:/other\n0::/pod/app"
    for cpu in range(32):
        siblings = f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        host[siblings] = f"{cpu % 16},{cpu % 16 + 16}"
    for name, text in host.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert linux_threads(affinity, tmp_path) == threads


@pytest.mark.parametrize(
    ("kind", "call"),
    [("hybrid", "decode"), ("encoder_decoder", "encode_and_start"), ("embedding", "embed")],
)
def test_only_a_gpu_is_warmed_with_every_short_batch(request, load, monkeypatch, kind, call):
    lengths, run = [], getattr(Context, call)

    def recording(context, tokens, **options):
        lengths.append(len(tokens))
        return run(context, tokens, **options)

    def warm_up(on_gpu):
        lengths.clear()
        scorer = load(request.getfixturevalue(kind), max_tokens=256)
        scorer.identity["gpu_offload_requested"] = on_gpu
        with closing(Service(scorer, Settings(), Telemetry(None))):
            return list(lengths)

    monkeypatch.setattr(Context, call, recording)
    without, warmed = warm_up(on_gpu=False), warm_up(on_gpu=True)
    assert sorted(warmed) == sorted([*without, *range(2, 17)])
    assert warmed[-1] == without[-1]  # A whole row comes last, and sets the pace.


@pytest.mark.rehearsal
def test_the_server_is_warm_when_it_opens_and_drains_on_sigterm(hybrid):
    slow = {"decisions": [row(id=str(n), state=words(3000, seed=n)) for n in range(6)]}
    with (
        serve("--gguf", hybrid.gguf, "--threads", 1) as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http,
        ThreadPoolExecutor(1) as pool,
    ):
        result = http.post("/invocations", json={"decision": row()}).json()["result"]
        assert result["reused_tokens"] > 0 and result["model"]["threads"] == 1
        admitted = pool.submit(http.post, "/invocations", json=slow)
        wait_until(lambda: admitted.done() or "queued_requests 1" in http.get("/metrics").text)
        server.process.terminate()
        assert (admitted.result().status_code, server.process.wait()) == (200, 0)
