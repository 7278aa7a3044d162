"""From the options that name a target to a model or a transport."""

from dataclasses import dataclass, replace
from pathlib import Path

from logitgate.cli.display import progress_display
from logitgate.client import Client, Policy
from logitgate.client.addresses import locate
from logitgate.client.targets import PATIENT, url_transport
from logitgate.client.transports import LocalTransport, SageMakerTransport, Transport
from logitgate.errors import InputError, suggest
from logitgate.models import laptop
from logitgate_adapter.prompts import DEFAULT_PROMPT, PROMPT_VERSIONS
from logitgate_adapter.settings import Settings
from logitgate_adapter.telemetry import Telemetry


@dataclass(frozen=True, kw_only=True)
class Target:
    manifests: Path
    model: str | None = None
    gguf: Path | None = None
    prompt: str | None = None
    url: str | None = None
    endpoint: str | None = None

    def __post_init__(self) -> None:
        if self.prompt and not self.gguf:
            raise InputError("--prompt goes with --gguf; a pinned model has its own")
        if self.prompt and self.prompt not in PROMPT_VERSIONS:
            fix = suggest(self.prompt, PROMPT_VERSIONS)
            raise InputError(f'"{self.prompt}" is not a prompt version; {fix}')

    @property
    def name(self) -> str:
        return self.model or self.url or self.endpoint or f"{self.gguf} {self.prompt}"

    def local_model(self) -> laptop.LocalModel:
        if bool(self.model) == bool(self.gguf):
            raise InputError("give one of --model NAME and --gguf FILE")
        laptop.require_local_extra()  # Before a download of gigabytes.
        if self.gguf:
            model = laptop.unpinned_model(self.gguf, self.prompt or DEFAULT_PROMPT)
            return replace(model, manifests=self.manifests)
        with progress_display() as progress:
            return laptop.fetch_model(self.manifests, self.model or "", progress)

    def connect(self, settings: Settings) -> Transport:
        """This target alone. `settings` apply to a model that runs in this process."""
        self._require_one()
        if self.url:
            return url_transport(self.url)
        if self.endpoint:
            address = locate(self.endpoint, self.manifests)
            return SageMakerTransport(address.name, address.region)
        return LocalTransport(laptop.start_service(self.local_model(), settings, Telemetry(None)))

    def client(self, policy: Policy) -> Client:
        """With the manifest's fallback, if the target has one."""
        self._require_one()
        if self.endpoint:
            return Client.for_endpoint(self.endpoint, manifests=self.manifests, policy=policy)
        return Client(self.connect(PATIENT), policy=policy)

    def _require_one(self) -> None:
        if sum(map(bool, (self.model, self.gguf, self.url, self.endpoint))) != 1:
            raise InputError("give one target: --model, --gguf, --url or --endpoint")
