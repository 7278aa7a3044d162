"""Finds the one file, or the checkpoint to convert, that a reference to a model means."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from logitgate.errors import InputError
from logitgate.models import hub
from logitgate.models.hub import HubReference, parse_hub_reference
from logitgate.terminal import printable
from logitgate_build.artifacts import CONVERSION_INPUTS, SHARD, LocalSource, Source, parse_source
from logitgate_build.gguf_file import PIECE
from logitgate_build.progress import Progress

_COMPANION = re.compile(r"mmproj|^(mtp|eagle3|dflash|dspark)-|^(?!.*q\d).*imatrix", re.IGNORECASE)
"""The names of the GGUFs that repositories hold beside their models."""


@dataclass(frozen=True)
class Located:
    source: Source
    """A hub source has its full commit."""
    licence: str | None = None
    """The licence that the hub declares."""
    quantization: str | None = None
    """The quantization that was asked for, if the source is converted."""


def locate(
    name: str, text: str, base: Path, quantization: str | None, progress: Progress
) -> Located:
    """Resolves a reference for the model `name`. A relative path starts at `base`."""
    if reference := parse_hub_reference(text, base):
        return _on_the_hub(name, reference, quantization, progress)
    source = _parsed(text, base)
    if isinstance(source, LocalSource) and source.path.is_dir():
        return _in_a_folder(name, text, source.path, quantization)
    if isinstance(source, LocalSource) and not source.path.is_file():
        raise InputError(f"{text} is not a file", "check the path, or start it with hf:// or s3://")
    _refuse_quantization(quantization)
    return Located(source)


def _on_the_hub(
    name: str, reference: HubReference, quantization: str | None, progress: Progress
) -> Located:
    revision = hub.describe(reference.source, progress)
    source, files, tag = revision.source, revision.files, reference.tag or quantization
    repository = replace(source, file=None)
    if source.file and (source.file in files or not files):
        _refuse_quantization(quantization)
        return Located(_parsed(str(source)), revision.licence)

    def address(file: str) -> str:
        branch = reference.source.revision
        return f"hf://{source.repo}{'' if branch == 'main' else f'@{source.revision}'}/{file}"

    ggufs = _ggufs(files)
    if source.file:
        wanted = source.file.lower()
        within = [it for it in ggufs if f"{it.lower()}/".startswith(f"{wanted}/")]
        if not within:
            raise _choose(f"{source.repo} has no GGUF at {source.file}", name, ggufs, address)
        ggufs = within
    elif not ggufs:
        if files and "config.json" not in files:
            raise _no_model(source.repo, files)
        return Located(repository, revision.licence, tag)
    elif (not reference.tag and set(CONVERSION_INPUTS) <= set(files)) and hub.can_convert(
        repository, progress
    ):
        return Located(repository, revision.licence, quantization)
    file = _only_model(source.repo, name, ggufs, tag, address)
    return Located(_parsed(str(replace(source, file=file))), revision.licence)


def _in_a_folder(name: str, text: str, folder: Path, quantization: str | None) -> Located:
    files = sorted(it.name for it in folder.iterdir() if not it.name.startswith("."))
    ggufs = _ggufs(files)
    if set(CONVERSION_INPUTS) <= set(files) or ("config.json" in files and not ggufs):
        return Located(LocalSource(folder), quantization=quantization)
    if not ggufs:
        raise _no_model(text, files)
    file = _only_model(text, name, ggufs, quantization, lambda it: str(Path(text, it)))
    return Located(_parsed(str(folder / file)))


def _ggufs(files: Sequence[str]) -> list[str]:
    return [it for it in files if it.lower().endswith(".gguf") or PIECE.search(it)]


def _models(ggufs: Sequence[str]) -> list[str]:
    """Leaves out the files whose names show that they are not whole models."""
    return [it for it in ggufs if not (_is_companion(it) or SHARD.search(it) or PIECE.search(it))]


def _is_companion(file: str) -> bool:
    return bool(_COMPANION.search(PurePosixPath(file).name))


def _only_model(
    place: str, name: str, ggufs: Sequence[str], tag: str | None, address: Callable[[str], str]
) -> str:
    """Returns the one model among the files, or else a file whose own check says what it is."""
    matches = _with_tag(ggufs, tag) if tag else ggufs
    matches = [it for it in matches if not _is_companion(it)] or ([] if _models(ggufs) else matches)
    if not matches:
        raise _choose(f"{place} has no {tag} model", name, ggufs, address)
    models = _models(matches)
    if len(models) > 1:
        raise _choose(f"{place} has {len(models)} models that fit", name, models, address)
    return (models or matches)[0]


def _with_tag(ggufs: Sequence[str], tag: str) -> list[str]:
    """Matches a whole word, so that F16 is not BF16. Q4_K_M is UD-Q4_K_M only if no other is."""
    word = rf"(^|[-._/]){re.escape(tag)}([-./]|$)"
    matches = [it for it in ggufs if re.search(word, it, re.IGNORECASE)]
    return [it for it in matches if f"ud-{tag}".lower() not in it.lower()] or matches


def _choose(
    cause: str, name: str, ggufs: Sequence[str], address: Callable[[str], str]
) -> InputError:
    commands = [shlex.join(["logitgate", "pin", name, address(it)]) for it in _models(ggufs)]
    if not commands:
        return InputError(cause, "name a repository or folder that has a model in one GGUF file")
    return InputError(cause, "\n  ".join(["choose one:", *map(printable, commands)]))


def _no_model(place: str, files: Sequence[str]) -> InputError:
    if "adapter_config.json" in files:
        return InputError(f"{place} holds a LoRA adapter", "merge it into its base model first")
    return InputError(
        f"{place} holds neither a GGUF nor a checkpoint with a config.json",
        "name a model's GGUF file, or the folder or repository that holds it",
    )


def _refuse_quantization(quantization: str | None) -> None:
    if quantization:
        raise InputError("--quantization applies only to a repository or a folder", "leave it out")


def _parsed(text: str, base: Path = Path()) -> Source:
    try:
        return parse_source(text, base)
    except ValueError as error:
        raise InputError(f"{text}: {error}") from None
