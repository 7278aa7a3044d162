"""Asks for decisions from an endpoint, a URL or a model in this process. See docs/clients.md."""

import math
from collections.abc import Mapping
from typing import Any

from logitgate.client.answers import Answer, Verdict, checked
from logitgate.client.calls import Outcome
from logitgate.client.clients import AsyncClient, Client
from logitgate.client.concurrency import run
from logitgate.client.errors import BadRequestError, OverloadedError, RefusedError, TooSlowError
from logitgate.client.routing import Policy, Router
from logitgate.client.transports import Reply, Transport, UnreachableError, WakingError
from logitgate.errors import LogitgateError
from logitgate_adapter.contract.decisions import Action

__all__ = [
    "Action",
    "Answer",
    "AsyncClient",
    "BadRequestError",
    "Client",
    "LogitgateError",
    "Outcome",
    "OverloadedError",
    "Policy",
    "RefusedError",
    "Reply",
    "TooSlowError",
    "Transport",
    "UnreachableError",
    "Verdict",
    "WakingError",
    "decide",
]

RETRY_SECONDS = (0.5, 1, 2, 4, 8, 16)
WAKE_SECONDS = 2700
"""How long commands wait for an endpoint to wake. The longest report is of about 30 minutes."""


def patient_policy(retries: int = len(RETRY_SECONDS)) -> Policy:
    """Returns a policy with no timeout or retry budget, for commands that can afford to wait."""
    return Policy(
        timeout_seconds=math.inf,
        pause_seconds=RETRY_SECONDS[:retries],
        retry_share=None,
        wake_seconds=WAKE_SECONDS,
    )


def decide(
    transport: Transport, row: Mapping[str, Any], *, retries: int = len(RETRY_SECONDS)
) -> dict[str, Any]:
    """Sends one row over a transport, and returns the checked result as a dictionary.

    It retries but has no fallback, so it suits measuring one target. Applications use `Client`.
    """
    router = Router(transport, None, patient_policy(retries))
    exchange = router.exchange({"decision": row}, lambda it: checked(it.json().get("result"), row))
    result, _ = run(exchange)
    return result
