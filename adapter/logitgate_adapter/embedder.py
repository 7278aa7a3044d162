"""Runs an embedding model, with a context for each worker so that states are read side by side.

Windows never share a batch, since that would make one state's last bits depend on the others.
"""

import time
from collections.abc import Sequence

import numpy as np

from logitgate_adapter.engine import BATCH_OVERHEAD_TOKENS, Engine, Task
from logitgate_adapter.features import to_features
from logitgate_adapter.native import Context
from logitgate_adapter.readout import Scores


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
            task.scores = Scores(
                logits=[], probabilities=[], letter_mass=1.0, top_token=None, features=features
            )
