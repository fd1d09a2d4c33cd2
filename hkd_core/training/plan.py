"""Choices made by probing. The first attempt's are kept, so that a resumed job makes the same."""

from collections.abc import Callable
from typing import Any, TypeVar

from hkd_core.host import Host

VERSION = 1
Choice = TypeVar("Choice")


class Plan:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._choices: dict[str, Any] = host.load_plan() or {"version": VERSION}

    def choose(self, name: str, probe: Callable[[], Choice]) -> Choice:
        """`probe` returns something that JSON can hold."""
        if name not in self._choices:
            self._choices[name] = probe()
            self._host.save_plan(self._choices)
        choice: Choice = self._choices[name]
        return choice
