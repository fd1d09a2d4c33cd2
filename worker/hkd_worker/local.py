"""The process in which `hkd serve` runs this machine's workers."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

import structlog

RESTART_SECONDS = 1

log = structlog.get_logger()


@contextmanager
def local_workers() -> Iterator[None]:
    """Keep the workers running for the duration of the block."""
    stopping = Event()
    thread = Thread(target=_keep_running, args=(stopping,))
    thread.start()
    try:
        yield
    finally:
        log.info("Stopping. Running jobs save a checkpoint, and resume at the next start")
        stopping.set()
        thread.join()


def _keep_running(stopping: Event) -> None:
    while not stopping.is_set():
        # Leaving this block closes the worker's standard input, and waits for it to stop.
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "hkd_worker.main"],
            stdin=subprocess.PIPE,
            start_new_session=True,
        ) as worker:
            while worker.poll() is None:
                if stopping.wait(RESTART_SECONDS):
                    return
        log.warning("a worker exited; starting another", code=worker.returncode)
