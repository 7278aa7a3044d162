"""A cache of saved sequence states within a budget of bytes. It works without a model."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

Value = TypeVar("Value")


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
