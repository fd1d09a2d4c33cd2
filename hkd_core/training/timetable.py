"""Shares `training.max_minutes` out among a job's phases."""

import math
import time
from dataclasses import dataclass

import torch

from hkd.errors import InvalidInput
from hkd_core.device import Device
from hkd_core.models.network import Network

# The most that adapting the teacher may take, of the time that is left for training.
TEACHER_SHARE = 0.4
# With fewer steps than these, neither learns anything.
LEAST_TEACHER_STEPS, LEAST_STUDENT_STEPS = 30, 10
# Estimates of what follows training are raised by this factor, and by these seconds.
MARGIN, MARGIN_SECONDS = 1.25, 3


@dataclass(frozen=True)
class Timetable:
    deadline: float
    """On the monotonic clock."""
    closing: float
    """Estimated seconds of scoring and export after the last step."""

    @property
    def training_ends(self) -> float:
        return self.deadline - MARGIN * self.closing - MARGIN_SECONDS

    def teacher_halvings(self, steps: int, pace: float, scoring: float, student_pace: float) -> int:
        """How often to halve the teacher's `steps`. Paces are seconds a step."""
        free = self.training_ends - time.monotonic() - scoring
        halvings = 0
        while (steps >> halvings) * pace > TEACHER_SHARE * free:
            if steps >> halvings + 1 < LEAST_TEACHER_STEPS:
                break
            halvings += 1
        lacking = (steps >> halvings) * pace + LEAST_STUDENT_STEPS * student_pace - free
        if lacking > 0:
            raise InvalidInput(
                "too_little_time",
                "training.max_minutes: this worker cannot finish the job in that time, even with "
                f"hardly any training. Add at least {math.ceil(lacking / 30)} minutes, or use a "
                "smaller image size or teacher.",
            )
        return halvings

    def distilling_ends(self, pace: float, baseline_pace: float) -> float:
        """The baseline then takes as many steps, and the last step begins just before this."""
        now = time.monotonic()
        return now + (self.training_ends - now) * pace / (pace + baseline_pace) - pace


@torch.no_grad()
def seconds_per_image(network: Network, device: Device) -> float:
    """Of scoring."""
    images = device.place(network).eval().example(32 if device.is_gpu else 4)
    with device.autocast():
        for _ in range(2):
            started = time.perf_counter()
            network(images).sum().item()
    return (time.perf_counter() - started) / len(images)
