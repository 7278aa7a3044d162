"""The queue: which requests it admits, where they join it, and the thread that runs the engine.

Admission rests on estimates of work alone."""

import logging
import threading
import time
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import accumulate, islice

from logitgate_adapter.contract.errors import Code, RequestError, overloaded
from logitgate_adapter.engine.engine import Engine, Task

MAX_QUEUED_REQUESTS = 256
OVERTAKING_RATIO = 2
"""A request may overtake only a request that has at least this many times as much work left."""
YIELD_UNTIL = 0.75
"""A request may be overtaken only if it would still finish within this share of its time limit."""

HANG_SECONDS = 60.0
"""A batch that outlasts SageMaker's limit for a whole request counts as a hang."""
TRIAL_SHARE = 0.2
"""After a job has run for this share of its time, its own pace predicts whether it can finish."""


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


@dataclass(eq=False, kw_only=True)
class Job:
    """One request in the queue. Cancelling `done` drops its work after the current batch."""

    tasks: list[Task]
    time_limit: TimeLimit
    started: float | None = None
    work_done: int = 0
    seconds_run: float = 0
    done: Future[None] = field(default_factory=Future)

    def unread(self, most: int) -> Iterator[Task]:
        """Yields a task once for each of its batches that has not started, up to `most` times."""
        tasks = (task for task in self.tasks for cut in task.prompt.cuts if cut > task.position)
        return islice(tasks, most)

    def settle(self, error: RequestError | None = None) -> None:
        with suppress(InvalidStateError):  # The caller has just left, or it is settled already.
            self.done.set_exception(error) if error else self.done.set_result(None)


class Scheduler:
    """Admits jobs to the queue, and runs them one batch at a time on the engine's thread."""

    def __init__(self, engine: Engine, *, max_wait: float, workers: int = 1) -> None:
        self.pace = Pace()
        self._engine = engine
        self._max_wait = max_wait
        self._changed = threading.Condition()
        self._queue: list[Job] = []
        self._accepting = True
        self._running: list[tuple[Job, float] | None] = [None] * workers
        """For each worker, the job whose batch it runs and the time at which that batch started."""
        self._threads = [
            threading.Thread(target=self._run, args=[worker], name="engine", daemon=True)
            for worker in range(workers)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def healthy(self) -> bool:
        """True unless the engine is dead, hung or shutting down. A busy engine is healthy."""
        return self._accepting and self._batch_seconds() <= HANG_SECONDS

    @property
    def queued(self) -> int:
        return len(self._queue)

    @property
    def queued_rows(self) -> int:
        return sum(len(job.tasks) for job in self._queue)

    def submit(self, job: Job) -> None:
        """Queues the job, or raises `RequestError` at once if it is refused."""
        engine = self._engine
        with self._changed:
            if not self.healthy:
                raise _unavailable()
            live = [other for other in self._queue if not other.done.done()]
            saved: set[Hashable] = set()
            work, queue = [engine.work_left(job.tasks)], []
            unsaved = {key for task in job.tasks for key in task.keys.values()}
            for other in live:
                queue.append((engine.work_left(other.tasks, saved), other.time_limit))
                saved |= engine.prefixes(other.tasks)
                gained = unsaved & saved
                unsaved -= gained
                work.append(engine.work_left(job.tasks, saved) if gained else work[-1])
            committed = engine.committed_work() * self.pace.typical - self._batch_seconds()
            backlog = Backlog(
                now=time.monotonic(), pace=self.pace, queue=queue, committed=max(committed, 0)
            )
            index = place(work, job.time_limit, backlog, max_wait=self._max_wait)
            behind = self._queue.index(live[index]) if index < len(live) else len(self._queue)
            self._queue.insert(behind, job)
            self._changed.notify_all()

    def overdue(self, job: Job) -> RequestError:
        """Returns the error for a job that has reached its deadline.

        If the job had the engine nearly to itself, a retry would not help, so the error is final.
        """
        if (seconds := job.seconds_run + self._batch_seconds(job)) > 0.9 * job.time_limit.seconds:
            return too_slow(max(seconds, job.time_limit.seconds), job.time_limit)
        return RequestError(Code.DEADLINE_EXCEEDED, "the deadline passed in the queue", "retry")

    def abort(self) -> None:
        """Refuses new jobs, gives every queued one a retryable error, and lets the thread end."""
        with self._changed:
            self._accepting = False
            self._changed.notify_all()
            for job in self._queue:
                job.settle(_unavailable())

    def join(self) -> bool:
        """Waits for the batch in the engine, and says whether every worker has ended."""
        for thread in self._threads:
            thread.join(HANG_SECONDS)
            if thread.is_alive():
                return False
        return True

    def _batch_seconds(self, job: Job | None = None) -> float:
        """Returns how long the oldest running batch, of the given job or of any, has run."""
        starts = [start for other, start in filter(None, self._running) if job in (None, other)]
        return time.monotonic() - min(starts) if starts else 0

    def _run(self, worker: int) -> None:
        try:
            self._work(worker)
        finally:
            self.abort()

    def _work(self, worker: int) -> None:
        while job := self._next_job():
            self._advance(job)

    def _drop_settled(self) -> None:
        for job in [job for job in self._queue if job.done.done()]:
            self._queue.remove(job)
            for task in job.tasks:
                self._engine.drop(task)

    def _next_job(self) -> Job | None:
        with self._changed:
            while True:
                self._drop_settled()
                if self._queue or not self._accepting:
                    return next(iter(self._queue), None)
                self._changed.wait()

    def _advance(self, job: Job) -> None:
        """Runs one batch of the job, or of the resident task's job if that cannot be parked."""
        engine, started = self._engine, time.monotonic()
        with self._running_batch(job):
            if engine.resident not in job.tasks and not engine.park():
                with self._changed:
                    job = next(other for other in self._queue if engine.resident in other.tasks)
            with self._running_batch(job):
                job.started = job.started or started
                work = engine.step(next(task for task in job.tasks if task.scores is None))
                self._running[0] = None
                self._account(job, work, time.monotonic() - started)

    @contextmanager
    def _running_batch(self, job: Job, worker: int = 0) -> Iterator[None]:
        """Notes that a worker is busy with the job, and fails the job if the block raises."""
        self._running[worker] = (job, time.monotonic())
        try:
            yield
        except RequestError as error:
            job.settle(error)
        except Exception:
            logging.getLogger(__name__).exception("the engine failed")
            job.settle(RequestError(Code.ENGINE_FAILED, "scoring failed"))
        self._running[worker] = None

    def _account(self, job: Job, work: int, seconds: float) -> None:
        self.pace.record(work, seconds)
        job.work_done += work
        job.seconds_run += seconds
        if all(task.scores for task in reversed(job.tasks)):
            job.settle()
        elif job.seconds_run > TRIAL_SHARE * job.time_limit.seconds:
            # Admission's estimate is based on short prompts, but later tokens in a prompt cost
            # more.
            needed = job.seconds_run * (1 + self._engine.work_left(job.tasks) / job.work_done)
            if needed > job.time_limit.seconds:
                job.settle(too_slow(needed, job.time_limit))


def _unavailable() -> RequestError:
    return RequestError(Code.UNAVAILABLE, "this instance is going away", "retry the request")
