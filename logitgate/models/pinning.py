"""Resolves a model's or a runtime's reference, and writes the pin into the manifest."""

import os
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from logitgate.aws.instances import Hardware
from logitgate.errors import InputError
from logitgate.manifest import values
from logitgate.manifest.edit import apply_changes, read_or_start
from logitgate.manifest.load import section_path
from logitgate.manifest.rules import hardware_of, hardware_of_image
from logitgate.models import hub, registry
from logitgate.models.headers import check_architecture, local_header, remote_header
from logitgate.models.hub import parse_hub_reference
from logitgate.models.local import cache_folder
from logitgate.models.locating import locate
from logitgate.models.prompt_choice import choose_prompt
from logitgate_adapter.contract.prompts import PROMPT_NAMES
from logitgate_build.artifacts import (
    QUANTIZATIONS,
    Artifact,
    HubSource,
    LocalSource,
    S3Source,
    Source,
    UrlSource,
    is_archive,
    is_laptop_only,
)
from logitgate_build.fetch import discover, gguf_path
from logitgate_build.gguf_file import Header
from logitgate_build.progress import Progress

if TYPE_CHECKING:
    from logitgate.models.upload import ModelStore

_GALLERY = "public.ecr.aws/deep-learning-containers"
_AWS_IMAGES = {
    "cpu": f"{_GALLERY}/llama-cpp:server-sagemaker-cpu-v1",
    "cuda": f"{_GALLERY}/llama-cpp:server-sagemaker-cuda-v1",
    "graviton": f"{_GALLERY}/llama-cpp-arm64:server-sagemaker-cpu-v1",
}
_IMAGE = re.compile(r"(?P<repository>[\w.:-]+(/[\w.-]+)+):(?P<tag>[\w.-]+)(@(?P<digest>\S+))?")


@dataclass(frozen=True)
class Pinned:
    """The result of pinning: the manifest file, the entry in it, and whether the file changed."""

    file: Path
    entry: dict[str, Any]
    changed: bool
    warnings: tuple[str, ...] = ()


def is_runtime(manifests: Path, name: str, reference: str | None) -> bool:
    """Returns whether the arguments of `logitgate pin` mean a runtime and not a model."""
    if reference and ("://" in reference or os.path.isfile(reference)):
        return False
    # OWNER/REPO:QUANT looks like an image in a registry whose name has no dot.
    if reference and is_image(reference) and not parse_hub_reference(reference, Path.cwd()):
        return True
    if reference and "@sha256:" in reference:
        return True
    if _existing(manifests, "models", name):
        return False
    return name in _AWS_IMAGES or bool(_existing(manifests, "runtimes", name))


def is_image(reference: str | None) -> bool:
    """Returns whether the reference has the form REGISTRY/REPOSITORY:TAG."""
    return bool(_IMAGE.fullmatch(reference or ""))


def pin_runtime(manifests: Path, name: str, reference: str | None, hardware: str | None) -> Pinned:
    """Resolves an image's tag to its digest, and writes the entry into runtimes.yaml.

    Without a reference, it follows the entry's own tag, or else AWS's image for that name.
    """
    _checked(values.Name, name)
    old = _existing(manifests, "runtimes", name)
    if not reference and old.get("repository") and old.get("tag"):
        reference = f"{old['repository']}:{old['tag']}"
    if not (image := _IMAGE.fullmatch(reference or _AWS_IMAGES.get(name, ""))):
        raise InputError(
            f"no image with a tag is given for {name}",
            f"name the image and its tag: logitgate pin {name} REGISTRY/REPOSITORY:TAG",
        )
    repository, tag = _checked(values.Repository, image["repository"]), image["tag"]
    stated = _checked(values.HardwareName, hardware) if hardware else None
    made_for = hardware_of_image(repository, tag)
    kind: Hardware | None = stated or hardware_of(name, old.get("hardware")) or made_for
    if kind is None:
        raise InputError(
            "the image's name does not show its hardware",
            f"say what the image runs on with --hardware {'|'.join(Hardware)}",
        )
    if made_for not in (None, kind):
        raise InputError(f"this image is for {made_for}, not {kind}", "pin it under another name")
    wanted = _checked(values.Digest, image["digest"]) if image["digest"] else tag
    entry = {
        "repository": repository,
        "tag": tag,
        "digest": registry.resolve_digest(repository, wanted),
        "hardware": None if kind == name else kind.value,
    }
    return _write(manifests, "runtimes", name, entry)


def pin_model(
    manifests: Path,
    name: str,
    reference: str | None,
    *,
    licence: str | None,
    prompt: str | None,
    quantization: str | None,
    progress: Progress,
    upload: str | None = None,
    kms_key: str | None = None,
    any_architecture: bool = False,
) -> Pinned:
    """Finds a model's checksum, size and prompt, and writes the entry into models.yaml.

    Without a reference, it pins the entry's own source again. With `upload`, an address in S3, it
    stores the GGUF there and pins that copy.
    """
    _checked(values.Name, name)
    old = _existing(manifests, "models", name)
    if not (text := str(reference or old.get("source") or "")):
        raise InputError(
            f"the manifest has no source for {name}",
            f"name its source too: logitgate pin {name} hf://OWNER/REPO/FILE.gguf",
        )
    asked = prompt and _checked(values.PromptName, prompt)
    store = _store(upload, kms_key, old)
    base = Path.cwd() if reference else manifests.absolute()
    found = locate(name, text, base, quantization, progress)
    source = found.source
    earlier = old["convert"].get("quantization") if isinstance(old.get("convert"), dict) else None
    quantization = _checked(values.Quantization, found.quantization or earlier or QUANTIZATIONS[0])
    # A model from another publisher may well have another licence.
    origin = _origin(str(old.get("source")))
    same_origin = not reference or _origin(str(source)) == origin
    licence = licence or (old.get("license") if same_origin else None) or found.licence
    if not licence and upload and _origin(upload) == origin:
        licence = old.get("license")
    if not licence:
        raise InputError("the source declares no licence", "give it with --license")

    artifact, header = _examine(source, quantization, progress)
    warnings = list(check_architecture(header, source, insist=any_architecture))
    same_model = not reference or (same_origin and isinstance(source, HubSource))
    kept = _kept_prompt(old, artifact, same_model=same_model)
    choice = choose_prompt(header.metadata, asked=asked, kept=kept)
    warnings += choice.warnings
    if not asked and old.get("prompt") not in (None, choice.prompt):
        warnings.append(f"the prompt changes from {old['prompt']} to {choice.prompt} for this file")
    entry = {
        "source": _written(source, text, manifests),
        **asdict(artifact.pin),
        "license": licence,
        "prompt": choice.prompt,
        "convert": None,
        **({} if isinstance(source, S3Source) else {"kms_key": None}),
    }
    if store:
        entry |= store.put(artifact, progress)
    elif artifact.inputs:
        inputs = {file: asdict(pin) for file, pin in artifact.inputs.items()}
        entry["convert"] = {"quantization": quantization, "inputs": inputs}
    if not store and is_laptop_only(source):
        warnings.append(
            f"{name} is on this machine alone, so it cannot deploy; upload it with "
            f"logitgate pin {name} --upload s3://BUCKET/PREFIX"
        )
    return replace(_write(manifests, "models", name, entry), warnings=tuple(warnings))


def _store(upload: str | None, kms_key: str | None, old: dict[str, Any]) -> "ModelStore | None":
    if not upload:
        if kms_key:
            raise InputError("--kms-key applies only to an upload", "add --upload, or leave it out")
        return None
    from logitgate.models.upload import ModelStore  # Imported late, as it loads boto3.

    if not kms_key and _origin(upload) == _origin(str(old.get("source"))):
        kms_key = old.get("kms_key")
    return ModelStore(upload, kms_key and _checked(values.KeyArn, kms_key))


def _examine(source: Source, quantization: str, progress: Progress) -> tuple[Artifact, Header]:
    """Returns what to pin and its header. A remote GGUF's header is checked before any download."""
    hub_file = isinstance(source, HubSource) and source.file
    if not is_archive(source) and (hub_file or isinstance(source, UrlSource | S3Source)):
        assert not isinstance(source, LocalSource)
        pin = hub.recorded_pin(source, progress) if isinstance(source, HubSource) else None
        header = remote_header(source, pin.bytes if pin else None, progress)
        if pin:
            return Artifact(source=source, pin=pin), header
    artifact = discover(source, cache_folder(), progress, quantization)
    return artifact, local_header(gguf_path(artifact, cache_folder()), source)


def _kept_prompt(old: dict[str, Any], artifact: Artifact, *, same_model: bool) -> str | None:
    """Returns the entry's prompt if it was chosen for this file.

    plain-v1 also outlasts a new revision or quantization, as no chat model gets it by default.
    """
    if (prompt := str(old.get("prompt")).lower()) not in PROMPT_NAMES:
        return None
    same_file = str(old.get("sha256")).lower() == artifact.pin.sha256
    unpinned = not old.get("sha256")
    return prompt if same_file or (same_model and (unpinned or prompt == "plain-v1")) else None


def _origin(source: str) -> str:
    """Returns a source's hub repository, bucket or host, or "" for any local path."""
    origin = re.match(r"hf://[^/]+/[^/@]+|\w+://[^/]+", source)
    return origin[0] if origin else ""


def _written(source: Source, text: str, manifests: Path) -> str:
    """Returns the source as the manifest should hold it.

    A relative path is rewritten to start at the manifest's folder, wherever the command was run.
    """
    if (
        isinstance(source, LocalSource)
        and not text.startswith("~")
        and not Path(text).is_absolute()
    ):
        return Path(os.path.relpath(source.path, manifests)).as_posix()
    if isinstance(source, LocalSource) and source.path == Path(text).expanduser():
        return text
    return str(source)


def _existing(manifests: Path, section: str, name: str) -> dict[str, Any]:
    """Returns an entry without validating it, because pinning is how most faults get fixed."""
    entries = read_or_start(section_path(manifests, section)).data.get(section)
    entry = entries.get(name) if isinstance(entries, dict) else None
    return entry if isinstance(entry, dict) else {}


def _write(manifests: Path, section: str, name: str, entry: dict[str, Any]) -> Pinned:
    path = section_path(manifests, section)
    changed = apply_changes(path, {section: {name: entry}})
    return Pinned(path, {key: value for key, value in entry.items() if value is not None}, changed)


def _checked(kind: Any, text: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(text)
    except ValidationError as error:
        raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
