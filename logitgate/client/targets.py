"""Describes the local model, URL or endpoint that is to answer requests, and connects to it."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from logitgate.client.sagemaker import Address, SageMakerTransport, locate
from logitgate.client.system_one import SystemOneTransport
from logitgate.client.transports import HttpTransport, LocalTransport, Transport
from logitgate.errors import InputError, suggest
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.system_one import ROUTE
from logitgate_adapter.contract.telemetry import Telemetry
from logitgate_build.progress import Progress, silent

if TYPE_CHECKING:  # It loads pydantic, which a client of a URL or a SageMaker name does without.
    from logitgate.models.local import LocalModel

_LOG = logging.getLogger("logitgate.client")
LOCAL_SETTINGS = Settings(time_limit_ms=3_600_000, max_wait_ms=3_600_000)
"""The settings for a model in this process. It gets an hour, since no SageMaker limit applies."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """A model on this machine, a URL or a SageMaker endpoint. Give exactly one of them."""

    model: str | None = None
    """The name of a model in the manifest."""
    gguf: Path | None = None
    """A model file that the manifest need not pin. Without `prompt`, its header decides."""
    prompt: str | None = None
    url: str | None = None
    """A server's URL. One that ends in /v1/systemone is called with the System One API."""
    endpoint: str | None = None
    """`ENV/NAME`, or a SageMaker name. `region` and `session` say how to reach it."""
    region: str | None = None
    session: Any = None
    manifests: Path | str = "manifests"
    threads: int | None = None
    """The CPU threads of a model on this machine. The default is one for each core."""

    @classmethod
    def parse(cls, text: str, manifests: Path) -> Self:
        """Reads a URL, or the name of one of the manifest's models or endpoints."""
        if "://" in text:
            return cls(url=text, manifests=manifests)
        from logitgate.manifest import load_manifest

        manifest = load_manifest(manifests)
        if text in manifest.models:
            return cls(model=text, manifests=manifests)
        if text in manifest.endpoints:
            return cls(endpoint=text, manifests=manifests)
        fix = suggest(text, [*manifest.models, *manifest.endpoints])
        raise InputError(f'"{text}" is not a URL, a model or an endpoint', fix)

    @property
    def name(self) -> str:
        """The target's name. Results files hash it, so its form must not change."""
        return self.model or self.url or self.endpoint or f"{self.gguf} {self.prompt}"

    @cached_property
    def address(self) -> Address:
        """The endpoint's SageMaker name, region and fallback."""
        return locate(self.endpoint or "", self.manifests, region=self.region)

    def local_model(self, progress: Progress = silent) -> "LocalModel":
        """Returns the model's file and release, after downloading it if need be."""
        from logitgate.models import local

        local.require_local_extra()  # Check this before downloading gigabytes.
        if self.gguf:
            model = local.model_in_file(self.gguf, self.prompt)
            return replace(model, manifests=Path(self.manifests))
        return local.fetch_model(Path(self.manifests), self.model or "", progress)

    def connect(self, settings: Settings = LOCAL_SETTINGS) -> Transport:
        """Connects to this target alone. `settings` apply to a model that runs in this process."""
        if self.model or self.gguf:
            from logitgate.models.local import start_service, warnings_of

            settings = replace(settings, threads=self.threads or settings.threads)
            model = self.local_model()
            service = start_service(model, settings, Telemetry(None))
            for warning in warnings_of(model, service):
                self._warn(warning)
            return LocalTransport(service)
        if self.endpoint:
            return SageMakerTransport(self.address.name, self.address.region, session=self.session)
        if not (url := self.url):
            raise InputError(
                "the name of the target is empty", "give a model, a URL or an endpoint"
            )
        return SystemOneTransport(url) if url.rstrip("/").endswith(ROUTE) else HttpTransport(url)

    def connect_with_fallback(self, named: str | None = None) -> tuple[Transport, Transport | None]:
        """Connects to this target, and to the named fallback or else the manifest's."""
        fallback = self._fallback(named)
        return self.connect(), fallback.connect() if fallback else None

    def _warn(self, warning: str) -> None:
        _LOG.warning("%s", warning)

    def _fallback(self, named: str | None) -> Self | None:
        if self.url:
            return replace(self, url=named) if named else None
        if not (self.endpoint and (named := named or self.address.fallback)):
            return None
        # A SageMaker name says nothing of its region, so it shares this endpoint's.
        region = self.region if "/" in named else self.address.region
        return replace(self, endpoint=named, region=region)
