"""Wakes endpoints that have scaled to zero, and waits until they serve."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress

from logitgate.aws import names
from logitgate.aws.account import Aws, AwsError
from logitgate.aws.cloudformation import NO_QUOTA
from logitgate.aws.live import MISSING, POLL_SECONDS, LiveEndpoint, live_component, runs_adapter
from logitgate.client import WAKE_SECONDS, WakingError
from logitgate.client.bodies import encode
from logitgate.client.sagemaker import SageMakerTransport
from logitgate.errors import LogitgateError
from logitgate.evidence.probes import PROBES
from logitgate.terminal import Say

CHAT_REQUEST = {"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 8}
EMBEDDINGS = "SM_LLAMA_CPP_EMBEDDINGS"
"""The variable of a chat endpoint whose model only embeds, and so fails a chat request."""
_POLLS_PER_CALL = 30
_MOST_STARTS = 2
"""Scaling may put a copy back to sleep as soon as it is asked for, so it is asked for again."""
_SHORTAGE = re.compile(f"capacity|{NO_QUOTA}", re.IGNORECASE)


class CannotStartError(LogitgateError):
    """SageMaker had an instance for the endpoint, and its container did not start there."""

    code = "cannot_start"


def wake(
    aws: Aws, endpoints: Iterable[LiveEndpoint | None], say: Say, seconds: float = WAKE_SECONDS
) -> dict[str, LogitgateError]:
    """Wakes those that are asleep, side by side. Returns why any did not wake, by its name.

    Each that scales to zero also gets requests, so that none falls asleep meanwhile or soon after.
    """
    sleepers = [live for live in endpoints if live and live.component]
    waiting = [live.name for live in sleepers if live.asleep]
    for name in waiting:
        say(f"Waking {name}, which usually takes 10 to 20 minutes")
    starts: Counter[str] = Counter()
    failures: dict[str, LogitgateError] = {}
    for poll in range(math.ceil(seconds / POLL_SECONDS) + 1):
        if poll:
            if not waiting:
                break
            time.sleep(POLL_SECONDS)
        for name in list(waiting):
            try:
                if not _advance(aws, name, starts):
                    continue
            except LogitgateError as error:
                failures[name] = error
            waiting.remove(name)
        for live in sleepers:
            if live.name in waiting:
                due = not poll  # Its idle alarm may not have cleared yet.
            else:
                due = poll % _POLLS_PER_CALL == 0 or not waiting
                due &= EMBEDDINGS not in live.environment
            if due and live.name not in failures:
                _call(aws, live)
    fix = "it goes on waking, so run this again, or see logitgate status"
    return failures | {name: WakingError(f"{name} is not awake yet", fix) for name in waiting}


def _call(aws: Aws, live: LiveEndpoint) -> None:
    """Sends a request that counts as no decision. Whether it is answered does not matter."""
    body = {"features": PROBES[:1]} if runs_adapter(live.environment) else CHAT_REQUEST
    with closing(SageMakerTransport(live.name, aws.region)) as transport, suppress(LogitgateError):
        transport.send(encode(body))


def _advance(aws: Aws, name: str, starts: Counter[str]) -> bool:
    """Asks for a copy if none is on its way. Returns whether the endpoint serves."""
    component = live_component(aws, name)
    if component.status == MISSING:
        raise LogitgateError(f"{name} has no inference component", "deploy it again")
    if component.status == "Failed":
        raise _failure(name, component.failure)
    if component.status != "InService" or component.desired:
        return component.status == "InService" and component.copies > 0
    if starts[name] >= (1 if component.failure else _MOST_STARTS):
        raise _failure(name, component.failure)
    try:
        aws.call(
            "sagemaker",
            "update_inference_component_runtime_config",
            InferenceComponentName=name,
            DesiredRuntimeConfig={"CopyCount": 1},
        )
    except AwsError:
        if live_component(aws, name).status == "InService":  # Or else a request has just woken it.
            raise
    starts[name] += 1
    return False


def _failure(name: str, reason: str | None) -> LogitgateError:
    cause = f"{name} did not wake ({reason or 'SageMaker gives no reason'})"
    if not reason or _SHORTAGE.search(reason):
        return LogitgateError(cause, "try again later, or see logitgate doctor", "no_capacity")
    return CannotStartError(cause, f"read {names.endpoint_log_group(name, component=True)}")
