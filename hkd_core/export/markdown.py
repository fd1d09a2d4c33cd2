"""Markdown in which anyone's text stays text."""

import re
from collections.abc import Iterable, Sequence

from hkd.wording import printable

_ACTIVE = re.compile(
    r"""
    [\\`*\[\]<>&|~$@#{}]
    | (?<![^\W_])_ | _(?![^\W_])  # inside a word, an underscore is no emphasis
    | :(?=\S) | (?<=www)\.        # bare links and :emoji:
    """,
    re.VERBOSE | re.IGNORECASE,
)


def text(value: object) -> str:
    """For a table's cell, or for the rest of a line that words of our own begin."""
    return _ACTIVE.sub(r"\\\g<0>", printable(str(value)))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(text, row))} |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)
