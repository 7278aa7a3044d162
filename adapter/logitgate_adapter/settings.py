"""How a server runs. None of this moves a logit, so none of it is part of a release."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from logitgate_adapter.errors import StartupError

_VARIABLE = "LOGITGATE_SETTINGS"


@dataclass(frozen=True, kw_only=True)
class Settings:
    max_tokens: int = 4096
    """Per prompt. A model with a shorter context lowers it."""
    cache_mb: int = 1024
    max_wait_ms: int = 20_000
    """A request that would wait longer for its turn is refused as retryable."""
    time_limit_ms: int = 58_000
    """SageMaker gives up at 60 s; the rest is for the way there and back."""
    threads: int | None = None
    """None: as many as the host's cores, affinity and CPU quota allow."""
    log_text: bool = False

    def to_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self), sort_keys=True)}

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Settings":
        try:
            return cls(**json.loads(environment.get(_VARIABLE, "{}")))
        except (ValueError, TypeError) as error:
            raise StartupError(f"{_VARIABLE} must be a JSON object of settings: {error}") from None
