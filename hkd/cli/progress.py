"""Progress as one live bar a stage in a terminal, and as occasional plain lines elsewhere."""

import time
from typing import Self

from rich.filesize import decimal
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TaskID, TextColumn
from rich.table import Column
from rich.text import Text

from hkd.cli.terminal import err, note, plain

_SECONDS_BETWEEN_LINES = 30


class _Detail(ProgressColumn):
    def render(self, task: Task) -> Text:
        return plain(task.fields["detail"])


class Stages:
    """Stages follow one another: showing a new one completes the one before."""

    def __init__(self) -> None:
        self._live = err.is_terminal and not err.is_dumb_terminal
        self._bars = Progress(
            TextColumn("{task.description:<10}", markup=False),
            BarColumn(bar_width=30),
            _Detail(Column(no_wrap=True)),
            console=err,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._tasks: dict[str, TaskID] = {}
        self._stage = ""
        self._last_line = 0.0

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self._complete()
        if self._live:
            self._bars.stop()

    def show(
        self, stage: str, done: int = 0, total: int = 0, detail: str = "", milestone: bool = False
    ) -> None:
        """`total` is 0 when unknown. A `milestone` always gets its line in a log."""
        begins = stage != self._stage
        if begins:
            self._complete()
            self._stage = stage
        if stage not in self._tasks:
            self._tasks[stage] = self._bars.add_task(stage, total=None, detail=detail)
        self._bars.update(self._tasks[stage], completed=done, total=total or None, detail=detail)
        overdue = time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        if not self._live and (begins or milestone or overdue):
            self._last_line = time.monotonic()
            note(f"{stage}: {detail}" if detail else stage)

    def uploading(self, done: int, total: int) -> None:
        self.show("uploading", done, total, f"{decimal(done)} of {decimal(total)}", done == total)

    def _complete(self) -> None:
        if self._stage:
            self._bars.update(self._tasks[self._stage], completed=1, total=1)
