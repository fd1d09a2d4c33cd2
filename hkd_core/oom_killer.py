"""Tells a kill by Linux for want of memory from any other: to the parent, both are a SIGKILL."""

import math
import re
import time
from contextlib import suppress
from pathlib import Path

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
MACHINE = Path("/proc/vmstat")
# The kernel counts a kill at once, but a large process takes a while to end.
RECENT_SECONDS = 20


class OomKiller:
    """Ask every few seconds, so that an old kill of another process is not taken for a new one."""

    def __init__(self) -> None:
        self._kills, self._struck_at = _kills(), -math.inf

    def has_just_struck(self) -> bool:
        if (kills := _kills()) > self._kills:
            self._kills, self._struck_at = kills, time.monotonic()
        return time.monotonic() - self._struck_at < RECENT_SECONDS


def _kills() -> int:
    for file in _counters():
        with suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)$", file.read_text(), re.MULTILINE):
                return int(found[1])
    return 0


def _counters() -> list[Path]:
    """The narrowest first. A container may have its own cgroup at the root, whatever its name."""
    files = []
    with suppress(OSError):
        groups = dict(line.split(":", 2)[1:] for line in MEMBERSHIP.read_text().splitlines())
        version_1 = "memory" in groups
        root = CGROUPS / "memory" if version_1 else CGROUPS
        own = root / groups.get("memory" if version_1 else "", "").lstrip("/")
        name = "memory.oom_control" if version_1 else "memory.events"
        files = [own / name, root / name]
    return [*files, MACHINE]
