"""The time in which the mock's stacks, endpoints and jobs do their work."""

import heapq
import itertools
import threading
import traceback
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta


class _StoppedError(BaseException):
    """Ends an activity that was asleep when the clock was closed."""


class Clock:
    """Runs activities one at a time, each in its own thread, in the order in which they are due.

    Time passes only while every activity sleeps: when a test calls `advance`, or, in the block of
    `running`, as fast as the activities can work.
    """

    def __init__(self, crashes):
        self.seconds = 0.0
        self.stop_when = None
        """Given, a running clock stands still while this function returns true."""
        self._began, self._crashes = datetime.now(UTC), crashes
        self._due, self._order = [], itertools.count()
        self._changed, self._turn = threading.Condition(), threading.Lock()
        self._rested, self._closed = threading.Semaphore(0), False

    @property
    def now(self):
        return self._began + timedelta(seconds=self.seconds)

    def start(self, work, *arguments):
        """Begins an activity, which may call `sleep`."""
        woken = self._alarm(0)

        def run():
            woken.wait()
            try:
                if not self._closed:
                    work(*arguments)
            except _StoppedError:
                pass
            except Exception:
                self._crashes.append(traceback.format_exc())
            finally:
                self._rested.release()

        threading.Thread(target=run, daemon=True).start()

    def sleep(self, seconds, *, passive=False):
        """Only an activity may call this. A running clock does not hurry to end a `passive` one."""
        woken = self._alarm(seconds, passive)
        self._rested.release()
        woken.wait()
        if self._closed:
            raise _StoppedError

    def pause(self, seconds):
        """Yields until that time has passed, for one of a stack's resources that has to wait."""
        end = self.seconds + seconds
        while self.seconds < end:
            yield

    def advance(self, seconds):
        end = self.seconds + seconds
        while self._step(end):
            pass
        self.seconds = max(self.seconds, end)

    def advance_until(self, condition, hours=24):
        end = self.seconds + hours * 3600
        while not condition():
            assert self._step(end), "what the test waits for never happens"

    def settle(self, hours=24):
        """Lets all the work that is due in that time end."""
        self.advance(hours * 3600)

    @contextmanager
    def running(self):
        """Does at once all the work that is due within an hour. Anything later stays scheduled."""
        done = threading.Event()

        def step():
            end = self.seconds + 3600
            with self._changed:
                pressing = any(due <= end and not passive for due, _, _, passive in self._due)
            return pressing and self._step(end)

        def tick():
            while not done.is_set():
                if (self.stop_when and self.stop_when()) or not step():
                    with self._changed:
                        self._changed.wait(0.05)

        threading.Thread(target=tick, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def close(self):
        self._closed = True
        for _, _, woken, _ in self._due:
            woken.set()

    def _alarm(self, seconds, passive=False):
        with self._changed:
            woken = threading.Event()
            heapq.heappush(self._due, (self.seconds + seconds, next(self._order), woken, passive))
            self._changed.notify_all()
            return woken

    def _step(self, end):
        """Lets the next activity that is due by `end` work until it sleeps or ends."""
        with self._turn:
            with self._changed:
                if not self._due or self._due[0][0] > end:
                    return False
                due, _, woken, _ = heapq.heappop(self._due)
            self.seconds = max(self.seconds, due)
            woken.set()
            self._rested.acquire()
            return True
