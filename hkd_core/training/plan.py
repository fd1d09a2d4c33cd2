"""Choices made by probing. The first attempt's are kept, so that a resumed job makes the same."""

from collections.abc import Callable
from typing import Any

from hkd_core.host import Host
from hkd_core.team import Team

VERSION = 1


class Plan:
    def __init__(self, host: Host, team: Team) -> None:
        self._host, self._team = host, team
        self.choices: dict[str, Any] = {"version": VERSION} | (host.load_plan() or {})

    def choose[Choice](self, name: str, probe: Callable[[], Choice]) -> Choice:
        """`probe` runs on the first device alone, and returns something that JSON can hold."""
        if name not in self.choices:
            self.choices[name] = self._team.decide(probe)
            self._host.save_plan(self.choices)
        choice: Choice = self.choices[name]
        return choice
