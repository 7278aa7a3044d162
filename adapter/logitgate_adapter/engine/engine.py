"""Scores prompts one batch at a time, starting each from the longest prefix that is saved.

A recurrent model cannot rewind, so the engine reuses a prefix by saving and restoring the whole
sequence state. A restored state was decoded in the same batches as a fresh run would use, so reuse
never changes a logit.
"""

import time
from array import array
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from logitgate_adapter.contract.errors import Code, RequestError
from logitgate_adapter.llama.model import Context, SavedState
from logitgate_adapter.prompts.readout import Scores, read_scores, to_features
from logitgate_adapter.prompts.tokens import Prompt

Value = TypeVar("Value")

BATCH_OVERHEAD_TOKENS = 8
"""Each batch reads all the weights once, which takes about as long as this many tokens do."""


@dataclass(frozen=True)
class _Entry(Generic[Value]):
    value: Value
    size: int
    pinned: bool


class StateCache(Generic[Value]):
    """A cache that evicts the least recently used entry.

    Only one thread may change it, but any thread may ask what it holds.
    """

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.used_bytes = 0
        self._pinned_bytes = 0
        self._entries: OrderedDict[Hashable, _Entry[Value]] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def fits(self, size: int) -> bool:
        return size <= self.budget_bytes - self._pinned_bytes

    def get(self, key: Hashable) -> Value | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key].value

    def put(
        self, key: Hashable, size: int, make: Callable[[], Value], *, pin: bool = False
    ) -> bool:
        """Stores the result of `make` if `size` bytes can fit, and returns whether it did.

        It evicts other entries before it calls `make`. A pinned entry stays until it is discarded.
        """
        self.discard(key)
        if not self.fits(size):
            return False
        while self.used_bytes + size > self.budget_bytes:
            self.discard(next(old for old, entry in self._entries.items() if not entry.pinned))
        self._entries[key] = _Entry(make(), size, pin)
        self.used_bytes += size
        self._pinned_bytes += size * pin
        return True

    def discard(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            self.used_bytes -= entry.size
            self._pinned_bytes -= entry.size * entry.pinned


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
    """The time spent saving and restoring sequence states."""
    restored_bytes: int = 0
    restarted: bool = False
    window_sums: dict[int, NDArray[np.float64]] = field(default_factory=dict)
    """On an embedding model, the summed hidden states of each finished window, by its end."""
    keys: dict[int, Hashable] = field(init=False)
    """The cache key of each shareable prefix, by length: its tokens and where its batches end."""

    def __post_init__(self) -> None:
        tokens, cuts = self.prompt.tokens, self.prompt.cuts
        self.keys = {
            end: (array("i", tokens[:end]).tobytes(), cuts[: cuts.index(end)])
            for end in self.prompt.boundaries
        }


class Engine:
    """Runs tasks on one context. Only one thread runs it, but others may ask for estimates."""

    def __init__(self, context: Context, *, has_encoder: bool, cache_bytes: int) -> None:
        self._context = context
        self._has_encoder = has_encoder
        self.cache: StateCache[SavedState] = StateCache(cache_bytes)
        self.resident: Task | None = None
        """The unfinished task whose sequence is in the context now."""
        self._resident_bytes = 0

    def work_left(self, tasks: Sequence[Task], saved: Set[Hashable] = frozenset()) -> int:
        """Estimates the cost in tokens of finishing these tasks.

        `saved` holds the keys of the prefixes that earlier work will have saved by then.
        """
        work, own = 0, set()
        for task in tasks:
            reusable = (
                end
                for end, key in task.keys.items()
                if key in own or key in saved or key in self.cache
            )
            start = max([task.position, *reusable])
            batches = sum(cut > start for cut in task.prompt.cuts)
            work += len(task.prompt.tokens) - start + batches * BATCH_OVERHEAD_TOKENS
            own |= self.prefixes([task])
        return work

    def prefixes(self, tasks: Sequence[Task]) -> set[Hashable]:
        """Returns the cache keys of the prefixes that running these tasks will save."""
        return {key for task in tasks for key in task.keys.values() if self.cache.budget_bytes}

    def committed_work(self) -> int:
        """Returns the work, in tokens, that must run before another task can start.

        That is the resident task's next batch, or all the rest of it if it is too large to park.
        """
        if (task := self.resident) is None:
            return 0
        if not self.cache.fits(self._resident_bytes):
            return self.work_left([task])
        start = task.position
        return next((cut - start for cut in task.prompt.cuts if cut > start), 0)

    def step(self, task: Task) -> int:
        """Runs the task's next batch and returns its cost. The last batch sets `task.scores`.

        If another task is resident, `park` must succeed first.
        """
        if self.resident is not task:
            with self._discarding_on_failure(task):
                self._load(task)
        tokens = next(cut for cut in task.prompt.cuts if cut > task.position) - task.position
        try:
            with self._discarding_on_failure(task):
                self._run_batch(task, task.position + tokens)
        except RequestError as error:
            if error.code is not Code.NON_FINITE_LOGITS or task.restarted:
                raise
            # An abandoned prompt may have left the NaN behind. The context is now wiped, so retry
            # once.
            task.position, task.reused_tokens, task.restarted = 0, 0, True
        return tokens + BATCH_OVERHEAD_TOKENS

    def park(self) -> bool:
        """Caches the resident task's state if it fits, and returns whether the context is free."""
        if self.resident and self._save(self.resident, self.resident, pin=True):
            self.resident = None
        return self.resident is None

    def drop(self, task: Task) -> None:
        """Frees whatever an unfinished task holds."""
        self.cache.discard(task)
        if self.resident is task:
            self.resident = None

    @contextmanager
    def _discarding_on_failure(self, task: Task) -> Iterator[None]:
        """Discards all that the task touched after a failure or a NaN, as it cannot be trusted."""
        try:
            yield
        except BaseException:
            self.drop(task)
            self._context.clear(wipe=True)
            for key in task.keys.values():
                self.cache.discard(key)
            raise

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
        self.resident, self._resident_bytes = task, self._context.state_bytes()

    def _run_batch(self, task: Task, end: int) -> None:
        prompt, start = task.prompt, task.position
        last = end == len(prompt.tokens)
        started = time.perf_counter()
        self._context.want_features(last and prompt.features)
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
            scores = read_scores(self._context.logits(), prompt.letters, prompt.readout)
            if prompt.features:
                scores = replace(scores, features=to_features(self._context.features()))
            task.scores, self.resident = scores, None
            return
        self._resident_bytes = self._context.state_bytes()
        if end in task.keys and task.keys[end] not in self.cache:
            self._save(task, task.keys[end])

    def _save(self, task: Task, key: Hashable, *, pin: bool = False) -> bool:
        started = time.perf_counter()
        fits = self.cache.put(key, self._resident_bytes, self._context.save, pin=pin)
        task.state_seconds += time.perf_counter() - started
        return fits
