"""A job's metrics as CSV, and as TensorBoard's event files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

from hkd.resources import Metric
from hkd.spreadsheet import csv_text

_PLACE = ("seq", "kind", "phase", "epoch", "step")
_ROWS_AT_A_TIME = 1000


def value_names(metrics: Iterable[Metric]) -> list[str]:
    return list(dict.fromkeys(name for metric in metrics for name in metric.values))


def csv_chunks(metrics: Iterable[Metric], names: Sequence[str]) -> Iterator[str]:
    """A row for each step and epoch, with a column for each of `names`."""
    yield csv_text([[*_PLACE, *names]])
    rows = (
        [*(getattr(metric, field) for field in _PLACE), *map(metric.values.get, names)]
        for metric in metrics
    )
    while chunk := csv_text(islice(rows, _ROWS_AT_A_TIME)):
        yield chunk


def write_csv(metrics: Sequence[Metric], file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", encoding="utf-8", newline="") as out:
        out.writelines(csv_chunks(metrics, value_names(metrics)))


def write_tensorboard(metrics: Sequence[Metric], folder: Path) -> list[Path]:
    """A run for each phase, since each counts its steps from the start. Needs tensorboardX."""
    # Its SummaryWriter makes a new file each time, so a second export would show each point twice.
    from tensorboardX import RecordWriter
    from tensorboardX.proto.event_pb2 import Event

    files = {metric.phase: folder / metric.phase / "events.out.tfevents.hkd" for metric in metrics}
    for phase, file in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        with closing(RecordWriter(str(file.absolute()))) as records:
            records.write(Event(file_version="brain.Event:2").SerializeToString())
            for metric in (metric for metric in metrics if metric.phase == phase):
                event = Event(step=metric.step if metric.kind == "step" else metric.epoch)
                for name, value in metric.values.items():
                    event.summary.value.add(tag=f"{metric.kind}/{name}", simple_value=value)
                records.write(event.SerializeToString())
    return list(files.values())
