"""The scheduler of an embedding model, which gives each core a window of its own.

A short text keeps one thread busy far better than it does several, so under load every worker uses
one. When cores would be idle, the first worker borrows them. The number of threads moves no bit.
"""

import time
from typing import NamedTuple

from logitgate_adapter.embedder import Embedder
from logitgate_adapter.engine import BATCH_OVERHEAD_TOKENS, Task
from logitgate_adapter.scheduler import Job, Scheduler

MAX_WORKERS = 16
"""Python reads and answers requests on one core, which cannot feed more workers than this."""
MAX_THREADS_PER_WINDOW = 4


class _Claim(NamedTuple):
    job: Job
    task: Task
    window: range
    threads: int


class ParallelScheduler(Scheduler):
    def __init__(self, embedder: Embedder, *, max_wait: float) -> None:
        self._embedder = embedder
        self._busy: dict[int, int] = {}
        """The number of threads that each busy worker is using."""
        super().__init__(embedder, max_wait=max_wait, workers=embedder.workers)

    def _work(self, worker: int) -> None:
        while claim := self._claim(worker):
            job, task, window, threads = claim
            started = time.monotonic()
            with self._running_batch(job, worker):
                self._embedder.read(task, window, worker=worker, threads=threads)
                with self._changed:
                    self._embedder.finish(task)
                    seconds = (time.monotonic() - started) * threads / self._embedder.threads
                    self._account(job, len(window) + BATCH_OVERHEAD_TOKENS, seconds)

    def _claim(self, worker: int) -> _Claim | None:
        """Waits until this worker has a window to read, or returns None at shutdown."""
        with self._changed:
            self._busy.pop(worker, None)
            while self._accepting:
                self._drop_settled()
                free = self._embedder.threads - sum(self._busy.values())
                unread = [(job, task) for job in self._queue for task in job.unread(free + 1)]
                # Only one worker ever runs several threads, as each would keep its own spinning.
                if unread and free and (worker == 0 or 0 in self._busy):
                    job, task = unread[0]
                    share = 1 if worker else min(free // len(unread), MAX_THREADS_PER_WINDOW)
                    self._busy[worker] = threads = max(share, 1)
                    job.started = job.started or time.monotonic()
                    if free > threads:
                        self._changed.notify_all()
                    return _Claim(job, task, self._embedder.claim(task), threads)
                self._changed.wait()
            return None
