"""What all phases of a job share while one device runs it, from its checkpoint on."""

import math

from hkd_core.host import Host
from hkd_core.memory import LIMITS, Memory
from hkd_core.team import Team
from hkd_core.training.checkpoints import Checkpoints
from hkd_core.training.forecast import Forecast
from hkd_core.training.plan import Plan
from hkd_core.training.scorer import Scorer


class Attempt:
    def __init__(self, host: Host, team: Team, max_minutes: float | None) -> None:
        self.host, self.team = team.view_of(host), team
        self.common_scratch = host.scratch
        """The same on all devices, unlike that of `self.host`."""
        self.checkpoints, self.plan = Checkpoints(self.host, team), Plan(self.host, team)
        self.memory = Memory(self.host.scratch, self.plan.choices.get(LIMITS, {}))
        self.deadline = self.checkpoints.began + 60 * (max_minutes or math.inf)
        self.forecast = Forecast(self.host, self.deadline)
        self.scorer = Scorer(self.host, team, self.checkpoints, self.memory, self.forecast.repeat)
