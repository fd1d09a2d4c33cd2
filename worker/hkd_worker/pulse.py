"""Speaks for a child in a long call that reports nothing, such as a download or a compilation."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil

SECONDS = 10
# In that time. Waiting takes less of either, and any work more.
LEAST_CPU_SECONDS, LEAST_BYTES = 0.5, 2**16
# A process can also spin, as it does on a GPU that hangs. So computing counts only for so long.
MOST_SILENT_SECONDS = 20 * 60


class Effort(NamedTuple):
    cpu_seconds: float
    bytes_written: int


class Pulse:
    def __init__(self, process: psutil.Process) -> None:
        self._process = process
        self._efforts = self._measure()

    def is_working(self, silent_seconds: float) -> bool:
        """Whether the process or a descendant has been at work since this was last asked."""
        before, self._efforts = self._efforts, self._measure()
        pairs = [(now, before.get(pid, Effort(0, 0))) for pid, now in self._efforts.items()]
        computed = sum(now.cpu_seconds - then.cpu_seconds for now, then in pairs)
        written = sum(now.bytes_written - then.bytes_written for now, then in pairs)
        computing = computed >= LEAST_CPU_SECONDS and silent_seconds < MOST_SILENT_SECONDS
        return computing or written >= LEAST_BYTES

    def keep(self, silent_seconds: Callable[[], float], speak: Callable[[], None]) -> None:
        while True:
            time.sleep(SECONDS)
            if self.is_working(silence := silent_seconds()) and silence >= SECONDS:
                speak()

    def _measure(self) -> dict[int, Effort]:
        efforts = {}
        for process in (self._process, *self._process.children(recursive=True)):
            with suppress(psutil.Error):
                written = 0
                with suppress(AttributeError, psutil.AccessDenied):  # only Linux counts them
                    written = process.io_counters().write_chars
                # With those of its ended children: a compiler may come and go between two looks.
                efforts[process.pid] = Effort(sum(process.cpu_times()[:4]), written)
        return efforts
