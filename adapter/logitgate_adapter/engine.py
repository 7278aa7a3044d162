"""Scores prompts a batch at a time, starting each from the longest prefix that it has saved.

A recurrent model cannot rewind, so reuse means saving and restoring whole sequence states. A
restored state is the one that decoding would have made, cut for cut, so reuse moves no logit.
"""

import time
from array import array
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from logitgate_adapter.cache import StateCache
from logitgate_adapter.native import Context, SavedState
from logitgate_adapter.readout import Scores, read_scores
from logitgate_adapter.tokens import Prompt

BATCH_OVERHEAD_TOKENS = 8
"""Each batch reads all the weights once, which takes about as long as this many tokens do."""


@dataclass(eq=False)
class Task:
    """One prompt on its way through the engine."""

    prompt: Prompt
    position: int = 0
    scores: Scores | None = None
    reused_tokens: int = 0
    prefix_seconds: float = 0
    suffix_seconds: float = 0
    state_seconds: float = 0
    """Spent saving and restoring."""
    restored_bytes: int = 0
    keys: dict[int, Hashable] = field(init=False)
    """The cache key of each boundary: the exact tokens up to it, and how they were cut."""

    def __post_init__(self) -> None:
        tokens, cuts = self.prompt.tokens, self.prompt.cuts
        self.keys = {
            end: (array("i", tokens[:end]).tobytes(), cuts[: cuts.index(end)])
            for end in self.prompt.boundaries
        }


class Engine:
    """One thread runs it. `work_left` alone may be called from others."""

    def __init__(self, context: Context, *, has_encoder: bool, cache_bytes: int) -> None:
        self._context = context
        self._has_encoder = has_encoder
        self.cache: StateCache[SavedState] = StateCache(cache_bytes)
        self.resident: Task | None = None
        """The unfinished task whose sequence the context holds."""

    def work_left(self, tasks: Sequence[Task], expected: set[Hashable]) -> int:
        """The cost of finishing these tasks in order, in tokens.

        `expected` holds the prefixes that earlier work will have saved, and gains these tasks'.
        """
        work = 0
        for task in tasks:
            saved = (end for end, key in task.keys.items() if key in expected or key in self.cache)
            start = max([task.position, *saved])
            batches = sum(cut > start for cut in task.prompt.cuts)
            work += len(task.prompt.tokens) - start + batches * BATCH_OVERHEAD_TOKENS
            if self.cache.budget_bytes:
                expected.update(task.keys.values())
        return work

    def step(self, task: Task) -> int:
        """Runs the task's next batch and returns its cost. The last batch sets `task.scores`.

        Another task may be resident only after `park` has succeeded.
        """
        try:
            if self.resident is not task:
                self._load(task)
            tokens = self._run_batch(task)
        except BaseException:
            # After a failure or a NaN, nothing that this prompt touched can be trusted.
            self.drop(task)
            self._context.clear(wipe=True)
            for key in task.keys.values():
                self.cache.discard(key)
            raise
        return tokens + BATCH_OVERHEAD_TOKENS

    def park(self) -> bool:
        """Sets the resident task aside, if the cache's budget has room for its state."""
        if self.resident and self._save(self.resident, self.resident, pin=True):
            self.resident = None
        return self.resident is None

    def drop(self, task: Task) -> None:
        """Frees whatever an unfinished task holds."""
        self.cache.discard(task)
        if self.resident is task:
            self.resident = None

    def _load(self, task: Task) -> None:
        assert self.resident is None
        started = time.perf_counter()
        position, state = task.position, self.cache.get(task)
        # Longest first, so that the short prefixes, which more prompts share, are evicted last.
        for end, key in reversed(task.keys.items()):
            if (saved := self.cache.get(key)) is not None and end > position:
                position, state = end, saved
        if state is None:
            self._context.clear()
        else:
            self._context.restore(state)
            task.restored_bytes = max(task.restored_bytes, len(state))
        self.cache.discard(task)
        task.reused_tokens += position - task.position
        task.position = position
        task.state_seconds += time.perf_counter() - started
        self.resident = task

    def _run_batch(self, task: Task) -> int:
        prompt, start = task.prompt, task.position
        end = next(cut for cut in prompt.cuts if cut > start)
        last = end == len(prompt.tokens)
        started = time.perf_counter()
        if self._has_encoder:
            self._context.encode_and_start(prompt.tokens)
        else:
            self._context.decode(prompt.tokens[start:end], want_logits=last)
        if end <= max(prompt.boundaries, default=0):
            task.prefix_seconds += time.perf_counter() - started
        else:
            task.suffix_seconds += time.perf_counter() - started
        task.position = end
        if last:
            task.scores = read_scores(self._context.logits(), prompt.letters)
            self.resident = None
        elif end in task.keys and task.keys[end] not in self.cache:
            self._save(task, task.keys[end])
        return end - start

    def _save(self, task: Task, key: Hashable, *, pin: bool = False) -> bool:
        started = time.perf_counter()
        fits = self.cache.put(key, self._context.state_bytes(), self._context.save, pin=pin)
        task.state_seconds += time.perf_counter() - started
        return fits
