"""Runs one claimed task in a child process, keeps its lease, and stores how it ended."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from threading import Event, Thread
from typing import Any

import structlog

from hkd.errors import HkdError
from hkd.resources import Failure
from hkd_store import leases
from hkd_store.database import Unavailable
from hkd_store.leases import LeaseLost
from hkd_worker import orders
from hkd_worker.attempt import Attempt
from hkd_worker.orders import Call, Done, Ending, Interrupted, Report
from hkd_worker.process import Child
from hkd_worker.work import WORK, Training, Work

# Reports are stored together, at most this often.
BATCH_SECONDS = 0.25
PAUSED = Interrupted("It was asked to pause.", crashed=False)

log = structlog.get_logger()


class Supervisor:
    def __init__(self, attempt: Attempt, child: Child, stopping: Event) -> None:
        self._attempt = attempt
        self._settings = attempt.store.settings
        self._stopping = stopping
        self._child = child
        self._pausing = False
        self._log = log.bind(subject=attempt.lease.subject, attempt=attempt.lease.fence)

    def run(self) -> None:
        self._log.info("started", kind=self._attempt.lease.kind, pid=self._child.pid)
        self._child.tell(orders.ALIVE)
        with closing(self._child), self._renewing():
            try:
                self._store(self._work())
            except LeaseLost:
                self._log.info("stopped: the task was cancelled, or its lease is gone")
                self._release()

    def _work(self) -> Ending:
        grace = 0
        try:
            work = WORK[self._attempt.lease.kind](self._attempt)
            ending = self._converse(work)
            if ending == orders.OUT_OF_MEMORY and isinstance(work, Training):
                ending = work.after_memory_kill()
            if isinstance(ending, Done):
                work.publish(ending.result)
            # Time for libraries to remove their temporary files and shared memory.
            grace = 3
            return ending
        except LeaseLost:
            raise
        except Unavailable as error:
            self._log.warning(error.code, cause=str(error.__cause__))
            return Interrupted(error.message, crashed=True)
        except Exception as error:
            if not isinstance(error, HkdError):
                self._log.exception("the supervisor failed")
            return orders.ending_for(error)
        finally:
            self._child.finish(grace)

    def _converse(self, work: Work) -> Ending:
        connection = self._child.connection
        reports: list[Any] = []
        due, deadline = 0.0, math.inf
        self._send(work.order)
        while True:
            pause = max(due - time.monotonic(), 0) if reports else BATCH_SECONDS
            message = self._receive() if connection.poll(pause) else None
            if isinstance(message, Report):
                reports.append(message.content)
                message = None
            # Stored before any call, so that a checkpoint never gets ahead of its metrics.
            if reports and (message or time.monotonic() >= due):
                work.record(reports)
                reports, due = [], time.monotonic() + BATCH_SECONDS
            if isinstance(message, Call):
                self._send(getattr(work, message.method)(*message.arguments))
            elif message:
                return message
            if self._stopping.is_set() and deadline == math.inf:
                self._child.tell(orders.STOP)
                can_checkpoint = self._attempt.lease.kind == "train"
                deadline = time.monotonic() + can_checkpoint * self._settings.stop_seconds
            if time.monotonic() >= deadline:
                self._child.kill()

    def _send(self, message: object) -> None:
        # The next receive tells how the child died.
        with suppress(ConnectionError):
            self._child.connection.send(message)

    def _receive(self) -> Report | Call | Ending:
        try:
            message: Report | Call | Ending = self._child.connection.recv()
        except (EOFError, OSError):
            return self._child.death()
        return message

    def _store(self, ending: Ending) -> None:
        attempt = self._attempt
        if isinstance(ending, Interrupted) and self._stopping.is_set():
            ending = orders.STOPPED
        elif ending == orders.STOPPED and self._pausing:
            ending = PAUSED
        match ending:
            case Done():
                self._log.info("succeeded")
            case Failure(code=code, message=message):
                attempt.do(leases.fail, Failure(code=code, message=attempt.for_users(message)))
                self._log.info("failed", code=code, message=message)
            case Interrupted(cause, crashed):
                attempt.do(leases.hand_back, cause, crashed=crashed)
                self._log.warning("handed back", cause=cause)

    def _release(self) -> None:
        """Hand back a task that a long outage stopped, before a claim counts that as a crash."""
        store, lease = self._attempt.store, self._attempt.lease
        with suppress(LeaseLost):
            while True:
                with suppress(Unavailable):
                    leases.hand_back(store, lease, "The database was away.", crashed=False)
                    return
                if self._stopping.wait(self._settings.poll_seconds):
                    return

    @contextmanager
    def _renewing(self) -> Iterator[None]:
        """In a thread of its own, since storing a large file may take longer than a lease."""
        done = Event()
        thread = Thread(target=self._renew, args=(done,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _renew(self, done: Event) -> None:
        renewed = time.monotonic()
        try:
            while not done.wait(self._settings.renew_seconds):
                try:
                    self._pausing |= leases.renew(self._attempt.store, self._attempt.lease)
                except LeaseLost:
                    return
                except Unavailable:
                    # Gives up just before the child does, whose exit would look like a crash.
                    silence = time.monotonic() - renewed
                    if self._stopping.is_set() or silence > 0.9 * self._child.patience:
                        return
                else:
                    renewed = time.monotonic()
                    self._child.tell(orders.ALIVE)
                    # A pause has no deadline: killing the job would lose what it is to keep.
                    if self._pausing:
                        self._child.tell(orders.STOP)
        finally:
            self._attempt.lost.set()
            self._child.kill()
