"""A few steps before training, to show that it can run, in how many parts, and how fast."""

import copy
import math
import time
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from hkd.errors import InvalidInput
from hkd.resources import Phase
from hkd_core.data.batches import Batch
from hkd_core.host import Host
from hkd_core.training.course import Course
from hkd_core.training.lesson import Lesson

VERSION = 1
# Beside the activations that it keeps, a step needs room for their gradients and for scratch.
HEADROOM = 2.0
# A float32 gradient, AdamW's two moments and the best epoch's copy.
BYTES_PER_PARAMETER = 16


class Trial(NamedTuple):
    parts: int
    """Each batch is split into this many, and their gradients are accumulated."""
    seconds_per_step: float


def plan_courses(courses: Mapping[Phase, Course], host: Host) -> dict[Phase, Trial]:
    """The first attempt's trials, so that a resumed job splits its batches in the same way."""
    stored = host.load_plan() or {"version": VERSION, "trials": {}}
    plan = {phase: Trial(**trial) for phase, trial in stored["trials"].items()}
    for phase, course in courses.items():
        if phase not in plan:
            plan[phase] = try_course(course)
            if (parts := plan[phase].parts) > 1:
                host.log(
                    f"To fit in memory, each batch of the {phase} phase runs in {parts} parts."
                )
    host.save_plan(stored | {"trials": {phase: trial._asdict() for phase, trial in plan.items()}})
    return plan


def try_course(course: Course) -> Trial:
    """Leaves the lesson as it found it."""
    lesson, batch = course.lesson, course.batches[0]
    lesson.prepare()
    state = copy.deepcopy(lesson.state_dict())
    most = course.batches.size // 2  # batch norm needs two images
    try:
        parts = min(_parts_that_fit(lesson, batch), most)
        while (seconds := _time_step(lesson, batch, parts)) is None:
            if parts == most:
                raise InvalidInput(
                    "out_of_memory",
                    f"training.image_size: two images at a time are too many for the memory of "
                    f"{lesson.device.name}. Use a smaller size, a smaller teacher, or method kd.",
                )
            parts = min(2 * parts, most)
    except (RuntimeError, ValueError, AssertionError) as error:
        way_out = "another model" if lesson.method is None else "another model, or method kd"
        raise InvalidInput(
            "trial_failed",
            f"A trial step of {lesson.learner.name} in the {course.phase} phase failed: {error}. "
            f"Try another image size, {way_out}.",
        ) from error
    lesson.load_state_dict(state)
    return Trial(parts, seconds)


def _parts_that_fit(lesson: Lesson, batch: Batch) -> int:
    """By estimate, since running out of a CPU's memory gets the process killed."""
    pair = Batch([images[:2] for images in batch.images], batch.targets[:2])
    double = Batch([torch.cat([x, x]) for x in pair.images], torch.cat([pair.targets] * 2))
    # The difference leaves out what does not grow with the batch: the weights and their casts.
    per_image = (_kept_bytes(lesson, double) - _kept_bytes(lesson, pair)) / 2
    trained = sum(p.numel() for p in lesson.parameters() if p.requires_grad)
    free = max(lesson.device.free_bytes() - BYTES_PER_PARAMETER * trained, 1)
    return max(math.ceil(HEADROOM * per_image * len(batch.targets) / free), 1)


def _kept_bytes(lesson: Lesson, batch: Batch) -> int:
    kept: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        kept[storage.data_ptr()] = storage

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)):
        lesson(batch)
    return sum(storage.nbytes() for storage in kept.values())


def _time_step(lesson: Lesson, batch: Batch, parts: int) -> float | None:
    """None when the device runs out of memory."""
    optimizer = lesson.optimizer(lr=0, weight_decay=0)
    try:
        # The first step also chooses kernels, so the second is the one that is timed.
        for _ in range(2):
            started = time.perf_counter()
            terms = lesson.step(batch.part(0, parts), optimizer, 1)
            terms["ce"].item()
    except torch.OutOfMemoryError:
        lesson.zero_grad()
        return None
    return parts * (time.perf_counter() - started)
