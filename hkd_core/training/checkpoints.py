"""A job's checkpoint: the full state of the phase under way, and what earlier phases ended with."""

import math
import time
from typing import Any

import torch

from hkd.errors import HkdError
from hkd.resources import Phase
from hkd_core.host import Host

VERSION = 1
MOST_SECONDS_APART = 120
# Short epochs go unsaved, so that saving takes at most this share of the time.
MOST_TIME_SHARE = 0.02
# Until a save has been timed: a million weights with their two moments, at 240 MB/s.
SECONDS_PER_MILLION = 0.05


class Checkpoints:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.phases: dict[Phase, dict[str, Any]] = {}
        self._saved_at, self._cost = time.monotonic(), 0.0
        self.began = self._saved_at
        """When the job would have begun, had the work that is saved been done in this attempt."""
        if file := host.load_checkpoint():
            stored = torch.load(file, map_location="cpu", weights_only=True)
            if stored["version"] != VERSION:
                raise HkdError(
                    "checkpoint_version",
                    f"The job's checkpoint has format {stored['version']}, and this worker reads "
                    f"format {VERSION}. Upgrade the worker.",
                )
            self.phases = stored["phases"]
            self.began -= stored["seconds"]

    def due(self, epoch_ended: bool, parameters: int) -> bool:
        cost = self._cost or parameters // 10**6 * SECONDS_PER_MILLION
        cheap = cost / MOST_TIME_SHARE if epoch_ended else math.inf
        return time.monotonic() - self._saved_at >= min(cheap, MOST_SECONDS_APART)

    def save(self, phase: Phase, state: dict[str, Any]) -> None:
        started = time.monotonic()
        self.phases[phase] = state
        file = self.host.scratch / "checkpoint.pt"
        stored = {"version": VERSION, "phases": self.phases, "seconds": started - self.began}
        torch.save(stored, file)
        self.host.save_checkpoint(file)
        file.unlink(missing_ok=True)
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - started
