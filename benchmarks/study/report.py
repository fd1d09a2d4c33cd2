"""The study's table, and its plot of accuracy against training time."""

from pathlib import Path
from statistics import mean

from design import CASES, SEEDS, TRIALS, spec_of
from matplotlib import rc_context
from matplotlib.figure import Figure
from runner import Row


def finals(rows: list[Row], case: str) -> dict[str, list[Row]]:
    """Each label's latest run with each seed, in the order of the design."""
    rows = [row for row in rows if (row["case"], row["stage"]) == (case, "final")]
    latest = {(row["label"], row["spec"]["training"]["seed"]): row for row in rows}
    runs = {
        label: [row for row in latest.values() if row["label"] == label]
        for label in (*TRIALS, *CASES[case].extras)
    }
    return {label: found for label, found in runs.items() if found}


def trial_table(rows: list[Row]) -> str:
    """Top-1 in percent of each trial, in the order of the design."""

    def score(case: str, method: str, trial: dict) -> str:
        wanted = spec_of(CASES[case], "trial", method, trial, SEEDS[0])
        found = [row["top1"] for row in rows if (row["case"], row["spec"]) == (case, wanted)]
        return f"{100 * found[-1]:.1f}" if found else "–"

    lines = [
        [f"`{method}`", *(", ".join(score(case, method, t) for t in trials) for case in CASES)]
        for method, trials in TRIALS.items()
    ]
    return _markdown(["", *(case.title for case in CASES.values())], lines)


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
    lines = [[label, *(cells.get(label, "") for cells in columns.values())] for label in labels]
    return _markdown(["", *columns], lines)


def plot(rows: list[Row], file: Path) -> None:
    """A label has the same mark in every case. The bars span the seeds."""
    cases, marks = _by_case(rows), {}
    figure = Figure(figsize=(2 + 4 * len(cases), 4.5), layout="constrained")
    panels = figure.subplots(1, len(cases), squeeze=False)[0]
    handles = {}
    for axes, (title, labels) in zip(panels, cases.items(), strict=True):
        for label, runs in labels.items():
            number = marks.setdefault(label, len(marks))
            scores = [100 * run["top1"] for run in runs]
            handles[label] = axes.errorbar(
                mean(run["seconds"] for run in runs),
                mean(scores),
                (max(scores) - min(scores)) / 2,
                fmt=f"C{number % 10}{'os^'[number // 10]}",
            )
        axes.set_title(title, fontsize=10)
        axes.set(xlabel="Seconds of training", ylabel="Top-1 on test, %", xlim=0)
    figure.legend(handles.values(), handles, loc="outside right center", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hkd"}):
        figure.savefig(file, metadata={"Date": None})


def _by_case(rows: list[Row]) -> dict[str, dict[str, list[Row]]]:
    """The cases that have results, by their titles."""
    return {case.title: runs for name, case in CASES.items() if (runs := finals(rows, name))}


def _markdown(titles: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (titles, ["---"] * len(titles), *lines))
