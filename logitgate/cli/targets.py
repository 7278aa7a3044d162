"""The target that a command's flags name."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from logitgate.cli.display import progress_display, say, warn
from logitgate.client import Client, Policy, targets
from logitgate.client.transports import Transport
from logitgate.errors import InputError, suggest
from logitgate.models.local import LocalModel
from logitgate.operations.instances import UNKNOWN, InstanceInfo, instances_of
from logitgate.scoring.score import Connect, Connection
from logitgate_adapter.contract.prompts import PROMPT_NAMES
from logitgate_adapter.contract.settings import Settings
from logitgate_build.progress import Progress


@dataclass(frozen=True, kw_only=True)
class CommandTarget(targets.Target):
    """A target that checks its flags, and shows the progress of a download."""

    def __post_init__(self) -> None:
        if self.prompt and not self.gguf:
            raise InputError(
                "--prompt goes with --gguf, as a pinned model has its own", "leave --prompt out"
            )
        if self.threads and (self.url or self.endpoint):
            raise InputError("--threads is for a model that runs here", "leave --threads out")
        if self.prompt and self.prompt not in PROMPT_NAMES:
            fix = suggest(self.prompt, PROMPT_NAMES)
            raise InputError(f'"{self.prompt}" is not a prompt version', fix)

    def local_model(self, progress: Progress | None = None) -> LocalModel:
        if bool(self.model) == bool(self.gguf):
            raise InputError("give one of --model NAME and --gguf FILE")
        with progress_display() as shown:
            return super().local_model(progress or shown)

    def connect(self, settings: Settings = targets.LOCAL_SETTINGS) -> Transport:
        if sum(map(bool, (self.model, self.gguf, self.url, self.endpoint))) != 1:
            raise InputError("give one target: --model, --gguf, --url or --endpoint")
        return super().connect(settings)

    def client(self, policy: Policy) -> Client:
        """Returns a client that turns to the manifest's fallback, if the target has one."""
        first, second = self.connect_with_fallback()
        return Client(first, fallback=second, policy=policy)

    def _warn(self, warning: str) -> None:
        warn(warning)


def connector(
    concurrency: int = 1, stated: InstanceInfo = UNKNOWN, *, certain: bool = False
) -> Connect:
    """Returns the way in which commands connect to score cases, with a display of progress."""

    @contextmanager
    def connect(target: targets.Target) -> Iterator[Connection]:
        with closing(target.connect()) as transport, progress_display(unit="rows") as progress:
            instances = instances_of(target, stated, say, certain=certain)
            yield Connection(transport, instances, concurrency, progress)

    return connect
