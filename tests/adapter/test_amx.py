"""The hardware's name, and the choice of kernel, where Linux grants AMX and where it does not."""

import asyncio
import ctypes
import json
import platform
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from logitgate.models.local import local_binding
from logitgate_adapter.contract.decisions import DecisionPolicy, NamedDecision
from logitgate_adapter.contract.release import Device
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_adapter.contract.wire import Option
from logitgate_adapter.engine.scorer import Scorer
from logitgate_adapter.llama import cpu, devices
from logitgate_adapter.llama.cpu import amx_granted
from logitgate_adapter.service import Service

VNNI = "CPU : AVX2 = 1 | FMA = 1 | AVX512 = 1 | AVX512_VNNI = 1 | "
WITHOUT = f"{platform.machine()} AVX2 AVX512 AVX512_VNNI"
FORMER, GRANTED = f"{WITHOUT} AMX_INT8", f"{WITHOUT} AMX_INT8 AMX_GRANTED"
REFUSED = f"{WITHOUT} AMX_REFUSED"
SETTINGS = Settings(threads=1, max_tokens=256)


def binding_that_reports(features):
    real = local_binding()
    report = real.ffi.new("char[]", features.encode())

    class Library:
        def __getattr__(self, name):
            return (
                (lambda: report) if name == "llama_print_system_info" else getattr(real.lib, name)
            )

    return replace(real, lib=Library())


@pytest.fixture
def serve_on_amx(k_quantized, tmp_path, monkeypatch):
    """Serves a decision for each list of names, which are those of its policies' hardware.

    Returns the hardware's name, whether weights are repacked, and the name of each policy in use.
    """
    (tmp_path / "libggml-cpu.so").write_bytes(b"\0ggml_compute_forward_mul_mat_tiled\0")
    binding = replace(binding_that_reports(f"{VNNI}AMX_INT8 = 1 | "), libraries=tmp_path)

    def serve(*evidence, granted, tiled=True):
        monkeypatch.setattr(cpu, "amx_granted", lambda: granted)
        if not tiled:
            (tmp_path / "libggml-cpu.so").write_bytes(b"an older build")
        decisions = tuple(certified_on(names, str(n)) for n, names in enumerate(evidence))
        release = replace(k_quantized.release, device=Device.CPU, decisions=decisions)
        scorer = Scorer(binding, k_quantized.gguf, release, SETTINGS)
        rows = [{"id": item.name, "name": item.name, "state": "Hello"} for item in decisions]
        with closing(Service(scorer, SETTINGS, Telemetry(None))) as service:
            reply = asyncio.run(service.answer(json.dumps({"decisions": rows}).encode()))
        names = {policy.version: policy.hardware for item in decisions for policy in item.policies}
        used = [names.get(result["policy_version"]) for result in reply["results"]]
        return scorer.identity["hardware"], scorer.identity["weights_repacked"], used

    return serve


def certified_on(names, decision):
    policies = tuple(
        DecisionPolicy(hardware=name, temperature=1, threshold=0, tested=("a",)) for name in names
    )
    options = (Option(id="a", description="A"), Option(id="b", description="B"))
    return NamedDecision(name=decision, question="Which?", options=options, policies=policies)


def test_the_name_and_the_kernel_follow_linuxs_answer(serve_on_amx):
    evidence = [], [GRANTED], [REFUSED], [WITHOUT]
    assert serve_on_amx(*evidence, granted=True) == (GRANTED, True, [None, GRANTED, None, None])
    assert serve_on_amx(*evidence, granted=False) == (REFUSED, False, [None, None, REFUSED, None])


@pytest.mark.parametrize("granted", [True, False])
def test_a_release_that_was_certified_under_the_former_name_runs_as_before(serve_on_amx, granted):
    assert serve_on_amx([WITHOUT, FORMER], [], granted=granted) == (FORMER, True, [FORMER, None])


@pytest.mark.parametrize(("granted", "name"), [(True, GRANTED), (False, REFUSED)])
def test_former_evidence_holds_beside_new_evidence_on_the_same_kernel(serve_on_amx, granted, name):
    served = serve_on_amx([FORMER], [FORMER, name], granted=granted, tiled=False)
    assert served == (name, True, [FORMER, name])


def test_former_evidence_does_not_cover_the_tiled_kernel(serve_on_amx):
    assert serve_on_amx([FORMER], [REFUSED], granted=False) == (REFUSED, False, [None, REFUSED])


def test_once_certified_again_a_decision_notices_that_the_host_has_changed(serve_on_amx):
    assert serve_on_amx([FORMER, GRANTED], granted=False, tiled=False) == (REFUSED, True, [None])


def test_a_backend_without_amx_does_not_ask_for_it(monkeypatch):
    monkeypatch.setattr(cpu, "amx_granted", pytest.fail)
    assert devices.pick_devices(binding_that_reports(VNNI), Device.CPU).hardware.endswith("VNNI")


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="asks Linux")
def test_the_probe_agrees_with_the_permissions_that_linux_then_lists():
    granted, permitted = amx_granted(), ctypes.c_uint64()
    arch_prctl, get_permissions, tile_data = 158, 0x1022, 1 << 18
    ctypes.CDLL(None).syscall(arch_prctl, get_permissions, ctypes.byref(permitted))
    assert granted is bool(permitted.value & tile_data)


def test_another_architecture_is_never_sent_x86s_system_call(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(ctypes, "CDLL", pytest.fail)
    assert amx_granted() is False
