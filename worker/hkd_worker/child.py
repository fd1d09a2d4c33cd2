"""The process that carries out one order. It reaches neither the database nor the storage."""

import atexit
import gc
import os
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import psutil

from hkd.errors import HkdError
from hkd.resources import Measurement, Phase, Progress
from hkd_core.host import Relay, Stopped
from hkd_worker import orders
from hkd_worker.orders import (
    AddFormats,
    Call,
    CheckModel,
    Done,
    Ending,
    Ingest,
    Order,
    Report,
    Screen,
    Train,
)
from hkd_worker.pulse import Pulse


class Line:
    """The child's end of the connection, for any of its threads."""

    def __init__(self, descriptor: int) -> None:
        self._connection = Connection(descriptor)
        self._lock = threading.Lock()
        self.stop_asked = False
        self._progress: Any = None
        self._spoke_at = time.monotonic()

    def has_message(self) -> bool:
        return self._connection.poll()

    def receive(self) -> Any:
        return self._connection.recv()

    def send(self, message: Report | Ending) -> None:
        with self._lock:
            self._connection.send(message)
            self._spoke_at = time.monotonic()

    def send_progress(self, progress: Any) -> None:
        self._progress = progress
        self.send(Report(progress))

    def keep_pulse(self, progress: Any) -> None:
        """From now on, repeat the latest progress while work goes on in silence."""
        self._progress, self._spoke_at = progress, time.monotonic()

        def repeat() -> None:
            with self._lock:
                self._connection.send(Report(self._progress))

        arguments = (lambda: time.monotonic() - self._spoke_at), repeat
        threading.Thread(target=Pulse(psutil.Process()).keep, args=arguments, daemon=True).start()

    def call(self, method: str, *arguments: Any) -> Any:
        with self._lock:
            self._connection.send(Call(method, arguments))
            return self.receive()

    def watch(self, patience: float) -> None:
        """End the process group once the supervisor has died, or has stopped renewing."""
        # A spare holds no lease, so it waits for its first sign without a limit.
        select.select([0], [], [])
        # A thread blocked in `sys.stdin` would hold its lock, and hang forked loader workers.
        while select.select([0], [], [], patience)[0] and (signs := os.read(0, 4096)):
            self.stop_asked |= orders.STOP in signs
        os.killpg(os.getpid(), signal.SIGKILL)


class WorkerHost(Relay):
    """`hkd_core.host.Host`, by way of the supervisor."""

    def __init__(self, line: Line, order: Train) -> None:
        super().__init__(line.call, order.scratch, order.cache, order.cache_bytes)
        self._line = line

    def progress(self, phase: Phase, progress: Progress) -> None:
        self._line.send_progress((phase, progress))

    def measure(self, measurement: Measurement) -> None:
        self._line.send(Report(measurement))

    def log(self, message: str) -> None:
        self._line.send(Report(message))

    def should_stop(self) -> bool:
        return self._line.stop_asked


def _carry_out(order: Order, line: Line) -> Any:
    # Each kind imports only its own libraries: ingestion starts without torch.
    match order:
        case Ingest(source, out, scratch, limits):
            line.keep_pulse(0)
            from hkd_core.ingest import ingest

            if not isinstance(source, Path):
                from hkd_core.ingest.sources import fetch

                source = fetch(source, scratch, limits)
            return ingest(source, out, limits, _now_and_then(line))
        case CheckModel(upload, info, out):
            line.keep_pulse(None)
            from hkd_core.weights.upload import convert

            return convert(upload, info, out)
        case Screen(specs, classes, weights, budget, cache, scratch):
            line.keep_pulse(None)
            from hkd_core.screening import screen

            return screen(specs, classes, weights, budget, cache, scratch)
        case AddFormats(wanted, artifacts, report, dataset, out, scratch):
            line.keep_pulse(None)
            from hkd_core.export.later import add_formats

            return add_formats(wanted, artifacts, report, dataset, out, scratch)
        case Train(spec, dataset, weights, out):
            # systemd and Slurm signal every process of a service, not only its first.
            signal.signal(signal.SIGTERM, lambda *_: setattr(line, "stop_asked", True))
            line.keep_pulse(("preparing", Progress()))
            from hkd_core.job import run_job

            return run_job(spec, dataset, weights, out, WorkerHost(line, order))


def _now_and_then(line: Line) -> Callable[[int], None]:
    due = 0.0

    def report(images_read: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + 0.5
            line.send_progress(images_read)

    return report


def _import_while_idle(modules: list[str], line: Line) -> None:
    # Modules live as long as the process. Collections would search them in vain: during the
    # imports, and in every forked loader.
    gc.disable()
    for module in modules:
        import_module(module)
        if line.has_message():
            break
    gc.freeze()
    gc.enable()


def main(descriptor: int, patience: float, imports: list[str]) -> None:
    line = Line(descriptor)
    threading.Thread(target=line.watch, args=(patience,), daemon=True).start()
    try:
        _import_while_idle(imports, line)
        line.send(Done(_carry_out(line.receive(), line)))
    except Stopped:
        line.send(orders.STOPPED)
    except Exception as error:
        if not isinstance(error, HkdError) or error.__cause__:
            # The log may be on the disk that is full.
            with suppress(OSError):
                traceback.print_exc()
        line.send(orders.ending_for(error))


def _leave_without_teardown() -> NoReturn:
    """Python never frees frozen objects, and Triton's bindings would list theirs as leaks.

    Thawing them first would take seconds, which the job's end waits for.
    """
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(0)


if __name__ == "__main__":
    # Registered before the engine's own handlers, so it runs after them.
    atexit.register(_leave_without_teardown)
    try:
        main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
    except BaseException:
        atexit.unregister(_leave_without_teardown)
        raise
