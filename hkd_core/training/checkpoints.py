"""A job's checkpoint: the full state of the phase under way, and what earlier phases ended with.

The file is the SHA-256 of the rest of it, and then what `torch.save` writes. `torch.load` checks
nothing, and would take a tensor with flipped bits as it came.
"""

import hashlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hkd.errors import HkdError
from hkd.resources import Phase
from hkd_core.host import Host
from hkd_core.team import Team

VERSION = 2
DIGEST_BYTES = 32
MOST_SECONDS_APART = 120
# Short epochs go unsaved, so that saving takes at most this share of the time.
MOST_TIME_SHARE = 0.02
# Until a save has been timed: a million weights with their two moments, at 240 MB/s.
SECONDS_PER_MILLION = 0.05

State = dict[str, Any]


class Checkpoints:
    def __init__(self, host: Host, team: Team) -> None:
        self.host, self.team = host, team
        self.phases: dict[Phase, State] = {}
        self.answers: dict[str, dict[str, Tensor]] = {}
        """What the `Scorer` has found so far."""
        self._following: dict[Phase, Callable[[], State]] = {}
        self._saved_at, self._cost = time.monotonic(), 0.0
        self.began = self._saved_at
        """When the job would have begun, had the work that is saved been done in this attempt."""
        while file := host.load_checkpoint():
            if stored := _read(file):
                self._resume(stored)
                break
            host.log("The checkpoint is damaged, so the work since the one before is done again.")
            host.discard_checkpoint()

    @contextmanager
    def following(self, phase: Phase, state: Callable[[], State]) -> Iterator[None]:
        """Within the block, every save has the phase's `state` of that moment."""
        self._following[phase] = state
        try:
            yield
        finally:
            del self._following[phase]

    def due(self, epoch_ended: bool = False, parameters: int = 0) -> bool:
        cost = self._cost or parameters // 10**6 * SECONDS_PER_MILLION
        cheap = cost / MOST_TIME_SHARE if epoch_ended else math.inf
        return time.monotonic() - self._saved_at >= min(cheap, MOST_SECONDS_APART)

    def save(self) -> None:
        started = time.monotonic()
        self.phases |= {phase: state() for phase, state in self._following.items()}
        self.team.decide(lambda: self._hand_over(started - self.began))
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - started

    def _hand_over(self, seconds: float) -> None:
        file = self.host.scratch / "checkpoint.pt"
        stored = {"phases": self.phases, "answers": self.answers, "seconds": seconds}
        try:
            _write(file, stored | {"version": VERSION})
            self.host.save_checkpoint(file)
        finally:
            file.unlink(missing_ok=True)

    def _resume(self, stored: State) -> None:
        if stored["version"] != VERSION:
            raise HkdError(
                "checkpoint_version",
                f"The job's checkpoint has format {stored['version']}, and this worker reads "
                f"format {VERSION}. Upgrade the worker.",
            )
        self.phases, self.answers = stored["phases"], stored["answers"]
        self.began -= stored["seconds"]


def _write(path: Path, stored: State) -> None:
    with path.open("w+b") as file:
        file.write(bytes(DIGEST_BYTES))
        torch.save(stored, file)
        digest = _digest(file)
        file.seek(0)
        file.write(digest)


def _read(path: Path) -> State | None:
    with suppress(FileNotFoundError), path.open("rb") as file:
        if file.read(DIGEST_BYTES) == _digest(file):
            file.seek(DIGEST_BYTES)
            stored: State = torch.load(file, map_location="cpu", weights_only=True)
            return stored
    return None


def _digest(file: BufferedIOBase) -> bytes:
    file.seek(DIGEST_BYTES)
    return hashlib.file_digest(file, "sha256").digest()
