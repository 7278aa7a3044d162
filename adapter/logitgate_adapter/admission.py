"""Decides where a new request stands in the queue, or refuses it. Arithmetic on estimates alone."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from logitgate_adapter.errors import Code, RequestError

MAX_QUEUED_REQUESTS = 256
OVERTAKING_RATIO = 2
"""A request overtakes only those with at least this many times its work left."""
YIELD_UNTIL = 0.75
"""A request lets others pass while it would still finish within this share of its time."""


class Pace:
    """Seconds per token of work, as measured on recent batches."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, float]] = deque(maxlen=32)
        self.typical = 0.0
        self.best = 0.0
        """Final refusals rest on this, so that a slow spell cannot cause one."""

    def record(self, work: int, seconds: float) -> None:
        self._recent.append((work, seconds))
        self.typical = sum(spent for _, spent in self._recent) / sum(n for n, _ in self._recent)
        self.best = min(self.best or seconds / work, seconds / work)


@dataclass(frozen=True, kw_only=True)
class Demand:
    work: int
    """Tokens of work left."""
    arrived: float
    deadline: float


def place(new: Demand, queue: Sequence[Demand], *, now: float, pace: Pace, max_wait: float) -> int:
    """The index at which the new request joins the queue."""
    allowed = new.deadline - new.arrived
    if new.work * pace.best > allowed:
        raise RequestError(
            Code.TOO_SLOW,
            f"this request needs at least {new.work * pace.best:.3f} s here and has "
            f"{allowed:.3f} s; send fewer or shorter rows, or use a faster instance",
        )
    own = new.work * pace.typical
    index, wait = len(queue), sum(demand.work for demand in queue) * pace.typical
    for ahead in reversed(queue):
        patience = ahead.arrived + YIELD_UNTIL * (ahead.deadline - ahead.arrived)
        if ahead.work < OVERTAKING_RATIO * new.work or now + wait + own > patience:
            break
        index, wait = index - 1, wait - ahead.work * pace.typical
    too_late = index > 0 and now + wait + own > new.deadline
    if len(queue) >= MAX_QUEUED_REQUESTS or (index > 0 and wait > max_wait) or too_late:
        raise RequestError(
            Code.OVERLOADED, f"model is busy; retry the request (about {wait:.1f} s of work ahead)"
        )
    return index
