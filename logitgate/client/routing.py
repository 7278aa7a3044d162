"""Sends a request to the primary server, retries it, and turns to the fallback if that fails."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from logitgate.client.bodies import encode
from logitgate.client.cancellation import Cancellation
from logitgate.client.concurrency import Steps, T, Wait, in_background
from logitgate.client.errors import (
    BadRequestError,
    OverloadedError,
    TooSlowError,
    caused_by_input,
    refusal,
)
from logitgate.client.retries import Breaker, RetryBudget
from logitgate.client.transports import Reply, Transport, UnreachableError, WakingError
from logitgate.errors import InputError, LogitgateError
from logitgate_adapter.contract.settings import Settings
from logitgate_adapter.contract.wire import MAX_ROWS

WAKE_PAUSE_SECONDS = 10
_LOG = logging.getLogger("logitgate.client")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """A client's settings for timeouts, retries and the grouping of rows into requests."""

    timeout_seconds: float = 120
    """The time for a request and all its retries. If there is a fallback, half is kept for it."""
    pause_seconds: Sequence[float] = (0.25, 1, 4)
    """The longest pause before each retry of a busy endpoint. Leave it empty for no retries."""
    retry_share: float | None = 0.1
    """The retries that each call earns. Up to ten can be saved, and None removes the budget."""
    rows_per_request: int = 8
    """The most rows that a call with many rows puts in one request."""
    concurrency: int = 1
    """The requests that a call with many rows has in flight. Each keeps one instance busy."""
    wake_seconds: float = 0
    """How long a request waits for an endpoint that is waking, if no fallback answers."""

    def __post_init__(self) -> None:
        if not (self.timeout_seconds > 0 and self.concurrency >= 1):
            raise InputError("timeout_seconds and concurrency must be above 0")
        if not 1 <= self.rows_per_request <= MAX_ROWS:
            raise InputError(f"rows_per_request must be 1 to {MAX_ROWS}")
        if not all(value >= 0 for value in (*self.pause_seconds, self.retry_share or 0)):
            raise InputError("pause_seconds and retry_share must not be negative")
        if not self.wake_seconds >= 0:
            raise InputError("wake_seconds must not be negative")


class Route:
    """The transport to one server, with its own retry budget and circuit breaker."""

    def __init__(self, transport: Transport, policy: Policy, *, is_fallback: bool) -> None:
        self.transport = transport
        self.name: str = getattr(transport, "name", type(transport).__name__)
        self.is_fallback = is_fallback
        self.budget = RetryBudget(policy.retry_share)
        self.breaker = Breaker()


class Router:
    """Sends requests to a primary server and an optional fallback, as a `Policy` directs."""

    def __init__(self, primary: Transport, fallback: Transport | None, policy: Policy) -> None:
        self.policy = policy
        self._routes = [Route(primary, policy, is_fallback=False)]
        if fallback:
            self._routes.append(Route(fallback, policy, is_fallback=True))

    def exchange(
        self, document: Mapping[str, Any], read: Callable[[Reply], T], seconds: float | None = None
    ) -> Steps[tuple[T, Route]]:
        """Sends a request, and returns what `read` makes of the reply, and the route that answered.

        `read` raises `LogitgateError` for a malformed reply, which counts as that route's failure.
        """
        seconds = self.policy.timeout_seconds if seconds is None else seconds
        deadline = time.monotonic() + self.policy.wake_seconds
        waited = False
        while True:
            try:
                return (yield from self._ask_routes(document, read, seconds))
            except WakingError as error:
                if (left := deadline - time.monotonic()) <= 0:
                    raise
                if not waited:
                    _LOG.warning("%s; waiting for it", error.cause)
            waited = True
            yield Wait(min(WAKE_PAUSE_SECONDS, left))

    def close(self) -> None:
        for route in self._routes:
            route.transport.close()

    def _ask_routes(
        self, document: Mapping[str, Any], read: Callable[[Reply], T], seconds: float
    ) -> Steps[tuple[T, Route]]:
        waking = None
        started = time.monotonic()
        # If the primary's breaker is open, it is tried last, so the breaker never fails a call.
        *first, last = self._routes if self._routes[0].breaker.admits() else self._routes[::-1]
        for route in first:
            try:
                value = yield from self._with_retries(route, document, read, started + seconds / 2)
                return value, route
            except LogitgateError as error:
                # Let the caller split a group with a bad row, so its good rows stay on this route.
                divisible = "decisions" in document and caused_by_input(error)
                if divisible or isinstance(error, BadRequestError):
                    raise
                _LOG.info("%s failed (%s); asking %s", route.name, error, last.name)
                waking = error if isinstance(error, WakingError) else None
        try:
            value = yield from self._with_retries(
                last, document, read, started + seconds, last=True
            )
        except LogitgateError as error:
            if waking and not caused_by_input(error):  # That route will answer, given time.
                raise waking from error
            raise
        return value, last

    def _with_retries(
        self,
        route: Route,
        document: Mapping[str, Any],
        read: Callable[[Reply], T],
        deadline: float,
        *,
        last: bool = False,
    ) -> Steps[T]:
        route.budget.earn()
        for retries, longest in enumerate(self.policy.pause_seconds):
            try:
                return (yield from _attempt(route, document, read, deadline))
            except WakingError:
                raise  # It takes minutes, so a quick retry is wasted.
            except (OverloadedError, UnreachableError) as error:
                busy = isinstance(error, OverloadedError)
                # The last route retries an unreachable server once, in case a connection was stale.
                worthwhile = (busy or retries == 0) if last else (busy and not route.breaker.open)
                pause = longest * random.uniform(0.5, 1)
                in_time = time.monotonic() + pause < deadline
                if not (worthwhile and in_time and route.budget.spend()):
                    raise
            yield Wait(pause)
        return (yield from _attempt(route, document, read, deadline))


def _attempt(
    route: Route, document: Mapping[str, Any], read: Callable[[Reply], T], deadline: float
) -> Steps[T]:
    sent = time.monotonic()
    seconds = min(max(deadline - sent, 0.001), threading.TIMEOUT_MAX)
    # Tell the server our deadline, so that it drops the work once we have stopped waiting.
    if 1000 * seconds < Settings.time_limit_ms:
        document = {**document, "deadline_ms": math.ceil(1000 * seconds)}
    cancellation = Cancellation()
    future = in_background(cancellation.send_with, route.transport.send, encode(document))
    try:
        yield Wait(seconds, until=future)
    finally:
        if not (answered := future.done()):
            cancellation.cancel()
    try:
        if not answered:
            raise UnreachableError(
                f"no answer from {route.name} in {seconds:.3g} s", "allow more time or add capacity"
            )
        if (reply := future.result()).status != 200:
            raise refusal(reply)
        value = read(reply)
    except (BadRequestError, TooSlowError):
        raise  # Even a full server gives these, so they say nothing of its health.
    except LogitgateError:
        route.breaker.record(failed=True, sent=sent)
        raise
    route.breaker.record(failed=False, sent=sent)
    return value
