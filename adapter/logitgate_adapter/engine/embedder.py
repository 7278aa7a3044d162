"""Runs an embedding model, with a worker and a context for each core.

Windows never share a batch, since that would make one state's last bits depend on the others.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from logitgate_adapter.engine.engine import BATCH_OVERHEAD_TOKENS, Engine, Task
from logitgate_adapter.engine.scheduler import Job, Scheduler
from logitgate_adapter.llama.model import Context
from logitgate_adapter.prompts.readout import NO_LETTERS, to_features

MAX_WORKERS = 16
"""Python reads and answers requests on one core, which cannot feed more workers than this."""
MAX_THREADS_PER_WINDOW = 4
CALM_SECONDS = 0.1
"""Cores are lent only this long after every worker was busy, since the next row would want one."""


class Embedder(Engine):
    """An engine whose batches are windows. They may run in any order, and on any worker."""

    def __init__(self, contexts: Sequence[Context], *, threads: int) -> None:
        super().__init__(contexts[0], has_encoder=True, cache_bytes=0)
        self._contexts = contexts
        self.workers, self.threads = len(contexts), threads

    def step(self, task: Task) -> int:
        window = self.claim(task)
        self.read(task, window, worker=0, threads=self.threads)
        self.finish(task)
        return len(window) + BATCH_OVERHEAD_TOKENS

    def claim(self, task: Task) -> range:
        """Returns the positions of the task's next window, which no other worker will then get."""
        start = task.position
        task.position = next(cut for cut in task.prompt.cuts if cut > start)
        return range(start, task.position)

    def read(self, task: Task, window: range, *, worker: int, threads: int) -> None:
        started = time.perf_counter()
        tokens = task.prompt.tokens[window.start : window.stop]
        mean = self._contexts[worker].embed(tokens, threads=threads)
        task.window_sums[window.stop] = mean.astype(np.float64) * len(tokens)
        task.suffix_seconds += time.perf_counter() - started

    def finish(self, task: Task) -> None:
        """Sets the task's scores, to the mean over all its tokens, once every window is read."""
        cuts = task.prompt.cuts
        if len(task.window_sums) == len(cuts):
            features = to_features(sum(task.window_sums[cut] for cut in cuts))
            task.scores = replace(NO_LETTERS, features=features)


class _Claim(NamedTuple):
    job: Job
    task: Task
    window: range
    threads: int


class ParallelScheduler(Scheduler):
    """Gives each core a window of its own.

    A short text keeps one thread busy far better than it does several, so under load every worker
    uses one. When cores would be idle, the first worker borrows them. The number of threads moves
    no bit.
    """

    def __init__(self, embedder: Embedder, *, max_wait: float) -> None:
        self._embedder = embedder
        self._busy: dict[int, int] = {}
        """The number of threads that each busy worker is using."""
        self._calm_from = 0.0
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
                    job.started = job.started or time.monotonic()
                    threads = self._take_threads(worker, free // len(unread))
                    if free > threads:
                        self._changed.notify_all()
                    return _Claim(job, task, self._embedder.claim(task), threads)
                self._changed.wait()
            return None

    def _take_threads(self, worker: int, fair_share: int) -> int:
        may_borrow = worker == 0 and time.monotonic() >= self._calm_from
        self._busy[worker] = max(min(fair_share, MAX_THREADS_PER_WINDOW), 1) if may_borrow else 1
        if len(self._busy) == self._embedder.workers:
            self._calm_from = time.monotonic() + CALM_SECONDS
        return self._busy[worker]
