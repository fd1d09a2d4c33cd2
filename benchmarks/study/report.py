"""The study's table, and its plot of accuracy against training time."""

from collections import defaultdict
from pathlib import Path
from statistics import mean

from design import CASES
from matplotlib import rc_context
from matplotlib.figure import Figure
from runs import Row


def finals(rows: list[Row], case: str) -> dict[str, list[Row]]:
    """Each label's latest run with each seed, and its `cost`."""
    rows = [row for row in rows if (row["case"], row["stage"]) == (case, "final")]
    latest = {(row["label"], row["spec"]["training"]["seed"]): row for row in rows}
    runs = defaultdict(list)
    for (label, _), row in latest.items():
        runs[label].append(row | {"cost": cost(row, rows)})
    return runs


def cost(run: Row, rows: list[Row]) -> float | None:
    """Its time as a first job, with the teacher's pass, over that of `none` on its hardware."""
    beside = [row for row in rows if row["hardware"] == run["hardware"]]
    alone = [row["cpu_seconds"] for row in beside if row["label"] == "none"]
    # The first of these to run with a seed stores the teacher's outputs for the others.
    teaching = [row["teacher_seconds"] for row in beside if row["label"] in ("kd", "rsd", "sfkd")]
    if not (teaching and any(alone)):
        return None
    own = run["cpu_seconds"] - run["teacher_seconds"]
    return (own + max(teaching) * (run["label"] != "none")) / mean(alone)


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
            if not (costs := [run["cost"] for run in runs if run["cost"]]):
                continue
            scores = [100 * run["top1"] for run in runs]
            handles[label] = axes.errorbar(
                mean(costs),
                mean(scores),
                (max(scores) - min(scores)) / 2,
                fmt=f"C{number % 10}{'os^'[number // 10]}",
            )
        axes.set_title(title, fontsize=10)
        axes.set(xlabel="Training time over the student's alone", ylabel="Top-1 on test, %", xlim=0)
    figure.legend(handles.values(), handles, loc="outside right center", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hkd"}):
        figure.savefig(file, metadata={"Date": None})


def _by_case(rows: list[Row]) -> dict[str, dict[str, list[Row]]]:
    """The cases that have results, by their titles."""
    return {case.title: runs for name, case in CASES.items() if (runs := finals(rows, name))}
