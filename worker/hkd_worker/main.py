"""A worker as a process of its own."""

import os
import signal
import sys
from threading import Thread, Timer

import structlog

from hkd_store.logs import configure_logs
from hkd_store.settings import load_settings
from hkd_store.setup import migrate
from hkd_store.store import Store
from hkd_worker.worker import Worker

STOPS = (signal.SIGINT, signal.SIGTERM)
# After a job's time for a checkpoint. With the default for that, a worker exits within 30 s.
HAND_BACK_SECONDS = 4

log = structlog.get_logger()


def run_worker() -> None:
    """Work until SIGINT or SIGTERM."""
    # The handler does nothing: Python writes the signal to this pipe, whichever thread gets it.
    signalled, wakeup = os.pipe()
    settings = load_settings()
    configure_logs(settings, sys.stderr)
    migrate(settings)
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for stop in STOPS:
        signal.signal(stop, lambda *_: None)
    with Worker(Store(settings), sys.stderr).running():
        os.read(signalled, 1)
        timer = Timer(settings.stop_seconds + HAND_BACK_SECONDS, _give_up)
        timer.daemon = True
        timer.start()


def _give_up() -> None:
    """A call to the storage or the database can hang, and its thread cannot be interrupted."""
    log.error("could not stop in time; leases that are left will expire")
    os._exit(1)


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    # As `hkd serve` starts it: standard input is a pipe that closes when the server goes.
    Thread(target=_stop_with_parent, daemon=True).start()
    run_worker()
