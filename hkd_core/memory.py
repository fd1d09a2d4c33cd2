"""How many images each kind of work takes at a time, and how that falls when memory runs out.

A process that the kernel kills can say nothing, so the work under way is noted in a file
beforehand. Whoever outlives it calls `make_room`, and the job goes on from its checkpoint. It needs
no torch, since that may be a worker's supervisor.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from hkd.errors import InvalidInput

LIMITS = "images at a time"
"""The plan's entry."""
NOTE, NOTE_WIDTH = "at-work.json", 100


class Work(NamedTuple):
    name: str
    images: int
    least: int = 1


class Memory:
    def __init__(self, scratch: Path, limits: dict[str, int]) -> None:
        self._note, self._limits = scratch / NOTE, limits
        self._work: Work | None = None

    def most(self, name: str, usual: int) -> int:
        return min(self._limits.get(name, usual), usual)

    @contextmanager
    def holding(self, work: Work) -> Iterator[None]:
        """An error leaves the note as it is, for `make_room`."""
        outer = self._work
        self._write(work)
        yield
        self._write(outer)

    @contextmanager
    def limited(self, name: str, usual: int) -> Iterator[int]:
        """Yields the number of images to take at a time."""
        work = Work(name, self.most(name, usual))
        with self.holding(work):
            yield work.images

    def _write(self, work: Work | None) -> None:
        self._work = work
        # In place: after a truncation, ext4 would wait for the disk. A full one is no error here.
        with suppress(OSError):
            self._note.touch()
            with self._note.open("r+") as file:
                file.write(json.dumps(work).ljust(NOTE_WIDTH))


class Room(NamedTuple):
    plan: dict[str, Any]
    message: str


def make_room(scratch: Path, plan: dict[str, Any] | None) -> Room | None:
    """The plan with half the images for the work that ran out, or None if that had no images."""
    try:
        name, images, least = json.loads((scratch / NOTE).read_text())
    except (FileNotFoundError, TypeError, ValueError):
        return None
    (scratch / NOTE).unlink()
    if images <= least:
        raise too_large(f"in {name}, even with {_images(images)} at a time")
    plan, fewer = plan or {}, max(math.ceil(images / 2), least)
    return Room(
        plan | {LIMITS: plan.get(LIMITS, {}) | {name: fewer}},
        f"Memory ran out in {name}, with {_images(images)} at a time. "
        f"The job goes on from its checkpoint with at most {fewer}.",
    )


def too_large(when: str) -> InvalidInput:
    return InvalidInput(
        "out_of_memory",
        f"training.image_size: memory ran out {when}. Use a smaller size, smaller models, "
        "method kd, or a worker with more memory.",
    )


def _images(count: int) -> str:
    return "one image" if count == 1 else f"{count} images"
