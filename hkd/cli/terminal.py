"""Writing to a terminal or a pipe. Results go to standard output, progress to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain, zip_longest
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from hkd.wording import printable

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def plain(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def note(message: str) -> None:
    err.print(plain(message))


def warn(message: str, console: Console = err) -> None:
    console.print(plain(f"Warning: {message}", "yellow"))


def print_json(
    value: BaseModel | Sequence[BaseModel] | dict[str, Any] | list[dict[str, Any]],
) -> None:
    """In ASCII, which every encoding holds and no terminal obeys."""
    # The standard library indents in pure Python. A dict may hold a file's name that is not UTF-8.
    first = value[0] if isinstance(value, list) and value else value
    text = (
        json.dumps(value, indent=2)
        if isinstance(first, dict)
        else to_json(value, indent=2).decode()
    )
    print(re.sub(r"[^\0-~]+", lambda found: json.dumps(found[0])[1:-1], text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """No cell is cut or wrapped, so that ids can be copied and piped."""
    # rich's tables take a millisecond a row.
    table = [
        [printable("-" if it is None else str(it)) for it in row] for row in chain([header], rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip_longest(*table, fillvalue="")]

    def line(row: list[str]) -> str:
        cells = zip(row, widths, strict=False)
        return "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells).rstrip()

    out.print(Text(line(table[0]), "bold"))
    sys.stdout.write("".join(f"{line(row)}\n" for row in table[1:]))


def print_fields(**fields: object) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        if value is not None:
            out.print(plain(name.ljust(width + 2), "bold") + plain(value))


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes > 59 else f"{minutes}:{rest:02}"
    )
