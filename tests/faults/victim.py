"""One attempt of a job, as a fault finds it: its processes, and what becomes of it."""

import re
from contextlib import contextmanager
from datetime import UTC, datetime

import psutil

from tests.support.servers import wait_for

# For a job that waits for a free worker, on a busy machine.
PATIENCE = 200
_STATE = """
SELECT status, phase, error, checkpoint, attempt, worker,
    EXISTS (SELECT FROM folders WHERE task_id = tasks.id AND prefix LIKE '%-artifacts-%') AS storing
FROM jobs JOIN tasks ON tasks.id = task_id WHERE jobs.id = :job"""


class Missed(Exception):
    """The job or its process was gone before the fault could strike."""


def until(cluster, job, condition, every=0.05):
    """The job's first state that meets `condition`."""

    def met():
        [state] = cluster.sql(_STATE, job=job)
        assert state.status != "failed", f"{job} failed: {state.error}"
        if condition(state):
            return state
        if state.status == "succeeded":
            raise Missed
        return None

    return wait_for(met, PATIENCE, every)


class Victim:
    def __init__(self, cluster, job, random, early=False):
        """Waits for an attempt that trains and has a checkpoint or, if `early`, for any."""
        self.cluster, self.job, self.random = cluster, job, random
        state = self.until(
            lambda it: (
                it.status == "running" and (early or (it.checkpoint and it.phase != "preparing"))
            )
        )
        self.attempt, self._worker = state.attempt, int(state.worker.split("-")[-2])
        self.node, self._child = self._find_child()
        self.struck_at = datetime.now(UTC)
        self.was_ended, self.exit_seconds = False, None

    @property
    def worker(self):
        return self._process(self._worker)

    @property
    def child(self):
        return self._process(self._child)

    def until(self, condition, **options):
        return until(self.cluster, self.job, condition, **options)

    def await_end(self):
        self.until(self.has_ended)
        self.was_ended = True

    def has_ended(self, state):
        """Whether this attempt has, and the job has not."""
        return state.attempt > self.attempt or state.status in ("queued", "paused")

    def post(self, action):
        """Whether it was taken. A job that has ended refuses."""
        return self.cluster.ask("POST", f"/jobs/{self.job}/{action}", also=[409]).is_success

    @contextmanager
    def paused(self):
        self.post("pause")
        state = self.until(lambda it: it.status == "paused")
        try:
            yield state
        finally:
            self.post("resume")

    @contextmanager
    def holding(self, node):
        """One fault at a time, for the faults that stop a node or start it."""
        if not node.lock.acquire(blocking=False):
            raise Missed
        try:
            yield
        finally:
            node.lock.release()

    def _process(self, pid):
        for process in self.node.processes():
            if process.pid == pid:
                return process
        raise psutil.NoSuchProcess(pid)

    def _find_child(self):
        line = rf"started +attempt={self.attempt} .*pid=(\d+) subject={self.job}"
        found = []

        def is_logged(state):
            for node in self.cluster.nodes.values():
                if node.has_worker and (match := re.search(line, node.log())):
                    found.append((node, int(match[1])))
            return found or self.has_ended(state)

        self.until(is_logged)
        if not found:
            raise Missed
        return found[0]
