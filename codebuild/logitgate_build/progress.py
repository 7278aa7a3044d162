"""Progress reports for steps that take a long time."""

import time
from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""A callback that takes the step's description, the bytes done, and the total if it is known."""


def silent(step: str, done: int, total: int | None) -> None:
    """Reports nothing."""


class LineProgress:
    """Reports progress to a log, with a line when a step starts and then one every few seconds."""

    def __init__(self, write: Callable[[str], object], *, every_seconds: float = 5) -> None:
        self._write, self._every_seconds = write, every_seconds
        self._step, self._shown = "", 0.0

    def __call__(self, step: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if step != self._step or now - self._shown > self._every_seconds:
            self._step, self._shown = step, now
            self._write(f"{step}: {done / total:.0%} of {total / 1e6:,.0f} MB" if total else step)
