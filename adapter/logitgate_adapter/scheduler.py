"""The queue of admitted requests, and the one thread that runs the engine on them."""

import logging
import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from logitgate_adapter.admission import Backlog, Pace, Window, place, too_slow
from logitgate_adapter.engine import Engine, Task
from logitgate_adapter.errors import Code, RequestError

HANG_SECONDS = 60.0
"""A batch that outlasts SageMaker's limit for a whole request counts as a hang."""
TRIAL_SHARE = 0.2
"""After a job has run for this share of its time, its own pace predicts whether it can finish."""


@dataclass(eq=False, kw_only=True)
class Job:
    """One request in the queue. Cancelling `done` drops its work after the current batch."""

    tasks: list[Task]
    window: Window
    started: float | None = None
    work_done: int = 0
    seconds_run: float = 0
    done: Future[None] = field(default_factory=Future)

    def settle(self, error: RequestError | None = None) -> None:
        with suppress(InvalidStateError):  # The caller has just left, or it is settled already.
            self.done.set_exception(error) if error else self.done.set_result(None)


class Scheduler:
    """Admits jobs to the queue, and runs them one batch at a time on the engine's thread."""

    def __init__(self, engine: Engine, *, max_wait: float) -> None:
        self.pace = Pace()
        self._engine = engine
        self._max_wait = max_wait
        self._changed = threading.Condition()
        self._queue: list[Job] = []
        self._accepting = True
        self._running: tuple[Job, float] | None = None
        """The job whose batch is in the engine, and the time at which that batch started."""
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    @property
    def healthy(self) -> bool:
        """True unless the engine is dead, hung or shutting down. A busy engine is healthy."""
        return self._accepting and self._batch_seconds() <= HANG_SECONDS

    @property
    def queued(self) -> int:
        return len(self._queue)

    def submit(self, job: Job) -> None:
        """Queues the job, or raises `RequestError` at once if it is refused."""
        engine = self._engine
        with self._changed:
            if not self.healthy:
                raise _unavailable()
            live = [other for other in self._queue if not other.done.done()]
            saved: set[Hashable] = set()
            work, queue = [engine.work_left(job.tasks)], []
            for other in live:
                queue.append((engine.work_left(other.tasks, saved), other.window))
                saved |= engine.prefixes(other.tasks)
                work.append(engine.work_left(job.tasks, saved))
            committed = engine.committed_work() * self.pace.typical - self._batch_seconds()
            backlog = Backlog(
                now=time.monotonic(), pace=self.pace, queue=queue, committed=max(committed, 0)
            )
            index = place(work, job.window, backlog, max_wait=self._max_wait)
            behind = self._queue.index(live[index]) if index < len(live) else len(self._queue)
            self._queue.insert(behind, job)
            self._changed.notify()

    def overdue(self, job: Job) -> RequestError:
        """Returns the error for a job that has reached its deadline.

        If the job had the engine nearly to itself, a retry would not help, so the error is final.
        """
        if (seconds := job.seconds_run + self._batch_seconds(job)) > 0.9 * job.window.seconds:
            return too_slow(max(seconds, job.window.seconds), job.window)
        return RequestError(Code.DEADLINE_EXCEEDED, "the deadline passed in the queue", "retry")

    def abort(self) -> None:
        """Refuses new jobs, gives every queued one a retryable error, and lets the thread end."""
        with self._changed:
            self._accepting = False
            self._changed.notify()
            for job in self._queue:
                job.settle(_unavailable())

    def join(self) -> bool:
        """Waits for the batch in the engine, and says whether the thread has ended."""
        self._thread.join(HANG_SECONDS)
        return not self._thread.is_alive()

    def _batch_seconds(self, job: Job | None = None) -> float:
        """Returns how long the current batch has run, or 0 if it is not the given job's."""
        running = self._running
        return time.monotonic() - running[1] if running and job in (None, running[0]) else 0

    def _run(self) -> None:
        try:
            while job := self._next_job():
                self._advance(job)
        finally:
            self.abort()

    def _next_job(self) -> Job | None:
        with self._changed:
            while True:
                for job in [job for job in self._queue if job.done.done()]:
                    self._queue.remove(job)
                    for task in job.tasks:
                        self._engine.drop(task)
                if self._queue or not self._accepting:
                    return next(iter(self._queue), None)
                self._changed.wait()

    def _advance(self, job: Job) -> None:
        """Runs one batch of the job, or of the resident task's job if that cannot be parked."""
        engine, started = self._engine, time.monotonic()
        self._running = (job, started)
        try:
            if engine.resident not in job.tasks and not engine.park():
                with self._changed:
                    job = next(other for other in self._queue if engine.resident in other.tasks)
                self._running = (job, started)
            job.started = job.started or started
            work = engine.step(next(task for task in job.tasks if task.scores is None))
        except RequestError as error:
            job.settle(error)
        except Exception:
            logging.getLogger(__name__).exception("the engine failed")
            job.settle(RequestError(Code.ENGINE_FAILED, "scoring failed"))
        else:
            self._running = None
            self._account(job, work, time.monotonic() - started)
        self._running = None

    def _account(self, job: Job, work: int, seconds: float) -> None:
        self.pace.record(work, seconds)
        job.work_done += work
        job.seconds_run += seconds
        if job.tasks[-1].scores:
            job.settle()
        elif job.seconds_run > TRIAL_SHARE * job.window.seconds:
            # Admission's estimate is based on short prompts, but later tokens in a prompt cost
            # more.
            needed = job.seconds_run * (1 + self._engine.work_left(job.tasks) / job.work_done)
            if needed > job.window.seconds:
                job.settle(too_slow(needed, job.window))


def _unavailable() -> RequestError:
    return RequestError(Code.UNAVAILABLE, "this instance is going away", "retry the request")
