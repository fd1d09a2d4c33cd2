"""Tells the host where the job is, and how long it has to go."""

import math
import time

from hkd.resources import Phase, Progress
from hkd_core.host import Host
from hkd_core.training.course import Course
from hkd_core.training.schedule import Schedule

# The trial's speed counts for this many steps against the speed seen so far.
TRIAL_WEIGHT = 5


class Forecast:
    def __init__(self, host: Host, deadline: float) -> None:
        self.host, self.deadline = host, deadline
        self.seconds: dict[Phase, float] = {}
        """Expected of each phase that has not ended."""
        self._first_step, self._began, self._told = 0, 0.0, 0.0
        self._latest: tuple[Phase, Progress] = "preparing", Progress()

    def announce(self, phase: Phase) -> None:
        eta = self._eta(sum(self.seconds.values())) if self.seconds else None
        self._tell(phase, Progress(eta_seconds=eta))

    def repeat(self) -> None:
        """For work that advances with no step to show for it."""
        self._tell(*self._latest)

    def begin(self, course: Course, schedule: Schedule) -> None:
        self._first_step, self._began, self._told = schedule.step, time.monotonic(), 0.0
        self.advance(course, schedule)

    def advance(self, course: Course, schedule: Schedule) -> None:
        now, step, steps = time.monotonic(), schedule.step, schedule.expected_steps
        if now - self._told < 1 and not schedule.ended:
            return
        self._told = now
        expected = self.seconds.get(course.phase, 0) / course.steps
        done = step - self._first_step
        pace = (TRIAL_WEIGHT * expected + now - self._began) / (TRIAL_WEIGHT + done)
        later = sum(seconds for phase, seconds in self.seconds.items() if phase != course.phase)
        epochs = math.ceil(steps / course.steps_per_epoch)
        progress = Progress(
            epoch=min(step // course.steps_per_epoch + 1, epochs),
            epochs=epochs,
            step=step,
            steps=steps,
            eta_seconds=self._eta(pace * (steps - step) + later),
        )
        self._tell(course.phase, progress)

    def end(self, phase: Phase) -> None:
        self.seconds.pop(phase, None)

    def _tell(self, phase: Phase, progress: Progress) -> None:
        self._latest = phase, progress
        self.host.progress(phase, progress)

    def _eta(self, seconds: float) -> float:
        return round(min(seconds, max(self.deadline - time.monotonic(), 0)), 1)
