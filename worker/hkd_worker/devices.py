"""What a worker has to train on, found without importing torch."""

import os
import shutil
import socket
import subprocess
from importlib.metadata import version
from itertools import takewhile

from hkd.team import Worker
from hkd_store.tables import now


def gpus() -> list[str]:
    """What CUDA_VISIBLE_DEVICES calls each usable GPU."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        devices = [device.strip() for device in visible.split(",")]
        return list(takewhile(lambda device: device and not device.startswith("-"), devices))
    return _ask_driver("--query-gpu=index").split()


def describe(name: str) -> Worker:
    """This process as a worker. On the CPU, each core can run one process of a job."""
    models = [_ask_driver("--query-gpu=name", f"--id={gpu}") or f"GPU {gpu}" for gpu in gpus()]
    return Worker(
        name=name,
        host=socket.gethostname(),
        version=version("hkd"),
        devices=len(models) or _cores(),
        gpus=models,
        running=[],
        started_at=now(),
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
