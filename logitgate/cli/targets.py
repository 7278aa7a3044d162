"""From the options that name a target to a model or a transport."""

from dataclasses import dataclass
from pathlib import Path

from logitgate import laptop
from logitgate.cli.display import progress_display
from logitgate.errors import InputError, suggest
from logitgate.manifest import load_manifest
from logitgate.names import endpoint_name
from logitgate.transports import HttpTransport, LocalTransport, SageMakerTransport, Transport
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

    def local_model(self) -> laptop.LocalModel:
        if bool(self.model) == bool(self.gguf):
            raise InputError("give one of --model NAME and --gguf FILE")
        laptop.require_local_extra()  # Before a download of gigabytes.
        if self.gguf:
            return laptop.unpinned_model(self.gguf, self.prompt or DEFAULT_PROMPT)
        with progress_display() as progress:
            return laptop.fetch_model(self.manifests, self.model or "", progress)

    def connect(self, settings: Settings) -> Transport:
        """`settings` apply to a model that runs in this process."""
        if sum(map(bool, (self.model, self.gguf, self.url, self.endpoint))) != 1:
            raise InputError("give one target: --model, --gguf, --url or --endpoint")
        if self.url:
            return HttpTransport(self.url)
        if self.endpoint:
            return self._sagemaker(self.endpoint)
        return LocalTransport(laptop.start_service(self.local_model(), settings, Telemetry(None)))

    def _sagemaker(self, reference: str) -> Transport:
        if "/" not in reference:
            return SageMakerTransport(reference)
        environments = load_manifest(self.manifests).environments
        known = [f"{env}/{name}" for env in environments for name in environments[env].endpoints]
        if reference not in known:
            raise InputError(f'"{reference}" is not in the manifest; {suggest(reference, known)}')
        environment, name = reference.split("/")
        return SageMakerTransport(
            endpoint_name(environment, name), environments[environment].region
        )
