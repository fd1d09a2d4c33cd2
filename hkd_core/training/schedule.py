"""How far a phase has come. It sets the learning rate, and ends the phase.

What is left of the decay is spread over the steps that are left. So a phase that is cut short, by
the clock or because its score has stopped rising, still goes through all of it.
"""

import math
import time
from typing import Any, NamedTuple

import torch

from hkd_core.team import Team
from hkd_core.training.course import Course

# Views reach their full size at this share of the phase.
GROWN_AT = 0.7


class Limit(NamedTuple):
    deadline: float = math.inf
    """On the monotonic clock."""
    reserve: float = 0
    """Seconds to leave before it for each step taken: a baseline will take as many."""


class Schedule:
    def __init__(
        self, course: Course, optimizer: torch.optim.Optimizer, limit: Limit, team: Team
    ) -> None:
        self.course, self.limit, self.team = course, limit, team
        self._rates = course.descent.create_scheduler(optimizer, course.steps)
        self.step, self._position = 0, 0.0
        self.expected_steps = self._most_steps = course.steps
        self._timed_from = 0, time.monotonic()

    @property
    def ended(self) -> bool:
        return self.step >= self.expected_steps

    @property
    def epoch_ended(self) -> bool:
        return self.ended or self.step % self.course.steps_per_epoch == 0

    @property
    def scale(self) -> float:
        """The share of their side at which the learner sees its views."""
        grown = min(self._position / self.course.steps / GROWN_AT, 1)
        return 1 - (1 - self.course.grow_from) * (1 - grown)

    def set_rate(self) -> None:
        self._rates.step_update(self._position)  # type: ignore[arg-type]

    def advance(self) -> None:
        self.step += 1
        left = self._most_steps - self.step
        if self.limit.deadline < math.inf:
            left = min(left, math.floor(self.team.decide(self._affordable_steps)))
        self._position += (self.course.steps - self._position) / (left + 1)
        self.expected_steps = self.step + left

    def restart_clock(self) -> None:
        """The pace is that of the steps from here on."""
        self._timed_from = self.step, time.monotonic()

    def wind_down(self) -> None:
        """End after one more epoch."""
        self._most_steps = min(self._most_steps, self.step + self.course.steps_per_epoch)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": (self.step, self.expected_steps, self._most_steps), "at": self._position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.expected_steps, self._most_steps = state["steps"]
        self._position = state["at"]
        self.restart_clock()

    def _affordable_steps(self) -> float:
        (first, began), (deadline, reserve), now = self._timed_from, self.limit, time.monotonic()
        pace = (now - began) / (self.step - first)
        return max(deadline - now - reserve * self.step, 0) / (pace + reserve)
