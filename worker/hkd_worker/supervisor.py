"""Runs one claimed task in a child process, keeps its lease, and stores how it ended."""

import shutil
import time
from collections.abc import Callable, Iterator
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
from hkd_worker.watchdog import Watchdog
from hkd_worker.work import WORK, Training, Work

# Reports are stored together, at most this often.
BATCH_SECONDS = 0.25
PAUSED = Interrupted("It was asked to pause.", crashed=False)
OUT_OF_TOUCH = "Its worker was frozen, or could not reach the database."


log = structlog.get_logger()


class Supervisor:
    def __init__(self, attempt: Attempt, child: Child) -> None:
        """It makes the attempt's scratch folder, and removes it."""
        self._attempt = attempt
        self._settings = settings = attempt.store.settings
        self._stopping = attempt.stopping
        self._child = child
        self._renewed_at = time.monotonic()
        stop_seconds = settings.stop_seconds if attempt.lease.kind == "train" else 0
        self._watchdog = Watchdog(child, attempt.stopping, settings.stall_seconds, stop_seconds)
        self._log = log.bind(subject=attempt.lease.subject, attempt=attempt.lease.fence)

    def run(self) -> None:
        self._log.info("started", kind=self._attempt.lease.kind, pid=self._child.pid)
        self._child.tell(orders.ALIVE)
        # Renewals have a thread of their own, since storing a large file may outlast a lease.
        with closing(self._child), _beside(self._renew):
            try:
                self._store(ending := self._work())
            except LeaseLost:
                self._log.info("stopped: the task was cancelled, or its lease is gone")
                self._release()
                return
        if ending == orders.DISK_FULL:
            # Or this worker would claim the task again at once, ahead of those that have room.
            self._stopping.wait(self._settings.lease_seconds)

    def _work(self) -> Ending:
        grace = 0
        try:
            self._attempt.scratch.mkdir()
            work = self._patiently(WORK[self._attempt.lease.kind], self._attempt)
            with _beside(self._watchdog.watch):
                ending = self._converse(work)
            if isinstance(ending, Interrupted):
                ending = self._explain(ending, work)
            elif isinstance(ending, Done):
                self._patiently(work.publish, ending.result)
            # Time for libraries to remove their temporary files and shared memory.
            grace = 3
            return ending
        except LeaseLost:
            raise
        except Unavailable as error:
            return Interrupted(error.message, crashed=True)
        except Exception as error:
            if not isinstance(error, HkdError):
                self._log.exception("the supervisor failed")
            return orders.ending_for(error)
        finally:
            self._child.finish(grace)
            # Before the ending is stored: SQLite may need the room.
            shutil.rmtree(self._attempt.scratch, ignore_errors=True)

    def _converse(self, work: Work) -> Ending:
        connection = self._child.connection
        reports: list[Any] = []
        due = 0.0
        self._send(work.order)
        while True:
            pause = max(due - time.monotonic(), 0) if reports else None
            message = self._receive() if connection.poll(pause) else None
            if isinstance(message, Report):
                reports.append(message.content)
                message = None
            # Stored before any call, so that a checkpoint never gets ahead of its metrics.
            if reports and (message or time.monotonic() >= due):
                with self._watchdog.excusing():
                    work.record(reports)
                reports, due = [], time.monotonic() + BATCH_SECONDS
            if isinstance(message, Call):
                with self._watchdog.excusing():
                    answer = self._patiently(getattr(work, message.method), *message.arguments)
                self._send(answer)
            elif message:
                return message

    def _send(self, message: object) -> None:
        # The next receive tells how the child died.
        with suppress(ConnectionError):
            self._child.connection.send(message)

    def _receive(self) -> Report | Call | Ending:
        try:
            message: Report | Call | Ending = self._child.connection.recv()
        except EOFError, OSError:
            return self._child.death()
        self._watchdog.note_message()
        return message

    def _patiently[Answer](self, use_storage: Callable[..., Answer], *arguments: Any) -> Answer:
        """Without this, a few seconds with no storage would fail every job in the queue."""
        deadline = None
        while not self._attempt.lost.is_set():
            try:
                return use_storage(*arguments)
            except Unavailable as error:
                self._log.warning(error.code, cause=str(error.__cause__))
                deadline = deadline or time.monotonic() + self._child.patience
                if time.monotonic() > deadline or self._stopping.wait(self._settings.renew_seconds):
                    raise
        raise LeaseLost

    def _explain(self, ending: Interrupted, work: Work) -> Interrupted:
        if self._is_out_of_touch():
            raise LeaseLost
        ending = self._watchdog.verdict or ending
        if ending == orders.OUT_OF_MEMORY and isinstance(work, Training):
            return work.after_memory_kill()
        return PAUSED if ending == orders.STOPPED and self._watchdog.pausing else ending

    def _store(self, ending: Ending) -> None:
        attempt = self._attempt
        if isinstance(ending, Interrupted) and self._stopping.is_set():
            ending = orders.STOPPED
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
        """Hand back a task that a long silence stopped, before a claim counts that as a crash."""
        store, lease = self._attempt.store, self._attempt.lease
        with suppress(LeaseLost):
            while True:
                with suppress(Unavailable):
                    leases.hand_back(store, lease, OUT_OF_TOUCH, crashed=False)
                    return
                if self._stopping.wait(self._settings.poll_seconds):
                    return

    def _is_out_of_touch(self) -> bool:
        """True from just before the child gives up, whose exit would look like a crash."""
        return time.monotonic() - self._renewed_at > 0.9 * self._child.patience

    def _renew(self, done: Event) -> None:
        try:
            while not done.wait(self._settings.renew_seconds) and not self._is_out_of_touch():
                # A process that hangs in a driver outlives any kill. Its task must not wait for it.
                if self._watchdog.verdict and self._child.is_alive:
                    continue
                try:
                    self._watchdog.pausing |= leases.renew(self._attempt.store, self._attempt.lease)
                except LeaseLost:
                    return
                except Unavailable:
                    if self._stopping.is_set():
                        return
                else:
                    # The renewal itself may have hung.
                    if not self._is_out_of_touch():
                        self._renewed_at = time.monotonic()
                        self._child.tell(orders.ALIVE)
        finally:
            self._attempt.lost.set()
            self._child.kill()


@contextmanager
def _beside(keep_at: Callable[[Event], None]) -> Iterator[None]:
    """Run `keep_at` in a thread, and set its event when the block ends."""
    done = Event()
    thread = Thread(target=keep_at, args=(done,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
