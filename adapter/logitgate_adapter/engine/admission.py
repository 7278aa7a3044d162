"""Decides where a new request joins the queue, or refuses it, from estimates of work alone."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from logitgate_adapter.contract.errors import Code, RequestError, overloaded

MAX_QUEUED_REQUESTS = 256
OVERTAKING_RATIO = 2
"""A request may overtake only a request that has at least this many times as much work left."""
YIELD_UNTIL = 0.75
"""A request may be overtaken only if it would still finish within this share of its time limit."""


class Pace:
    """The engine's speed over recent batches, in seconds per token of work."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, float]] = deque(maxlen=32)
        self.typical = 0.0
        self.best = 0.0
        """The lowest value that `typical` has had.

        Refusals that cannot be retried are based on this, so that a slow spell causes none.
        """

    def record(self, work: int, seconds: float) -> None:
        self._recent.append((work, seconds))
        self.typical = sum(spent for _, spent in self._recent) / sum(n for n, _ in self._recent)
        self.best = min(self.best or self.typical, self.typical)


@dataclass(frozen=True, kw_only=True)
class TimeLimit:
    """The time that a request has, from its arrival to its deadline."""

    arrived: float
    deadline: float

    @property
    def seconds(self) -> float:
        return self.deadline - self.arrived


@dataclass(frozen=True, kw_only=True)
class Backlog:
    """The queue at the moment that a new request arrives. Work is measured in tokens."""

    now: float
    pace: Pace
    queue: Sequence[tuple[int, TimeLimit]]
    """The remaining work and the window of each queued request, in queue order."""
    committed: float = 0
    """The seconds until the engine can start on another request."""


def place(work: Sequence[int], time_limit: TimeLimit, backlog: Backlog, *, max_wait: float) -> int:
    """Returns the index at which a new request joins the queue, or raises to refuse it.

    `work[i]` is the request's cost at index i. It can be lower further back, because the requests
    ahead will have saved more of its prefixes.
    """
    pace, queue, now = backlog.pace, backlog.queue, backlog.now
    if work[-1] * pace.best > time_limit.seconds:
        raise too_slow(work[-1] * pace.best, time_limit)
    starts = [0, *accumulate(left * pace.typical for left, _ in queue)]
    index, slack = len(queue), float("inf")
    for position, (left, other) in reversed(list(enumerate(queue))):
        # Going ahead of one request delays it, and all those behind it.
        slack = min(slack, other.arrived + YIELD_UNTIL * other.seconds - now - starts[position + 1])
        if left >= OVERTAKING_RATIO * work[position] and work[position] * pace.typical <= slack:
            index = position
    wait = max(starts[index], backlog.committed)
    # With an empty queue, always try: only running can correct an estimate that is too high.
    late = bool(queue) and now + wait + work[index] * pace.typical > time_limit.deadline
    if late or wait > max_wait or len(queue) >= MAX_QUEUED_REQUESTS:
        raise overloaded(f" (about {wait:.1f} s of work ahead)")
    return index


def too_slow(needed: float, time_limit: TimeLimit) -> RequestError:
    return RequestError(
        Code.TOO_SLOW,
        f"this request needs at least {needed:.3f} s here and has {time_limit.seconds:.3f} s",
        "send fewer or shorter rows, or use a faster instance",
    )
