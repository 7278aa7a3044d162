"""The queue of admitted requests, and the one thread that runs the engine on them."""

import logging
import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from logitgate_adapter.admission import Demand, Pace, place
from logitgate_adapter.engine import Engine, Task
from logitgate_adapter.errors import Code, RequestError

HANG_SECONDS = 60.0
"""A batch that outlasts SageMaker's limit for a whole request counts as a hang."""


@dataclass(eq=False, kw_only=True)
class Job:
    """One request. Cancelling `done` drops its remaining work at the next cut."""

    tasks: list[Task]
    arrived: float
    deadline: float
    started: float | None = None
    done: Future[None] = field(default_factory=Future)

    def settle(self, error: RequestError | None = None) -> None:
        with suppress(InvalidStateError):  # The caller has just left, or it is settled already.
            self.done.set_exception(error) if error else self.done.set_result(None)


class Scheduler:
    def __init__(self, engine: Engine, *, max_wait: float) -> None:
        self._engine = engine
        self._max_wait = max_wait
        self._pace = Pace()
        self._changed = threading.Condition()
        self._queue: list[Job] = []
        self._accepting = True
        self._busy_since: float | None = None
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    @property
    def healthy(self) -> bool:
        """Busy is healthy. Dead, hung or shutting down is not."""
        since = self._busy_since
        hung = since is not None and time.monotonic() - since > HANG_SECONDS
        return self._accepting and self._thread.is_alive() and not hung

    @property
    def queued(self) -> int:
        return len(self._queue)

    def submit(self, job: Job) -> None:
        """Queues the job or raises at once."""
        with self._changed:
            if not self.healthy:
                raise _unavailable()
            live = [other for other in self._queue if not other.done.done()]
            expected: set[Hashable] = set()
            index = place(
                self._demand(job, set()),
                [self._demand(other, expected) for other in live],
                now=time.monotonic(),
                pace=self._pace,
                max_wait=self._max_wait,
            )
            behind = self._queue.index(live[index]) if index < len(live) else len(self._queue)
            self._queue.insert(behind, job)
            self._changed.notify()

    def abort(self) -> None:
        """Refuses new jobs, gives every queued one a retryable error, and lets the thread end."""
        with self._changed:
            self._accepting = False
            self._changed.notify()
            for job in self._queue:
                job.settle(_unavailable())

    def join(self, timeout: float) -> bool:
        """Waits for the thread to end, and says whether it did."""
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _demand(self, job: Job, expected: set[Hashable]) -> Demand:
        work = self._engine.work_left(job.tasks, expected)
        return Demand(work=work, arrived=job.arrived, deadline=job.deadline)

    def _run(self) -> None:
        try:
            while job := self._next_job():
                self._busy_since = time.monotonic()
                self._advance(job)
                self._busy_since = None
        finally:
            self.abort()

    def _next_job(self) -> Job | None:
        with self._changed:
            while True:
                self._sweep()
                if self._queue or not self._accepting:
                    return next(iter(self._queue), None)
                self._changed.wait()

    def _sweep(self) -> None:
        for job in [job for job in self._queue if job.done.done()]:
            self._queue.remove(job)
            for task in job.tasks:
                self._engine.drop(task)

    def _advance(self, job: Job) -> None:
        """Runs one batch of the job, or of the one before if that cannot be set aside."""
        engine = self._engine
        try:
            if engine.resident not in job.tasks and not engine.park():
                with self._changed:
                    job = next(other for other in self._queue if engine.resident in other.tasks)
            started = time.monotonic()
            job.started = job.started or started
            work = engine.step(next(task for task in job.tasks if task.scores is None))
        except RequestError as error:
            job.settle(error)
        except Exception:
            logging.getLogger(__name__).exception("the engine failed")
            job.settle(RequestError(Code.ENGINE_FAILED, "scoring failed"))
        else:
            self._pace.record(work, time.monotonic() - started)
            if job.tasks[-1].scores:
                job.settle()


def _unavailable() -> RequestError:
    return RequestError(Code.UNAVAILABLE, "this instance is going away; retry the request")
