"""What a machine has to train on, found without importing torch, and who is using it."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from itertools import takewhile
from threading import Lock
from typing import NamedTuple

from hkd.team import Worker
from hkd_store import leases
from hkd_store.leases import Lease
from hkd_store.store import Store
from hkd_store.tables import Lane, now


def gpus() -> list[str]:
    """What CUDA_VISIBLE_DEVICES calls each usable GPU."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        devices = [device.strip() for device in visible.split(",")]
        return list(takewhile(lambda device: device and not device.startswith("-"), devices))
    return _ask_driver("--query-gpu=index").split()


def showing(gpus: tuple[str, ...]) -> dict[str, str]:
    """The environment in which a process sees just these."""
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {}


class Seat(NamedTuple):
    """One worker's place on the machine."""

    name: str
    gpus: tuple[str, ...]


class Machine:
    """Its workers. One that claims a job for several GPUs borrows those of idle ones."""

    def __init__(self, name: str, *, per_gpu: bool) -> None:
        found = tuple(gpus())
        # On the CPU, each core can run one process of a job.
        self._devices = len(found) or _cores()
        self.seats = [Seat(name, found)]
        if per_gpu and len(found) > 1:
            self.seats = [Seat(f"{name}-gpu{n}", (gpu,)) for n, gpu in enumerate(found)]
        self._started_at = now()
        self.entries = [self._describe(seat) for seat in self.seats]
        self._busy: set[str] = set()
        self._lock = Lock()

    @contextmanager
    def claim(
        self, store: Store, seat: Seat, lane: Lane
    ) -> Iterator[tuple[Lease | None, tuple[str, ...]]]:
        """The lane's next task, if one can start, and the GPUs that are its for the block."""
        names = [other.name for other in self.seats]
        claim = partial(leases.claim, store, lane, seat.name, self._devices, siblings=names)
        if lane == "light" or len(self.seats) == 1:
            yield claim(), seat.gpus
            return
        with self._lock:
            lease, taken = None, []
            if self._busy.isdisjoint(seat.gpus):
                lease = claim(busy=len(self._busy))
            if lease:
                others = [gpu for other in self.seats if other != seat for gpu in other.gpus]
                free = [gpu for gpu in (*seat.gpus, *others) if gpu not in self._busy]
                taken = free[: lease.devices]
                self._busy.update(taken)
        try:
            yield lease, tuple(taken)
        finally:
            with self._lock:
                self._busy.difference_update(taken)

    def _describe(self, seat: Seat) -> Worker:
        models = [_ask_driver("--query-gpu=name", f"--id={it}") or f"GPU {it}" for it in seat.gpus]
        return Worker(
            name=seat.name,
            host=socket.gethostname(),
            version=version("hkd"),
            devices=self._devices,
            gpus=models,
            running=[],
            started_at=self._started_at,
        )


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _ask_driver(*query: str) -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    command = ["nvidia-smi", *query, "--format=csv,noheader"]
    found = subprocess.run(command, capture_output=True, text=True, check=False)
    return found.stdout.strip() if found.returncode == 0 else ""
