"""The process in which `hkd serve` runs this machine's workers."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

import structlog

COMMAND = [sys.executable, "-P", "-m", "hkd_worker.main"]
RESTART_SECONDS = 1

log = structlog.get_logger()


@contextmanager
def local_workers() -> Iterator[Callable[[], None]]:
    """Keep the workers running for the duration of the block. Yields a way to stop them early."""
    stopping = Event()
    thread = Thread(target=_keep_running, args=(stopping,))
    thread.start()
    try:
        yield stopping.set
    finally:
        log.info("Stopping. Running jobs save a checkpoint, and resume at the next start")
        stopping.set()
        thread.join()


def _keep_running(stopping: Event) -> None:
    while not stopping.is_set():
        # Leaving this block closes the worker's standard input, and waits for it to stop.
        with subprocess.Popen(COMMAND, stdin=subprocess.PIPE, start_new_session=True) as worker:
            while worker.poll() is None:
                if stopping.wait(RESTART_SECONDS):
                    return
        log.warning("a worker exited; starting another", code=worker.returncode)
