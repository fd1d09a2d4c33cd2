"""Tells the host where the job is, and how long it has to go."""

import time

from hkd.resources import Phase, Progress
from hkd_core.host import Host
from hkd_core.training.course import Course

# The trial's speed counts for this many steps against the speed seen so far.
TRIAL_WEIGHT = 5


class Forecast:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.seconds: dict[Phase, float] = {}
        """Expected of each phase that has not ended."""
        self._first_step, self._began, self._told = 0, 0.0, 0.0

    def announce(self, phase: Phase) -> None:
        eta = round(sum(self.seconds.values()), 1) if self.seconds else None
        self.host.progress(phase, Progress(eta_seconds=eta))

    def begin(self, course: Course, step: int) -> None:
        self._first_step, self._began, self._told = step, time.monotonic(), 0.0
        self.advance(course, step)

    def advance(self, course: Course, step: int) -> None:
        now = time.monotonic()
        if now - self._told < 1 and step < course.steps:
            return
        self._told = now
        expected = self.seconds.get(course.phase, 0) / course.steps
        done = step - self._first_step
        pace = (TRIAL_WEIGHT * expected + now - self._began) / (TRIAL_WEIGHT + done)
        later = sum(seconds for phase, seconds in self.seconds.items() if phase != course.phase)
        progress = Progress(
            epoch=min(step // course.steps_per_epoch + 1, course.epochs),
            epochs=course.epochs,
            step=step,
            steps=course.steps,
            eta_seconds=round(pace * (course.steps - step) + later, 1),
        )
        self.host.progress(course.phase, progress)

    def end(self, phase: Phase) -> None:
        self.seconds.pop(phase, None)
