"""Saved sequence states by key, within a budget of bytes. Plain Python: it needs no model."""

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
    """Evicts the least recently used. One thread changes it; any may ask what it holds."""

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
        """Makes room first, calls `make` only if the value fits, and says whether it did.

        A pinned entry stays until it is discarded.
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
