"""Warnings that name files, and stay short however many there are."""

from collections import Counter, defaultdict

_SHOWN = 20
_LONGEST = 300


class Notes:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._names: dict[str, list[str]] = defaultdict(list)

    def add(self, topic: str, name: str) -> None:
        """Note one more case of `topic`, a fixed text."""
        self._counts[topic] += 1
        names = self._names[topic]
        # The first in sorted order, so that the order of an archive does not matter.
        names.append(printable(name))
        names.sort()
        del names[_SHOWN:]

    def warnings(self, shown: int = _SHOWN) -> list[str]:
        lines = []
        for topic in sorted(self._names):
            names = self._names[topic][:shown]
            more = self._counts[topic] - len(names)
            lines.append(f"{topic}: {', '.join(names)}" + (f" and {more:,} more" if more else ""))
        return lines


def printable(name: str) -> str:
    """A user's text for a message: short, and without control characters."""
    if len(name) > _LONGEST:
        name = f"{name[: _LONGEST // 2]}…{name[-_LONGEST // 2 :]}"
    return name if name.isprintable() else repr(name)[1:-1]
