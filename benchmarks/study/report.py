"""The study's table, and its plot of accuracy against training time."""

from collections import defaultdict
from pathlib import Path
from statistics import mean

from design import CASES
from matplotlib import rc_context
from matplotlib.figure import Figure
from runs import Row

# These run the teacher themselves, so their own time includes it.
UNSTORED = ("none", "fitnet", "reviewkd", "fbt", "fcfd", "pat, no AFP", "pat, no AFP or RAA")


def finals(rows: list[Row], case: str) -> dict[str, list[Row]]:
    """Each label's latest run with each seed, timed as a first job: with the teacher's pass."""
    passes, runs = {}, defaultdict(dict)
    for row in (row for row in rows if row["case"] == case):
        seed = row["spec"]["training"]["seed"]
        if row["stage"] == "pass":
            passes[seed] = row["cpu_seconds"]
        elif row["stage"] == "final":
            seconds = row["cpu_seconds"] + (0 if row["label"] in UNSTORED else passes[seed])
            runs[row["label"]][seed] = row | {"cpu_seconds": seconds}
    return {label: list(by_seed.values()) for label, by_seed in runs.items()}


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
