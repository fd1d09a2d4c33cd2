"""A sweep on the screen: its progress, and then its leaderboard."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from hkd.cli import summary
from hkd.cli.progress import Stages
from hkd.cli.terminal import note, out, plain, print_fields, print_json, print_table, warn
from hkd.client import FINISHED, Client
from hkd.sweeps import Entry, Sweep

_ENDED = (*FINISHED, "stopped")


def watch(client: Client, sweep: Sweep) -> Sweep:
    """The sweep once it has succeeded. Raises if it ends in another way."""
    # Each is done once, however often the sweep is shown.
    tell = cache(note)
    introduce = cache(lambda job_id: summary.note_augmentation(client.job(job_id).spec))

    def show(sweep: Sweep) -> None:
        for student in sweep.dropped:
            tell(f"Dropped {student.student}. {student.reason}")
        if not sweep.jobs:
            wait = sweep.waiting_for
            stages.show("queued" if wait else "measuring", detail=wait.message if wait else "")
            return
        introduce(sweep.jobs[0])
        ended = [it for it in sweep.leaderboard if it.status in _ENDED]
        for it in ended:
            tell(f"{it.job}, {_pair(it)}: {it.status}{_score(it)}. {it.note or ''}".rstrip())
        parts = [f"{len(ended)} of {len(sweep.jobs)} jobs ended"]
        parts += [
            f"{_pair(it)} ({summary.stage(client.job(it.job))}){_score(it)}"
            for it in sweep.leaderboard
            if it.status == "running"
        ]
        if sweep.waiting_for or sweep.status == "paused":
            parts.append(sweep.waiting_for.message if sweep.waiting_for else "the rest are paused")
        stages.show("training", len(ended), len(sweep.jobs), "; ".join(parts))

    with Stages() as stages:
        return client.wait(sweep, progress=show)


def print_sweep(client: Client, sweep: Sweep, as_json: bool, files: Sequence[Path] = ()) -> None:
    if as_json:
        print_json(sweep)
    else:
        _print_in_words(sweep)
        if sweep.best:
            out.print()
            out.print(plain(f"The best is {sweep.best}.", "bold"))
            summary.print_result(client.job(sweep.best))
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
        *(it.job, it.student, it.method + _options(it), it.status),
        None if it.score is None else f"{it.score:.3f}",
        *(f"{it.megabytes:.2f}", f"{it.gmacs:.3f}", f"{it.latency_ms:.2f}"),
        ", ".join(mark for mark, applies in marks.items() if applies),
    ]


def _pair(it: Entry) -> str:
    way = "alone" if it.method == "none" else f"by {it.method}"
    return f"{it.student} {way}{_options(it)}"


def _options(it: Entry) -> str:
    return "".join(f" {name}={json.dumps(value)}" for name, value in it.options.items())


def _score(it: Entry) -> str:
    return "" if it.score is None else f" at {it.score:.3f} on val"
