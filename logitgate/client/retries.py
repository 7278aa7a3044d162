"""A retry budget and a circuit breaker, which keep a client from making an outage worse.

All of a client's calls share them.
"""

import time
from collections import deque
from collections.abc import Callable

from logitgate.client.concurrency import LOCK

BURST_RETRIES = 10
RECENT_REQUESTS = 20
FAILURES_TO_OPEN = 5
FIRST_REST_SECONDS = 1.0
LONGEST_REST_SECONDS = 16.0


class RetryBudget:
    """Limits retries to a share of calls.

    Each call earns `share` of a retry, and a few can be saved up. A `share` of None allows every
    retry.
    """

    def __init__(self, share: float | None) -> None:
        self._share = share
        self._saved = float(BURST_RETRIES)

    def earn(self) -> None:
        with LOCK:
            self._saved = min(BURST_RETRIES, self._saved + (self._share or 0))

    def spend(self) -> bool:
        """Takes one retry from the budget, and returns whether there was one to take."""
        with LOCK:
            if self._share is None:
                return True
            allowed = self._saved >= 1
            self._saved -= allowed
            return allowed


class Breaker:
    """A circuit breaker, which opens when several recent requests have failed.

    While it is open, it admits one call as a probe after each rest. A success closes it.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._failed: deque[bool] = deque(maxlen=RECENT_REQUESTS)
        self._rest = 0.0
        self._probed = 0.0

    @property
    def open(self) -> bool:
        return self._rest > 0

    def admits(self) -> bool:
        """Returns whether a call may go ahead, because the breaker is closed or a probe is due.

        The rest doubles as soon as a probe is admitted, so one that hangs or is cancelled needs no
        special handling.
        """
        with LOCK:
            if not self.open:
                return True
            if self._clock() < self._probed + self._rest:
                return False
            self._probed, self._rest = self._clock(), min(2 * self._rest, LONGEST_REST_SECONDS)
            return True

    def record(self, *, failed: bool, sent: float) -> None:
        """Records how a request ended. `sent` is the time at which it was sent."""
        with LOCK:
            if not self.open:
                self._failed.append(failed)
                if sum(self._failed) >= FAILURES_TO_OPEN:
                    self._probed, self._rest = self._clock(), FIRST_REST_SECONDS
            # A late answer to a request from before the breaker opened does not show recovery.
            elif not failed and sent >= self._probed:
                self._failed.clear()
                self._rest = 0
