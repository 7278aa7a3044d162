"""A model as a manifest pins it: where it comes from, how it is made, and how to recognize it."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"
_HUB = re.compile(rf"hf://(?P<repo>{REPOSITORY})(@(?P<revision>[^/\s]+))?(/(?P<file>.*))?")
_S3 = re.compile(r"s3://(?P<bucket>[a-z0-9][a-z0-9.-]{1,61}[a-z0-9])/(?P<key>.*[^/])")
SHARD = re.compile(r"-\d{5}-of-(?!00001)\d{5}\.gguf$")
_SIGNED = re.compile(r"(^|&)([\w-]*signature|sig|[\w-]*token)=", re.IGNORECASE)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

CONVERSION_INPUTS = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
PIPELINE_INPUTS = (
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
"""The files in which an embedding model may say how it is to be run."""
QUANTIZATIONS = ("q8_0", "q5_0", "q4_0", "f32")


@dataclass(frozen=True)
class HubSource:
    repo: str
    revision: str
    file: str | None
    """The file in the repository, or None if the repository's weights are to be converted."""

    def __str__(self) -> str:
        return f"hf://{self.repo}@{self.revision}" + (f"/{self.file}" if self.file else "")

    @property
    def pinned(self) -> bool:
        return re.fullmatch("[0-9a-f]{40}", self.revision) is not None


@dataclass(frozen=True)
class UrlSource:
    url: str

    def __str__(self) -> str:
        return self.url


@dataclass(frozen=True)
class S3Source:
    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"


@dataclass(frozen=True)
class LocalSource:
    path: Path

    def __str__(self) -> str:
        return str(self.path)


RemoteSource = HubSource | UrlSource | S3Source
Source = RemoteSource | LocalSource


def parse_source(text: str, base: Path = Path()) -> Source:
    """Parses a source, or raises `ValueError` with the form that was expected.

    A relative path starts at `base`.
    """
    source = _parse(text, base)
    if SHARD.search(file_name(source)):
        raise ValueError("this is one shard of a split model; use a GGUF that is a single file")
    return source


def file_name(source: Source) -> str:
    path = urlsplit(source.url).path if isinstance(source, UrlSource) else str(source)
    return path.rpartition("/")[2]


def source_id(source: Source) -> str:
    """Returns a hash of the source, which names the record that it was seen to hold a model."""
    return hashlib.sha256(str(source).encode()).hexdigest()


def is_archive(source: Source) -> bool:
    return file_name(source).lower().endswith((".tar.gz", ".tgz"))


def is_laptop_only(source: Source) -> bool:
    """Returns whether the source is a local file or loopback URL, out of CodeBuild's reach."""
    if isinstance(source, UrlSource):
        return urlsplit(source.url).hostname in _LOOPBACK
    return isinstance(source, LocalSource)


def _parse(text: str, base: Path) -> Source:
    scheme, separator, _ = text.partition("://")
    if not text.strip() or not text.isprintable():
        raise ValueError("write a reference or a path on one line")
    if not separator:
        return LocalSource(base / os.path.expanduser(text))
    if scheme == "hf":
        if not (hub := _HUB.fullmatch(text)):
            raise ValueError("write hf://OWNER/REPO@REVISION/FILE")
        return HubSource(hub["repo"], hub["revision"] or "main", hub["file"] or None)
    if scheme == "s3":
        if not (s3 := _S3.fullmatch(text)):
            raise ValueError("write s3://BUCKET/KEY, naming one object")
        if re.search(r"[*?]|\$\{", s3["key"]):
            raise ValueError("the key holds *, ? or ${, which would widen its grant; rename it")
        return S3Source(s3["bucket"], s3["key"])
    url = urlsplit(text)
    if scheme != "https" and not (scheme == "http" and url.hostname in _LOOPBACK):
        raise ValueError(f"{scheme}:// is not supported; use hf://, https://, s3:// or a path")
    if not url.hostname or url.port == 0:
        raise ValueError("write https://HOST/PATH")
    if url.username:
        raise ValueError("the URL holds credentials, which would end up in templates; use s3://")
    if _SIGNED.search(url.query):
        raise ValueError("the URL is signed, so it is a secret and will expire; use s3://")
    return UrlSource(text)


@dataclass(frozen=True)
class Pin:
    """The checksum and size that identify a file."""

    sha256: str
    bytes: int

    @classmethod
    def of(cls, path: Path) -> "Pin":
        with path.open("rb") as file:
            return cls(hashlib.file_digest(file, "sha256").hexdigest(), path.stat().st_size)


@dataclass(frozen=True, kw_only=True)
class Artifact:
    """A model's source and pin, and the settings of its conversion if it needs one."""

    source: Source
    pin: Pin
    """The pin of the final GGUF, even if that is unpacked or converted from the source."""
    quantization: str = QUANTIZATIONS[0]
    inputs: Mapping[str, Pin] = field(default_factory=dict)
    """The pins of the files that a conversion reads, by file name."""

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any], base: Path = Path()) -> "Artifact":
        """Builds an artifact from a validated entry of models.yaml."""
        convert = entry.get("convert") or {}
        return cls(
            source=parse_source(entry["source"], base),
            pin=Pin(entry["sha256"], entry["bytes"]),
            quantization=convert.get("quantization", QUANTIZATIONS[0]),
            inputs={name: Pin(**pin) for name, pin in convert.get("inputs", {}).items()},
        )
