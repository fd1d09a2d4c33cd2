"""A few steps before training, to show that it can run, in how many parts, and how fast."""

import copy
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypedDict

import torch
from torch import Tensor

from hkd.errors import InvalidInput
from hkd_core.data.batches import Batch
from hkd_core.memory import Memory, Work
from hkd_core.training.course import Course
from hkd_core.training.lesson import Lesson

# Beside the activations that it keeps, a step needs room for their gradients and for scratch.
HEADROOM = 2.0
# A float32 gradient, AdamW's two moments and the best epoch's copy.
BYTES_PER_PARAMETER = 16
# On a CPU, time grows in step with the pixels, so it is timed on this many: four photos' worth.
CPU_TRIAL_PIXELS = 4 * 224 * 224
# Compiled code is used if a step then takes at most this share of the time.
COMPILED_SHARE = 0.95

logger = logging.getLogger("hkd")


class Trial(TypedDict):
    parts: int
    """Each batch is split into this many, and their gradients are accumulated."""
    seconds_per_step: float


def try_course(course: Course, memory: Memory) -> Trial:
    lesson, most = course.lesson, course.batches.most_parts
    # A GPU must have room for the teacher too, since later outputs may not be stored.
    batch = (course.batches if lesson.device.is_gpu else course.source)[0]
    lesson.prepare()
    try:
        with _undone(lesson):
            with memory.holding(work_of(course, most)):
                parts = parts_within(memory, course, _parts_that_fit(lesson, batch))
            with memory.holding(work_of(course, parts)):
                seconds = _time_sample(course, batch, parts)
    except (RuntimeError, ValueError, AssertionError) as error:
        way_out = "another model" if lesson.method is None else "another model, or method kd"
        size = "another image size" if course.grow_from == 1 else "no training.grow_from"
        raise InvalidInput(
            "trial_failed",
            f"A trial step of {lesson.learner.name} in the {course.phase} phase failed: {error}. "
            f"Try {size}, {way_out}.",
        ) from error
    return Trial(parts=parts, seconds_per_step=seconds)


def work_of(course: Course, parts: int) -> Work:
    batches = course.batches
    least = batches.at_a_time(batches.most_parts)
    return Work(f"the {course.phase} phase", batches.at_a_time(parts), least)


def parts_within(memory: Memory, course: Course, parts: int) -> int:
    """`parts`, or more if the phase has run out of memory before."""
    name, whole, _ = work_of(course, 1)
    return min(max(parts, math.ceil(whole / memory.most(name, whole))), course.batches.most_parts)


def compiling_pays(course: Course, parts: int) -> bool:
    """Whether this machine can compile the learner, and then trains it faster."""
    lesson, batch = course.lesson, course.source[0].part(0, parts)
    with _undone(lesson):
        plain = min(_time_steps(course, batch) for _ in range(2))
        try:
            lesson.compile_learner()
            return min(_time_steps(course, batch) for _ in range(2)) <= COMPILED_SHARE * plain
        except Exception:  # no compiler, or a model that it cannot follow
            logger.warning("%s cannot be compiled", lesson.learner.name, exc_info=True)
            return False
        finally:
            lesson.compile_learner(False)


@contextmanager
def _undone(lesson: Lesson) -> Iterator[None]:
    state = copy.deepcopy(lesson.state_dict())
    yield
    lesson.zero_grad()
    lesson.load_state_dict(state)


def _parts_that_fit(lesson: Lesson, batch: Batch) -> int:
    """By estimate, since running out of a CPU's memory gets the process killed."""
    # So few that a method which leaves out some of a batch's images takes them all.
    two, three = batch.rows([0, 1]), batch.rows([0, 1, 0])
    # The difference leaves out what does not grow with the batch: the weights and their casts.
    per_image = _kept_bytes(lesson, three) - _kept_bytes(lesson, two)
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


def _time_sample(course: Course, batch: Batch, parts: int) -> float:
    """Seconds for the whole batch."""
    sample = batch.part(0, parts)
    if not course.lesson.device.is_gpu:
        pixels = max(math.prod(images.shape[1:3]) for images in batch.images)
        sample = sample.rows(slice(max(CPU_TRIAL_PIXELS // pixels, 2)))
    if course.grow_from < 1:
        course.lesson(sample, course.grow_from)
    return _time_steps(course, sample, len(batch.targets) / len(sample.targets))


def _time_steps(course: Course, batch: Batch, batches: float = 1) -> float:
    """Seconds for the gradients of so many `batches`, and one update.

    The first step also chooses kernels, so the second is the one that is timed.
    """
    lesson, times = course.lesson, []

    def clock(*_: object) -> None:
        if lesson.device.is_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter())

    optimizer = lesson.optimizer(replace(course.descent, lr=0))
    optimizer.register_step_pre_hook(clock)
    for step in range(2):
        lesson.step(batch._replace(step=step), optimizer, 1)
        clock()
    started, updating, ended = times[-3:]
    return batches * (updating - started) + ended - updating
