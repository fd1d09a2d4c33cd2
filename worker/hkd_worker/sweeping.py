"""A worker's part in a sweep: it measures the students, and passes on what a job has learnt."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import structlog

from hkd.errors import HkdError
from hkd.resources import DatasetSummary, Measurement
from hkd.sweeps import Footprint, Screening
from hkd_store import attempts, losers, outputs, screenings
from hkd_worker import cache
from hkd_worker.attempt import Attempt
from hkd_worker.orders import Screen

# The teacher's last maps are many times the size of its other outputs, and only these read them.
MAPS, READS_MAPS = ".map", {"sfkd"}

log = structlog.get_logger()


class Measuring:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        spec, self._students, self._dropped = attempt.do(screenings.start)
        named = [student.named for student in self._students]
        files = {id: place for it in named for id, place in attempts.weights_of(it).items()}
        specs = [student.resolved[0] for student in self._students]
        wanted = files.keys() & {spec.student.name for spec in specs}
        self.order = Screen(
            specs,
            DatasetSummary.model_validate(named[0].dataset.summary).classes,
            {id: attempt.fetch(files[id][0]) / files[id][1] for id in wanted},
            spec.budget,
            cache.folder(attempt.store, attempt.lease.project),
            attempt.folder("work"),
        )

    def record(self, reports: list[Any]) -> None:
        """Its reports only show that it is at work."""

    def publish(self, result: tuple[Screening, list[Footprint | None]]) -> None:
        screening, footprints = result
        fitting = [(it, size) for it, size in zip(self._students, footprints, strict=True) if size]
        dropped = [
            it.model_copy(update={"reason": self._attempt.for_users(it.reason)})
            for it in (*self._dropped, *screening.dropped)
        ]
        screening = screening.model_copy(update={"dropped": dropped})
        self._attempt.do(screenings.publish, screening, fitting)


class Membership:
    """What an attempt at a job does for the job's sweep."""

    def __init__(self, attempt: Attempt, sweep: str, digest: str) -> None:
        self._attempt, self._sweep = attempt, sweep
        self._shelf = cache.outputs(attempt.store, attempt.lease.project, digest)
        # By the file system's clock. The engine touches each file of outputs that it uses.
        self._began = attempt.scratch.stat().st_mtime_ns

    def take_outputs(self) -> None:
        """Put those that another machine has made where the engine looks for them."""
        folder, sizes = self._attempt.do(outputs.find, self._sweep)
        lacking = [name for name, size in sizes.items() if _size(self._shelf / name) < size]
        if folder and lacking:
            with _only_for_speed("fetch"):
                fetched, whole = self._attempt.fetch(folder), self._attempt.scratch / "outputs"
                self._shelf.mkdir(parents=True, exist_ok=True)
                for name in lacking:
                    shutil.move(shutil.copyfile(fetched / name, whole), self._shelf / name)

    def note_scores(self, reports: list[attempts.Report]) -> None:
        measured = [it for it in reports if isinstance(it, Measurement)]
        if epochs := [it for it in measured if (it.phase, it.kind) == ("distilling", "epoch")]:
            self._attempt.do(losers.judge, epochs)

    def pass_outputs_on(self) -> None:
        methods = self._attempt.do(outputs.wanted_by, self._sweep)
        with _only_for_speed("store"):
            files = [
                (file.name, file)
                for file in self._shelf.glob("*")
                if file.stat().st_mtime_ns >= self._began
                and (file.suffix != MAPS or methods & READS_MAPS)
            ]
            if methods and files:
                sizes = {name: _size(file) for name, file in files}
                self._attempt.do(outputs.check_room, sum(sizes.values()))
                with self._attempt.stored("outputs", files) as stored:
                    self._attempt.do(outputs.keep, self._sweep, stored, sizes)


@contextmanager
def _only_for_speed(action: str) -> Iterator[None]:
    """A job that lacks the outputs runs the teacher itself, and gets the same."""
    try:
        yield
    except (HkdError, OSError) as error:
        log.warning(f"could not {action} the teacher's outputs", cause=repr(error))


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0
