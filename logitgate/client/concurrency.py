"""Lets the same logic run on threads, under asyncio, and after a fork as in `gunicorn --preload`.

The logic is a generator that yields a `Wait` whenever it must pause, and `run` or `run_async` does
the waiting.
"""

import asyncio
import contextvars
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

LOCK = threading.RLock()
"""Guards the state of all clients. A fork waits for it, so no child inherits it locked."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


@dataclass(frozen=True)
class Wait:
    """A generator's request to be paused for some seconds."""

    seconds: float
    until: futures.Future[Any] | None = None
    """A future that ends the wait early when it completes."""


Steps = Generator[Wait, None, T]
"""A piece of work that yields its waits and returns a `T`."""


def run(steps: Steps[T]) -> T:
    """Runs the steps to their end, blocking at each wait, and returns their result."""
    with closing(steps):
        while True:
            try:
                wait = next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            if wait.until:
                futures.wait([wait.until], wait.seconds)
            else:
                time.sleep(wait.seconds)


async def run_async(steps: Steps[T]) -> T:
    """Runs the steps to their end, awaiting at each wait. Cancelling it closes the generator."""
    with closing(steps):
        while True:
            try:
                wait = next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            if wait.until:
                waiter = asyncio.wrap_future(wait.until)
                try:
                    await asyncio.wait([waiter], timeout=wait.seconds)
                finally:
                    waiter.cancel()  # Otherwise asyncio logs its exception as never retrieved.
            else:
                await asyncio.sleep(wait.seconds)


def in_background(function: Callable[..., T], *arguments: Any) -> futures.Future[T]:
    """Calls a function on a new daemon thread, and returns its future.

    A pool is not used, because its threads would delay the program's exit and not survive a fork.
    """
    future: futures.Future[T] = futures.Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return future


def concurrently(
    function: Callable[[Item], T], items: Iterable[Item], limit: int, *, in_order: bool = False
) -> Iterator[T]:
    """Calls a function on up to `limit` items at once, and yields each result as it comes.

    With `in_order`, a slow call holds back the later ones, so that no results pile up behind it.
    """
    running: list[futures.Future[T]] = []

    def take() -> T:
        done, _ = futures.wait(running[:1] if in_order else running, None, futures.FIRST_COMPLETED)
        running.remove(first := min(done, key=lambda it: it.exception() is not None))
        return first.result()

    for item in items:
        finished = [take()] if len(running) == limit else []
        running.append(in_background(function, item))  # It runs while the caller has a result.
        yield from finished
    while running:
        yield take()


class PerProcess(Generic[T]):
    """Holds something with open connections, and makes it anew in each forked child.

    Two processes that shared a connection would read each other's replies.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make, self._value, self._pid = make, make(), os.getpid()

    def get(self) -> T:
        with LOCK:
            if self._pid != os.getpid():
                self._value, self._pid = self._make(), os.getpid()
            return self._value
