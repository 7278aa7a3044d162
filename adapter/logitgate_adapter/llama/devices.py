"""Picks the devices that a model runs on, and names them as every answer reports them."""

import platform
import re
from dataclasses import dataclass
from typing import Any

from logitgate_adapter.contract.errors import StartupError
from logitgate_adapter.contract.release import Device
from logitgate_adapter.llama.binding import Binding
from logitgate_adapter.llama.cpu import with_amx_answer

# The features that tell one ggml CPU backend from another.
_CPU_FEATURE = re.compile(r"\b((?:AVX|AMX|NEON|SVE|SME|DOTPROD|MATMUL)\w*) = 1\b")


@dataclass(frozen=True, kw_only=True)
class Devices:
    """The devices that a model runs on, and the names by which answers report them."""

    gpus: tuple[Any, ...]
    """ggml's handles for the GPUs. There are none when the model runs on the CPU."""
    hardware: str
    backends: tuple[str, ...]


def pick_devices(binding: Binding, wanted: Device) -> Devices:
    lib, text = binding.lib, binding.text
    backends = tuple(
        text(lib.ggml_backend_reg_name(lib.ggml_backend_reg_get(index)))
        for index in range(lib.ggml_backend_reg_count())
    )

    def suits(device: Any) -> bool:
        if wanted is Device.CUDA:
            backend = lib.ggml_backend_dev_backend_reg(device)
            return text(lib.ggml_backend_reg_name(backend)) == "CUDA"
        kinds = (lib.GGML_BACKEND_DEVICE_TYPE_GPU, lib.GGML_BACKEND_DEVICE_TYPE_IGPU)
        return wanted is Device.AUTO and lib.ggml_backend_dev_type(device) in kinds

    # One GPU holds the whole model: splitting a small one over several only adds transfers.
    gpus = tuple(filter(suits, map(lib.ggml_backend_dev_get, range(lib.ggml_backend_dev_count()))))
    if gpus:
        name = text(lib.ggml_backend_dev_description(gpus[0]))
        return Devices(gpus=gpus[:1], hardware=name, backends=backends)
    if wanted is Device.CUDA:
        raise StartupError(
            "this release needs a CUDA GPU and llama.cpp finds none (backends loaded from "
            f"{binding.libraries}: {', '.join(backends)}; {binding.take_errors()})",
            "use a GPU instance with driver 580 or later, or a CPU runtime",
        )
    features = _CPU_FEATURE.findall(text(lib.llama_print_system_info()))
    name = with_amx_answer(" ".join([platform.machine(), *features]))
    return Devices(gpus=(), hardware=name, backends=backends)
