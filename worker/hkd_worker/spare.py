"""A lane's next child process, started early so that a job does not wait for its imports."""

import math
import time
from collections.abc import Callable

import structlog

from hkd_worker.process import Child

# A broken installation would otherwise keep a core busy with imports that fail.
RETRY_SECONDS = 10

log = structlog.get_logger()


class Spare:
    def __init__(self, start: Callable[[], Child], starts: float) -> None:
        """At most `starts` children are started early. The others start when they are taken."""
        self._start = start
        self._starts_left = starts
        self._child: Child | None = None
        self._retry_at = -math.inf

    def prepare(self) -> None:
        """For an idle lane to call: beside a job, the imports would slow the job's start."""
        self._forget_if_dead()
        if self._child is None and self._starts_left and time.monotonic() >= self._retry_at:
            self._starts_left -= 1
            self._retry_at = time.monotonic() + RETRY_SECONDS
            self._child = self._start()
            log.info("keeping a spare process", pid=self._child.pid)

    def take(self) -> Child:
        self._forget_if_dead()
        child, self._child, self._retry_at = self._child, None, -math.inf
        return child or self._start()

    def close(self) -> None:
        if self._child:
            self._child.finish(grace=0)
            self._child.close()
            self._child = None

    def _forget_if_dead(self) -> None:
        if self._child and not self._child.is_alive:
            log.warning("the spare process died", pid=self._child.pid)
            self.close()
