"""How long a model takes for one image, and on what. It needs onnxruntime, and no torch."""

import os
import platform
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when onnxruntime is imported

import onnxruntime

SECONDS = 0.15
MOST_RUNS = 1000


def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            field, _, value = line.partition(":")
            # A board such as the Raspberry Pi names itself, and not its cores.
            if field.strip() in ("model name", "Model") and value.strip():
                return " ".join(value.split())
    if platform.system() == "Darwin":
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
    return platform.processor() or platform.machine()


def hardware(threads: int) -> str:
    """What a latency was measured on, such as `AMD EPYC, 2 threads`."""
    return f"{cpu_name()}, {threads} thread{'' if threads == 1 else 's'}"


def open_onnx(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Spinning threads would take the cores from the decoding between runs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnx_latency_ms(file: Path, threads: int, seconds: float = SECONDS) -> float:
    """Of a student's ONNX file at batch size 1, without decoding or resizing."""
    session = open_onnx(file, threads)
    (images,) = session.get_inputs()
    noise = np.random.default_rng(0).random((1, *images.shape[1:]), np.float32)
    return median_ms(lambda: session.run(None, {images.name: noise}), seconds)


def median_ms(run: Callable[[], object], seconds: float = SECONDS, most: int = MOST_RUNS) -> float:
    """Of the runs that fit in `seconds`, after one to warm up. At least one is timed."""
    run()
    taken: list[float] = []
    while not taken or (sum(taken) < seconds and len(taken) < most):
        started = time.perf_counter()
        run()
        taken.append(time.perf_counter() - started)
    return round(1000 * statistics.median(taken), 3)
