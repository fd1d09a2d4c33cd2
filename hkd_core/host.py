"""What a job needs from whoever runs it: a worker, or `hkd_core.distill`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from hkd.resources import Measurement, Phase, Progress


class Stopped(Exception):
    """The job saved a checkpoint and stopped, as its host asked."""


class Host(Protocol):
    scratch: Path
    """An empty folder for this attempt, which the host removes."""
    cache: Path
    """A local folder that outlives the job, shared by its project's jobs."""
    cache_bytes: int
    """The most that teachers' outputs may take of it."""

    def progress(self, phase: Phase, progress: Progress) -> None:
        """Called when the phase changes, and every few seconds of training or scoring."""

    def measure(self, measurement: Measurement) -> None:
        """Steps repeated after a resume are reported again."""

    def log(self, message: str) -> None: ...

    def should_stop(self) -> bool:
        """Asked at every step, so it must be cheap."""

    def load_plan(self) -> dict[str, Any] | None:
        """The choices that an earlier attempt made by probing."""

    def save_plan(self, plan: dict[str, Any]) -> None: ...

    def load_checkpoint(self) -> Path | None:
        """A local file with the job's latest checkpoint, to be read only."""

    def discard_checkpoint(self) -> None:
        """The latest is damaged. The one before it, if the host has it, takes its place."""

    def save_checkpoint(self, file: Path) -> None:
        """Keep `file` or a copy as the job's checkpoint, whole or not at all."""

    def load_shared(self, key: str) -> Path | None:
        """A local file, to be read only, that a job on this dataset kept under `key`."""

    def save_shared(self, key: str, file: Path) -> None:
        """Keep a copy of `file` for later jobs on this dataset: an adapted teacher, say."""

    def load_pretrained(self, name: str) -> Path | None:
        """A local file, to be read only, with timm's weights `architecture.tag`, if it has one."""


@dataclass
class Relay:
    """A host that passes each method's name and arguments on to `call`."""

    call: Callable[..., Any]
    scratch: Path
    cache: Path
    cache_bytes: int

    def progress(self, phase: Phase, progress: Progress) -> None:
        self.call("progress", phase, progress)

    def measure(self, measurement: Measurement) -> None:
        self.call("measure", measurement)

    def log(self, message: str) -> None:
        self.call("log", message)

    def should_stop(self) -> bool:
        return bool(self.call("should_stop"))

    def load_plan(self) -> dict[str, Any] | None:
        plan: dict[str, Any] | None = self.call("load_plan")
        return plan

    def save_plan(self, plan: dict[str, Any]) -> None:
        self.call("save_plan", plan)

    def load_checkpoint(self) -> Path | None:
        file: Path | None = self.call("load_checkpoint")
        return file

    def discard_checkpoint(self) -> None:
        self.call("discard_checkpoint")

    def save_checkpoint(self, file: Path) -> None:
        self.call("save_checkpoint", file)

    def load_shared(self, key: str) -> Path | None:
        file: Path | None = self.call("load_shared", key)
        return file

    def save_shared(self, key: str, file: Path) -> None:
        self.call("save_shared", key, file)

    def load_pretrained(self, name: str) -> Path | None:
        file: Path | None = self.call("load_pretrained", name)
        return file
