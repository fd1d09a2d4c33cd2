"""The study's table, and its plot of accuracy against training time."""

from collections import defaultdict
from pathlib import Path
from statistics import mean

from design import CASES
from matplotlib import rc_context
from matplotlib.figure import Figure
from runs import Row


def finals(rows: list[Row], case: str) -> dict[str, list[Row]]:
    """Each label's latest run with each seed, timed as a first job: with the teacher's pass."""
    rows = [row for row in rows if (row["case"], row["stage"]) == (case, "final")]
    latest = {(row["label"], row["spec"]["training"]["seed"]): row for row in rows}
    # `kd` is the first to need each seed's outputs, and stores them for the others.
    teaching = max((row["teacher_seconds"] for row in rows if row["label"] == "kd"), default=0)
    runs = defaultdict(list)
    for (label, _), row in latest.items():
        seconds = row["cpu_seconds"] - row["teacher_seconds"] + teaching * (label != "none")
        runs[label].append(row | {"cpu_seconds": seconds})
    return runs


def table(rows: list[Row]) -> str:
    """Top-1 in percent: the mean, and half of the range over the seeds."""
    columns: dict[str, dict[str, str]] = {}
    for title, by_label in _by_case(rows).items():
        cells = columns[title] = {}
        for label, runs in by_label.items():
            if teacher := runs[0]["teacher_top1"]:
                cells["the teacher"] = f"{100 * teacher:.1f}"
            scores = [100 * run["top1"] for run in runs]
            spread = f" ± {(max(scores) - min(scores)) / 2:.1f}" if len(scores) > 1 else ""
            cells[label] = f"{mean(scores):.1f}{spread}"
    labels = dict.fromkeys(["the teacher", *(label for c in columns.values() for label in c)])
    lines = [["", *columns], ["---"] * (1 + len(columns))]
    lines += [[label, *(cells.get(label, "") for cells in columns.values())] for label in labels]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(rows: list[Row], file: Path) -> None:
    """A label has the same mark in every case. The bars span the seeds."""
    cases, marks = _by_case(rows), {}
    figure = Figure(figsize=(2 + 4 * len(cases), 4.5), layout="constrained")
    panels = figure.subplots(1, len(cases), squeeze=False)[0]
    handles = {}
    for axes, (title, labels) in zip(panels, cases.items(), strict=True):
        for label, runs in labels.items():
            number = marks.setdefault(label, len(marks))
            minutes = mean(run["cpu_seconds"] for run in runs) / 60
            scores = [100 * run["top1"] for run in runs]
            handles[label] = axes.errorbar(
                minutes,
                mean(scores),
                (max(scores) - min(scores)) / 2,
                fmt=f"C{number % 10}{'os^'[number // 10]}",
            )
        axes.set_title(title, fontsize=10)
        axes.set(xlabel="Minutes of one core", ylabel="Top-1 on test, %", xlim=0)
    figure.legend(handles.values(), handles, loc="outside right center", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hkd"}):
        figure.savefig(file, metadata={"Date": None})


def _by_case(rows: list[Row]) -> dict[str, dict[str, list[Row]]]:
    """The cases that have results, by their titles."""
    return {case.title: runs for name, case in CASES.items() if (runs := finals(rows, name))}
