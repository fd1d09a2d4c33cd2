"""Writing to a terminal or a pipe. Results go to standard output, progress to standard error."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from rich.console import Console
from rich.table import Table
from rich.text import Text

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def plain(value: object, style: str = "") -> Text:
    """One line that a terminal shows and does not obey: class and file names are anyone's text."""
    shown = (char if char.isprintable() else ascii(char)[1:-1] for char in str(value))
    return Text("".join(shown), style)


def note(message: str) -> None:
    err.print(plain(message))


def warn(message: str, console: Console = err) -> None:
    console.print(plain(f"Warning: {message}", "yellow"))


def print_json(value: BaseModel | Iterable[BaseModel] | dict[str, Any]) -> None:
    if isinstance(value, BaseModel):
        print(json.dumps(value.model_dump(mode="json"), indent=2))
    elif isinstance(value, dict):
        print(json.dumps(value, indent=2))
    else:
        print(json.dumps([item.model_dump(mode="json") for item in value], indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """No cell is cut or wrapped, so that ids can be copied and piped."""
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(plain("-" if cell is None else cell) for cell in row))
    for line in out.render_lines(table, out.options.update(width=10_000), pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        out.print(text)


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
