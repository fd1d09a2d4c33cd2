"""Kills a child that has fallen silent, or that does not stop when it is asked to.

It has a thread of its own: a child that hangs halfway through a message blocks the supervisor.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

from hkd_worker import orders
from hkd_worker.orders import Interrupted
from hkd_worker.process import Child

TICK_SECONDS = 0.25
STALLED = Interrupted("It stopped making progress.", crashed=True)
PAUSED_LATE = Interrupted("It was asked to pause, and saved no checkpoint in time.", crashed=False)


class Watchdog:
    def __init__(
        self, child: Child, stopping: Event, stall_seconds: float, stop_seconds: float
    ) -> None:
        self._child, self._stopping = child, stopping
        self._stall_seconds, self._stop_seconds = stall_seconds, stop_seconds
        self.pausing = False
        self.verdict: Interrupted | None = None
        """Why it killed the child."""
        self._messages, self._is_excused = 0, False

    def note_message(self) -> None:
        self._messages += 1

    @contextmanager
    def excusing(self) -> Iterator[None]:
        """For the supervisor's own work, such as an upload, during which it hears nothing."""
        self._is_excused = True
        try:
            yield
        finally:
            self._is_excused = False

    def watch(self, done: Event) -> None:
        # The child's time is counted in ticks, and none pass while the worker itself is frozen.
        silent = pausing = 0.0
        deadline, messages = math.inf, self._messages
        while self.verdict is None and not done.wait(TICK_SECONDS):
            tick = 0 if self._is_excused else TICK_SECONDS
            silent = silent + tick if messages == self._messages else 0
            pausing += tick * self.pausing
            messages = self._messages
            if self._stopping.is_set():
                deadline = min(deadline, time.monotonic() + self._stop_seconds)
            if self.pausing or self._stopping.is_set():
                self._child.tell(orders.STOP)
            if time.monotonic() >= deadline:
                self._kill(orders.STOPPED)
            elif silent >= self._stall_seconds:
                self._kill(STALLED)
            elif pausing >= self._stall_seconds:
                self._kill(PAUSED_LATE)

    def _kill(self, verdict: Interrupted) -> None:
        self.verdict = verdict
        self._child.kill()
