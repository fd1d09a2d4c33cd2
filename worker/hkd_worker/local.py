"""The workers of `hkd serve`: one process for each GPU, or one for the CPU."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

import structlog

from hkd_worker.devices import gpus

COMMAND = [sys.executable, "-P", "-m", "hkd_worker.main"]
RESTART_SECONDS = 1

log = structlog.get_logger()


@contextmanager
def local_workers() -> Iterator[Callable[[], None]]:
    """Keep the workers running for the duration of the block. Yields a way to stop them early."""
    stopping = Event()
    variables = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus()] or [{}]
    threads = [Thread(target=_keep_running, args=(own, stopping)) for own in variables]
    for thread in threads:
        thread.start()
    try:
        yield stopping.set
    finally:
        log.info("Stopping. Running jobs save a checkpoint, and resume at the next start")
        stopping.set()
        for thread in threads:
            thread.join()


def _keep_running(variables: dict[str, str], stopping: Event) -> None:
    while not stopping.is_set():
        # Leaving this block closes the worker's standard input, and waits for it to stop.
        with subprocess.Popen(
            COMMAND, stdin=subprocess.PIPE, env=os.environ | variables, start_new_session=True
        ) as worker:
            while worker.poll() is None:
                if stopping.wait(RESTART_SECONDS):
                    return
        log.warning("a worker exited; starting another", code=worker.returncode)
