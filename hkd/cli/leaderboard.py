"""A sweep on the screen: its progress, and then its leaderboard."""

from collections.abc import Sequence
from pathlib import Path

from hkd.cli import summary
from hkd.cli.progress import Stages
from hkd.cli.terminal import note, out, plain, print_fields, print_json, print_table, warn
from hkd.client import FINISHED, Client
from hkd.sweeps import Entry, Sweep

_ENDED = (*FINISHED, "stopped")


def watch(client: Client, sweep: Sweep) -> Sweep:
    """The sweep once it has succeeded. Raises if it ends in another way."""
    told: set[str] = set()

    def tell(line: str) -> None:
        if line not in told:
            told.add(line)
            note(line)

    def show(sweep: Sweep) -> None:
        for student in sweep.dropped:
            tell(f"Dropped {student.student}. {student.reason}")
        ended = [it for it in sweep.leaderboard if it.status in _ENDED]
        for it in ended:
            tell(f"{it.job}, {_pair(it)}: {it.status}{_score(it)}. {it.note or ''}".rstrip())
        if sweep.waiting_for:
            stages.show("queued", detail=sweep.waiting_for.message)
        elif not sweep.jobs:
            stages.show("measuring")
        else:
            running = [_pair(it) + _score(it) for it in sweep.leaderboard if it.status == "running"]
            detail = "; ".join([f"{len(ended)} of {len(sweep.jobs)} jobs ended", *running])
            stages.show("training", len(ended), len(sweep.jobs), detail)

    with Stages() as stages:
        return client.wait(sweep, progress=show)


def print_sweep(sweep: Sweep, as_json: bool, files: Sequence[Path] = ()) -> None:
    if as_json:
        print_json(sweep)
    else:
        _print_in_words(sweep)
        if files:
            summary.print_files(list(files))
    if files:
        summary.warn_of_leftovers(list(files))


def _print_in_words(sweep: Sweep) -> None:
    print_fields(
        id=sweep.id,
        status=sweep.status,
        waiting=sweep.waiting_for and sweep.waiting_for.message,
        error=sweep.error and sweep.error.message,
        measured=sweep.file and f"{sweep.file} on {sweep.hardware}",
        best=sweep.best,
    )
    if sweep.leaderboard:
        out.print()
        header = ["job", "student", "method", "status", f"val_{sweep.metric}", "MB", "GMACs", "ms"]
        print_table([*header, ""], (_row(it, sweep.best) for it in sweep.leaderboard))
    for it in sweep.leaderboard:
        if it.note and it.status != "stopped":
            warn(f"{it.job}: {it.note}", out)
    for student in sweep.dropped:
        out.print(plain(f"Dropped {student.student}. {student.reason}"))


def _row(it: Entry, best: str | None) -> list[object]:
    marks = {"best": it.job == best, "Pareto": it.pareto, "over budget": not it.within_budget}
    return [
        *(it.job, it.student, it.method, it.status),
        None if it.score is None else f"{it.score:.3f}",
        *(f"{it.megabytes:.2f}", f"{it.gmacs:.3f}", f"{it.latency_ms:.2f}"),
        ", ".join(mark for mark, applies in marks.items() if applies),
    ]


def _pair(it: Entry) -> str:
    return f"{it.student} alone" if it.method == "none" else f"{it.student} by {it.method}"


def _score(it: Entry) -> str:
    return "" if it.score is None else f" at {it.score:.3f} on val"
