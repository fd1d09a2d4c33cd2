"""What a supervisor and its child process say to each other.

The supervisor sends one order. The child sends calls, some of which wait for an answer, and then
one ending. On the child's standard input the supervisor writes ALIVE when it takes the child and
whenever it has renewed the lease, and STOP to ask for a checkpoint and an exit.

A child that is at work sends something every 20 s at least; `hkd_worker.pulse` sees to that.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hkd.errors import HkdError
from hkd.limits import Limits
from hkd.resources import Failure, WeightsInfo
from hkd.sources import Source
from hkd.spec import JobSpec, MoreFormats
from hkd.sweeps import Budget
from hkd_core.faults import Died, is_disk_full

ALIVE = b"."
STOP = b"s"


@dataclass(frozen=True)
class Ingest:
    source: Path | Source
    out: Path
    scratch: Path
    limits: Limits


@dataclass(frozen=True)
class CheckModel:
    upload: Path
    info: WeightsInfo
    out: Path


@dataclass(frozen=True)
class Screen:
    specs: list[JobSpec]
    """One for each student."""
    classes: list[str]
    weights: dict[str, Path]
    budget: Budget
    cache: Path
    scratch: Path


@dataclass(frozen=True)
class Train:
    spec: JobSpec
    dataset: Path
    weights: dict[str, Path]
    out: Path
    scratch: Path
    cache: Path
    cache_bytes: int


@dataclass(frozen=True)
class AddFormats:
    wanted: MoreFormats
    artifacts: Path
    """The job's own folder."""
    report: Path
    """The latest, which an earlier export may have written."""
    dataset: Path | None
    out: Path
    scratch: Path


Order = Ingest | CheckModel | Screen | Train | AddFormats


@dataclass(frozen=True)
class Report:
    """Progress, a metric or a log line. The child does not wait for it to be stored."""

    content: Any


@dataclass(frozen=True)
class Call:
    """A method of `hkd_worker.work.Training`. The child waits for its answer."""

    method: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Done:
    result: Any


@dataclass(frozen=True)
class Interrupted:
    """The task should be tried again. `cause` is a sentence for the user."""

    cause: str
    crashed: bool


Ending = Done | Failure | Interrupted
STOPPED = Interrupted("Its worker was told to stop.", crashed=False)
OUT_OF_MEMORY = Interrupted("The kernel killed its process, as memory ran out.", crashed=True)
DISK_FULL = Interrupted("The worker's disk is full.", crashed=True)


def ending_for(error: Exception) -> Ending:
    """An unforeseen error's text may hold the server's paths, so only the log shows it."""
    if isinstance(error, HkdError):
        return Failure(code=error.code, message=error.message)
    if isinstance(error, Died):
        return Interrupted(str(error), crashed=True)
    if is_disk_full(error):
        return DISK_FULL
    cause = f"It met an unforeseen {type(error).__name__}; the worker's log has the details."
    return Interrupted(cause, crashed=True)
