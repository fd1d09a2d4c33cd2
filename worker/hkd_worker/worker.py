"""A machine's workers: one thread for each lane of each, woken by Celery or by the clock."""

import math
import os
import secrets
import shutil
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import TextIO, get_args

import structlog

from hkd_store import deliveries, folders, leases, workers
from hkd_store.database import Unavailable
from hkd_store.store import EMBEDDED, Store
from hkd_store.tables import Lane
from hkd_worker import cache, copies, devices, scratch
from hkd_worker.attempt import Attempt
from hkd_worker.devices import Seat
from hkd_worker.process import Child
from hkd_worker.spare import Spare
from hkd_worker.supervisor import Supervisor

TIDY_SECONDS = 60
# A task rides out a database outage of this many leases. The fence makes that safe.
PATIENCE = 4
IMPORTS: dict[Lane, list[str]] = {
    "light": [],
    # The last two are what a first optimiser and a first export would import.
    "training": ["hkd_core.job", "torch._dynamo", "onnxscript"],
}

log = structlog.get_logger()


class Worker:
    def __init__(self, store: Store, output: TextIO, expected_jobs: float = math.inf) -> None:
        """Children write to `output`. A spare process is kept for each of `expected_jobs`."""
        self._store = store
        self._output = output
        self._expected_jobs = expected_jobs
        self._name = store.scope or f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}"
        # An embedded service has one job at most, so its GPUs need no sharing out.
        self._machine = devices.Machine(self._name, per_gpu=not store.scope)
        self._stopping = Event()
        self._alarms = {
            (seat, lane): Event() for seat in self._machine.seats for lane in get_args(Lane)
        }

    @contextmanager
    def running(self) -> Iterator[None]:
        """Work for the block's duration. What is left is handed back or, in a scope, cancelled."""
        with scratch.own(self._store.settings.scratch, self._name) as folder:
            # At once, so that the first job is not told that there is no worker.
            self._register()
            threads = [Thread(target=self._serve, args=(*own, folder)) for own in self._alarms]
            threads += [Thread(target=self._tidy), Thread(target=self._stay_registered)]
            # Never joined: it holds no work, and a dead broker would keep it from stopping.
            listener = Thread(target=self._store.queue.listen, args=(self._wake, self._name))
            for thread in (*threads, listener):
                thread.daemon = True
                thread.start()
            log.info("worker ready", name=self._name)
            try:
                yield
            finally:
                self._stopping.set()
                self._wake()
                for thread in threads:
                    thread.join()
                if self._store.scope:
                    leases.cancel_scope(self._store, self._store.scope)
                    folders.collect(self._store)

    def _register(self) -> None:
        # The lanes tell of an outage.
        with suppress(Unavailable):
            for entry in self._machine.entries:
                workers.register(self._store, entry)

    def _stay_registered(self) -> None:
        while not self._stopping.wait(self._store.settings.renew_seconds):
            self._register()
        with suppress(Unavailable):
            for entry in self._machine.entries:
                workers.leave(self._store, entry.name)

    def _wake(self) -> None:
        for alarm in self._alarms.values():
            alarm.set()

    def _serve(self, seat: Seat, lane: Lane, folder: Path) -> None:
        settings, alarm = self._store.settings, self._alarms[seat, lane]
        start = partial(self._start_child, lane, seat.gpus)
        with closing(Spare(start, self._expected_jobs if IMPORTS[lane] else 0)) as spare:
            while not self._stopping.is_set():
                try:
                    if not self._take_one(seat, lane, folder, spare):
                        spare.prepare()
                        alarm.wait(settings.poll_seconds)
                except Unavailable as error:
                    log.warning("waiting for the database", cause=str(error.__cause__))
                    self._wait_for_database()
                except Exception:
                    log.exception("a lane failed", lane=lane)
                    self._stopping.wait(settings.poll_seconds)
                alarm.clear()

    def _start_child(self, lane: Lane, gpus: tuple[str, ...]) -> Child:
        patience = PATIENCE * self._store.settings.lease_seconds
        return Child(patience, self._output, IMPORTS[lane], devices.showing(gpus))

    def _take_one(self, seat: Seat, lane: Lane, folder: Path, spare: Spare) -> bool:
        with self._machine.claim(self._store, seat, lane) as (lease, gpus), ExitStack() as holds:
            if lease is None:
                return False
            # The spare process was shown only this worker's own GPU.
            child = spare.take() if gpus == seat.gpus else self._start_child(lane, gpus)
            own = folder / f"{lease.subject}-{lease.fence}"
            Supervisor(Attempt(self._store, lease, own, holds, self._stopping), child).run()
        # Its end may have freed a job that was waiting.
        self._wake()
        folders.collect(self._store)
        return True

    def _wait_for_database(self) -> None:
        settings = self._store.settings
        while not self._stopping.wait(settings.poll_seconds):
            with suppress(Unavailable):
                self._store.database.ping()
                break
        # Leases that ran out in the outage are their holders' to renew, not crashes to claim.
        self._stopping.wait(2 * settings.renew_seconds)

    def _tidy(self) -> None:
        """Clear up after processes that were killed, and what was deleted."""
        while True:
            try:
                for folder in scratch.abandoned(self._store.settings.scratch):
                    if folder.name.startswith(EMBEDDED):
                        leases.cancel_scope(self._store, folder.name)
                    shutil.rmtree(folder, ignore_errors=True)
                folders.expire_uploads(self._store)
                folders.collect(self._store)
                cache.remove_orphans(self._store)
                copies.remove_deleted(self._store)
                workers.forget_dead(self._store)
                deliveries.forget_old(self._store)
            except Exception as error:
                log.warning("could not tidy up", cause=repr(error))
            if self._stopping.wait(TIDY_SECONDS):
                return
