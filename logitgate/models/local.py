"""Runs the container's adapter on this machine, over the llama.cpp that llama-cpp-python built."""

import importlib.util
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from logitgate.errors import InputError, LogitgateError
from logitgate.evidence.heads import UnreadableHeadError, read_head
from logitgate.manifest import load_decisions, load_model
from logitgate.releases import head_files, model_release, with_decisions
from logitgate_adapter.contract.release import Release
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_build.artifacts import Artifact, Pin
from logitgate_build.errors import BuildError
from logitgate_build.fetch import fetch
from logitgate_build.gguf_file import checked_header
from logitgate_build.progress import Progress, silent

if TYPE_CHECKING:
    from logitgate_adapter.llama.binding import Binding
    from logitgate_adapter.service import Service

_EXTRA = ("llama_cpp", "cffi", "jinja2", "orjson", "uvicorn")


@dataclass(frozen=True)
class LocalModel:
    """A model file on this machine, with the release that describes it."""

    gguf: Path
    release: Release
    manifests: Path | None = None
    """The manifest folder whose named decisions the model serves."""
    warnings: tuple[str, ...] = ()
    """The doubts that came up when its prompt version was chosen."""


def cache_folder() -> Path:
    chosen = os.getenv("LOGITGATE_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("logitgate")


def fetch_model(manifests: Path, name: str, progress: Progress = silent) -> LocalModel:
    """Returns one of the manifest's models, downloading it into the cache if necessary."""
    model = load_model(manifests, name)
    artifact = Artifact.from_entry(model.model_dump(), manifests.absolute())
    gguf = fetch(artifact, cache_folder(), progress)
    return LocalModel(gguf, model_release(name, model), manifests)


def model_in_file(gguf: Path, asked: str | None = None) -> LocalModel:
    """Returns an unpinned model with the prompt version that `logitgate pin` would give it."""
    from logitgate.models.prompt_choice import choose_prompt  # It loads Jinja.

    with _reading(gguf):
        choice = choose_prompt(_checked_keys(gguf), asked=asked)
        return LocalModel(gguf, _release_of(gguf, choice.prompt), warnings=choice.warnings)


def _checked_keys(gguf: Path) -> Mapping[str, Any]:
    """Returns the keys of a whole model's header, or none if only llama.cpp knows its version."""
    with gguf.open("rb") as file:
        header = checked_header(file.read, gguf.stat().st_size, gguf)
    return header.metadata if header else {}


def _release_of(gguf: Path, prompt: str) -> Release:
    pin = Pin.of(gguf)
    return Release(
        model=gguf.stem, source=gguf.name, sha256=pin.sha256, bytes=pin.bytes, prompt=prompt
    )


@contextmanager
def _reading(gguf: Path) -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        raise InputError(error.cause, error.fix) from None
    except OSError as error:
        raise InputError(f"cannot read {gguf}: {error.strerror}", "check the path") from None


def require_local_extra() -> None:
    if not all(map(importlib.util.find_spec, _EXTRA)):
        raise LogitgateError(
            "the packages that run a model on this machine are not installed",
            "run make setup, or pip install 'logitgate[local]'",
        )


def llama_folders() -> tuple[Path, Path] | None:
    """Returns where llama.cpp's headers and libraries are, by default those of llama-cpp-python.

    `LOGITGATE_LLAMA_CPP` can name another installation, as a folder with include/ and lib/.
    """
    if prefix := os.getenv("LOGITGATE_LLAMA_CPP"):
        return Path(prefix, "include").absolute(), Path(prefix, "lib").absolute()
    if not ((spec := importlib.util.find_spec("llama_cpp")) and spec.origin):
        return None
    package = Path(spec.origin).parent
    return package.parent / "include", package / "lib"


def local_binding() -> "Binding":
    """Loads this machine's llama.cpp."""
    require_local_extra()
    from logitgate_adapter.llama.binding import cached_binding

    folders = llama_folders()
    assert folders
    headers, libraries = folders
    if not (headers / "llama.h").exists():
        raise LogitgateError(f"{headers} has no llama.h", "install llama.cpp with its headers")
    return cached_binding(headers, libraries, cache_folder() / "bindings")


def start_service(model: LocalModel, settings: Settings, telemetry: Telemetry) -> "Service":
    """Loads the model into the adapter in this process, with the manifest's decisions if any."""
    binding = local_binding()
    from logitgate_adapter.engine.scorer import Scorer
    from logitgate_adapter.service import Service

    release, heads = model.release, {}
    if folder := model.manifests:
        build = binding.text(binding.lib.ggml_commit())
        decisions = load_decisions(folder)
        for name in _damaged_heads(model):
            del decisions[name]
        release = with_decisions(release, decisions, folder, llama_cpp_build=build)
        heads = head_files(release, folder)
    return Service(Scorer(binding, model.gguf, release, settings, heads=heads), settings, telemetry)


def _damaged_heads(model: LocalModel) -> dict[str, str]:
    """Says why each decision with a damaged head is left out, so that the others still work."""
    from logitgate_adapter.engine.head import Head

    if not (folder := model.manifests):
        return {}
    damaged, release = {}, model.release
    for name, decision in load_decisions(folder).items():
        try:
            if file := read_head(folder, name, decision, release.sha256, release.prompt):
                Head(file)
        except (UnreadableHeadError, ValueError):
            damaged[name] = (
                f"the head of {name} is damaged, so that decision is not served until logitgate "
                f"certify {name} has learned it again"
            )
    return damaged


def warnings_of(model: LocalModel, service: "Service") -> list[str]:
    """Returns each doubt about a started model once, with the model's name."""
    warnings = dict.fromkeys((*model.warnings, *service.warnings, *_damaged_heads(model).values()))
    return [f"{model.release.model}: {warning}" for warning in warnings]
