"""Runs the program that hkd is compared with."""

import json
import os
import shlex
import subprocess
import sys
import time


def run_baseline(command: str, *arguments: object) -> dict[str, float]:
    """The JSON line that it prints last, with its wall `seconds` and its peak `megabytes`."""
    started = time.perf_counter()
    words = [*shlex.split(command), *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        lines = process.stdout.read().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"The baseline failed: {shlex.join(words)}")
    measured = {"seconds": time.perf_counter() - started, "megabytes": usage.ru_maxrss * 1024 / 1e6}
    return json.loads(lines[-1]) | measured
