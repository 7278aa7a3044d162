"""Decides where a new request stands in the queue, or refuses it. Arithmetic on estimates alone."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from logitgate_adapter.errors import Code, RequestError, overloaded

MAX_QUEUED_REQUESTS = 256
OVERTAKING_RATIO = 2
"""A request overtakes only one with at least this many times its work left."""
YIELD_UNTIL = 0.75
"""A request lets others pass while it would still finish within this share of its time."""


class Pace:
    """Seconds per token of work, over recent batches."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, float]] = deque(maxlen=32)
        self.typical = 0.0
        self.best = 0.0
        """The least that `typical` has been, so that a slow spell causes no final refusal."""

    def record(self, work: int, seconds: float) -> None:
        self._recent.append((work, seconds))
        self.typical = sum(spent for _, spent in self._recent) / sum(n for n, _ in self._recent)
        self.best = min(self.best or self.typical, self.typical)


@dataclass(frozen=True, kw_only=True)
class Window:
    """The time that a request has."""

    arrived: float
    deadline: float

    @property
    def seconds(self) -> float:
        return self.deadline - self.arrived


@dataclass(frozen=True, kw_only=True)
class Backlog:
    """The queue as a new request finds it. Work is in tokens."""

    now: float
    pace: Pace
    queue: Sequence[tuple[int, Window]]
    """Each request's work left, in order."""
    committed: float = 0
    """Seconds until the engine can turn to anything new."""


def place(work: Sequence[int], window: Window, backlog: Backlog, *, max_wait: float) -> int:
    """The index at which a new request joins the queue.

    `work[i]` is its cost at index i: further back, more of its prefixes will have been saved.
    """
    pace, queue, now = backlog.pace, backlog.queue, backlog.now
    if work[-1] * pace.best > window.seconds:
        raise too_slow(work[-1] * pace.best, window)
    starts = [0, *accumulate(left * pace.typical for left, _ in queue)]
    index, slack = len(queue), float("inf")
    for position, (left, other) in reversed(list(enumerate(queue))):
        # Going ahead of one request delays it, and all those behind it.
        slack = min(slack, other.arrived + YIELD_UNTIL * other.seconds - now - starts[position + 1])
        if left >= OVERTAKING_RATIO * work[position] and work[position] * pace.typical <= slack:
            index = position
    wait = max(starts[index], backlog.committed)
    # An idle engine always tries: only running can correct an estimate that is too gloomy.
    late = bool(queue) and now + wait + work[index] * pace.typical > window.deadline
    if late or wait > max_wait or len(queue) >= MAX_QUEUED_REQUESTS:
        raise overloaded(f" (about {wait:.1f} s of work ahead)")
    return index


def too_slow(needed: float, window: Window) -> RequestError:
    return RequestError(
        Code.TOO_SLOW,
        f"this request needs at least {needed:.3f} s here and has {window.seconds:.3f} s",
        "send fewer or shorter rows, or use a faster instance",
    )
