"""Shares `training.max_minutes` out among a job's phases."""

import math
import time

import torch

from hkd.errors import InvalidInput
from hkd_core.cast import Cast
from hkd_core.data.batches import ScoringBatches, load
from hkd_core.device import Device
from hkd_core.export.verified import ExportCost
from hkd_core.models.network import Network
from hkd_core.teacher import Teacher
from hkd_core.training.course import Course
from hkd_core.training.schedule import Limit

# The most that adapting the teacher may take, of the time that is left for training.
TEACHER_SHARE = 0.4
# With fewer steps than these, neither learns anything.
LEAST_TEACHER_STEPS, LEAST_STUDENT_STEPS = 30, 10
# Estimates of what follows training are raised by this factor, and by these seconds.
MARGIN, MARGIN_SECONDS = 1.25, 3


class Timetable:
    """Paces are seconds a step."""

    def __init__(
        self, cast: Cast, deadline: float, export: ExportCost, student: Course, baseline_pace: float
    ) -> None:
        """`deadline` is on the monotonic clock."""
        self.cast, self.val = cast, cast.summary.splits["val"]
        self.decoding = _decode(cast.scored, cast.device)
        _decode(student.validation, cast.device)
        per_image = _seconds_per_image(cast.student.network, cast)
        validating = per_image * len(student.validation.indices)
        scoring = export.per_image * len(cast.scored.indices)
        closing = validating + export.seconds + scoring
        if baseline_pace:
            closing += validating + scoring
            baseline_pace += _loading(student, cast.device) + validating / student.steps_per_epoch
        self.limit = Limit(deadline - MARGIN * closing - MARGIN_SECONDS, baseline_pace)

    def teacher_halvings(self, course: Course | None, pace: float, student_pace: float) -> int:
        """How often to halve the teacher's `course`, if it has one. Refuses a hopeless job."""
        teacher, free = self.cast.teacher, self.limit.deadline - time.monotonic()
        halvings, adapting = 0, 0.0
        if teacher:
            per_image = _seconds_per_image(teacher.network, self.cast)
            while course and not teacher.is_adapted(halvings):
                steps = course.steps >> halvings
                seconds = steps * (pace + per_image * self.val / course.steps_per_epoch)
                seconds += self.decoding * course.batches.size * min(steps, course.steps_per_epoch)
                share = TEACHER_SHARE * (free - self._scoring(teacher, halvings, per_image))
                if seconds <= share or steps // 2 < LEAST_TEACHER_STEPS:
                    adapting = seconds
                    break
                halvings += 1
            free -= self._scoring(teacher, halvings, per_image)
        lacking = adapting + LEAST_STUDENT_STEPS * (student_pace + self.limit.reserve) - free
        if lacking > 0:
            raise InvalidInput(
                "too_little_time",
                "training.max_minutes: this worker cannot finish the job in that time, even with "
                f"hardly any training. Add at least {math.ceil(lacking / 30)} minutes, or use a "
                "smaller image size or teacher.",
            )
        return halvings

    def _scoring(self, teacher: Teacher, halvings: int, per_image: float) -> float:
        if teacher.is_scored(self.cast.split, halvings):
            return 0
        images = self.val + self.cast.summary.splits["test"]
        own_size = teacher.network.image_size != self.cast.preprocess.image_size
        return per_image * (self.val + images) + self.decoding * images * own_size


def _loading(course: Course, device: Device) -> float:
    """Seconds a step, once the images are decoded. A GPU's loaders work beside it."""
    if device.is_gpu:
        return 0
    course.batches[0]
    started = time.perf_counter()
    course.batches[0]
    return time.perf_counter() - started


def _decode(batches: ScoringBatches, device: Device) -> float:
    """Seconds an image. The pixels are kept, so training and scoring are spared this work."""
    started = time.perf_counter()
    for _ in load(batches, range(len(batches)), device):
        pass
    return (time.perf_counter() - started) / len(batches.indices)


@torch.no_grad()
def _seconds_per_image(network: Network, cast: Cast) -> float:
    """Of scoring."""
    device = cast.device
    with cast.memory.limited("scoring", 32 if device.is_gpu else 4) as count, device.autocast():
        images = device.place(network).eval().example(count)
        for _ in range(2):
            started = time.perf_counter()
            network(images).sum().item()
    return (time.perf_counter() - started) / len(images)
