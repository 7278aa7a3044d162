"""A server's settings. None of them changes a logit, so they are not part of a release."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from logitgate_adapter.contract.errors import StartupError

_VARIABLE = "LOGITGATE_SETTINGS"


@dataclass(frozen=True, kw_only=True)
class Settings:
    max_tokens: int = 4096
    """The most tokens in one prompt. A model with a shorter context lowers this limit."""
    cache_mb: int = 1024
    max_wait_ms: int = 20_000
    """A request that would wait longer for its turn is refused as retryable."""
    time_limit_ms: int = 58_000
    """The time limit of a request. SageMaker gives up at 60 s, and this leaves time for transit."""
    threads: int | None = None
    """None means as many threads as the host's cores, affinity and CPU quota allow."""
    log_text: bool = False

    def to_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self), sort_keys=True)}

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Settings":
        try:
            return cls(**json.loads(environment.get(_VARIABLE, "{}")))
        except (ValueError, TypeError) as error:
            raise StartupError(
                f"{_VARIABLE} must be a JSON object of settings: {error}",
                "correct it, or unset it to use the defaults",
            ) from None
