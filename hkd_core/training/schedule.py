"""How far a phase has come. It sets the learning rate, and ends the phase.

Each step moves it on by one, or by more where time is short or the score has stopped rising. So a
phase that is cut short still goes through its whole decay.
"""

import math
import time
from typing import Any

import torch
from timm.scheduler import CosineLRScheduler

from hkd_core.training.course import Course

WARMUP_SHARE = 0.1
# Views reach their full size at this share of the phase.
GROWN_AT = 0.7


class Schedule:
    def __init__(self, course: Course, optimizer: torch.optim.Optimizer, deadline: float) -> None:
        """`deadline` is on the monotonic clock."""
        self.course, self.deadline = course, deadline
        warmup = int(WARMUP_SHARE * course.steps)
        self._rates = CosineLRScheduler(
            optimizer,
            t_initial=course.steps,
            warmup_t=warmup,
            warmup_lr_init=course.lr / (warmup + 1),
            t_in_epochs=False,
        )
        self.step = 0
        self._position, self._least_stride = 0.0, 1.0
        self._ticked = time.monotonic()

    @property
    def ended(self) -> bool:
        return self._left < 1e-6

    @property
    def expected_steps(self) -> int:
        stride = max(self._position / self.step, self._least_stride) if self.step else 1
        return self.step if self.ended else self.step + math.ceil(self._left / stride)

    @property
    def scale(self) -> float:
        """The share of their side at which the learner sees its views."""
        grown = min(self._position / self.course.steps / GROWN_AT, 1)
        return 1 - (1 - self.course.grow_from) * (1 - grown)

    def set_rate(self) -> None:
        self._rates.step_update(self._position)  # type: ignore[arg-type]

    def advance(self) -> None:
        now = time.monotonic()
        share_of_time = (now - self._ticked) / (max(self.deadline, now) - self._ticked)
        self._position += max(self._least_stride, self._left * share_of_time)
        self._ticked = now
        self.step += 1

    def skip_pause(self) -> None:
        """Keep the time since the last step from counting as part of the next."""
        self._ticked = time.monotonic()

    def wind_down(self) -> None:
        """End after one more epoch."""
        self._least_stride = max(self._least_stride, self._left / self.course.steps_per_epoch)

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "position": self._position, "stride": self._least_stride}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self._position = state["step"], state["position"]
        self._least_stride = state["stride"]

    @property
    def _left(self) -> float:
        return self.course.steps - self._position
