"""CPU time of distilling, and the part of it that stored outputs would spare."""

import time
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from hkd.resources import Measurement
from hkd_core.training.lesson import Lesson


class Clock:
    """A job's `on_metric`."""

    def __init__(self) -> None:
        self._teaching = 0.0
        self._readings: list[tuple[float, float]] = []

    def __call__(self, measurement: Measurement) -> None:
        if measurement.phase == "distilling":
            self._readings.append((time.process_time(), self._teaching))

    def running(self) -> AbstractContextManager[Any]:
        consult = Lesson.consult

        def timed(*arguments: Any) -> Any:
            started = time.process_time()
            batch = consult(*arguments)
            self._teaching += time.process_time() - started
            return batch

        return patch.object(Lesson, "consult", timed)

    def seconds(self) -> dict[str, float]:
        first, last = self._readings[0], self._readings[-1]
        whole, teaching = (round(b - a, 1) for a, b in zip(first, last, strict=True))
        return {"cpu_seconds": whole, "teacher_seconds": teaching}
