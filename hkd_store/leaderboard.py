"""A sweep as users see it. It is worked out from its jobs when asked, so it is never stale."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, load_only

from hkd.resources import Failure, JobStatus, Result, Wait
from hkd.sweeps import Entry, Footprint, Screening, Sweep, SweepSpec, parse_sweep
from hkd_store import waits
from hkd_store.tables import Document, JobRow, SweepRow, TaskRow

_READ = ("task_id", "status", "spec", "result", "curve", "stopped", "error", "finished_at")


def jobs_of(session: Session, sweep: SweepRow) -> Sequence[JobRow]:
    query = select(JobRow).filter_by(project=sweep.project, sweep=sweep.id)
    columns = load_only(*(getattr(JobRow, name) for name in _READ))
    return session.scalars(query.options(columns).order_by(JobRow.task_id)).all()


def show(session: Session, row: SweepRow) -> Sweep:
    spec = parse_sweep(row.request)
    sweep = Sweep(id=row.id, status="running", spec=spec, created_at=row.created_at)
    if row.screened_at is None:
        if session.get_one(TaskRow, row.task_id).state in ("waiting", "queued"):
            sweep.status = "queued"
            sweep.waiting_for = waits.explain(session, [row.task_id]).get(row.task_id)
        return sweep
    jobs = jobs_of(session, row)
    if row.screening:
        screening = Screening.model_validate(row.screening)
        sweep.file, sweep.hardware = screening.file, screening.hardware
        sweep.dropped = screening.dropped
    sweep.jobs = [job.id for job in jobs]
    sweep.metric = jobs[0].spec["training"]["metric"] if jobs else None
    entries = [entry(row, spec, job) for job in jobs]
    for it, job in zip(entries, jobs, strict=True):
        it.options = _own_options(job, jobs)
    sweep.leaderboard, sweep.waiting_for = rank(entries), _waiting_for(session, jobs)
    sweep.best = next((it.job for it in sweep.leaderboard if it.can_win), None)
    sweep.status = _status(row, sweep.leaderboard)
    if all(ends := [job.finished_at for job in jobs]):
        sweep.finished_at = max([row.screened_at, *filter(None, ends)])
    if sweep.status == "failed":
        sweep.error = Failure.model_validate(row.error)
    return sweep


def conclude(row: SweepRow, jobs: Sequence[JobRow]) -> None:
    """Once all its jobs have ended. Deleting any of them afterwards does not change its status."""
    spec = parse_sweep(row.request)
    entries = [entry(row, spec, job) for job in jobs]
    cancelled = [it.status == "cancelled" for it in entries]
    # The jobs of a cancelled sweep may have been resumed, one by one.
    row.cancelled = any(cancelled) if row.cancelled else all(cancelled)
    row.error = None if any(it.can_win for it in entries) else _no_winner(entries).model_dump()


def is_stopped(job: JobRow) -> bool:
    """As a clear loser."""
    return job.status == "cancelled" and bool(job.stopped)


def entry(sweep: SweepRow, spec: SweepSpec, job: JobRow) -> Entry:
    stopped = is_stopped(job)
    shown = Entry(
        **sweep.footprints[job.id],
        job=job.id,
        student=job.spec["student"]["name"],
        method=job.spec["method"]["name"],
        status="stopped" if stopped else job.status,
        score=job.curve[-1]["score"] if job.curve else None,
        note=job.stopped if stopped else job.error["message"] if job.error else None,
    )
    if job.result:
        _take_result(shown, Result.model_validate(job.result), Screening(**sweep.screening or {}))
        if excess := spec.budget.excess(shown.megabytes, shown.gmacs, shown.latency_ms):
            shown.within_budget, shown.note = False, excess
    return shown


def rank(entries: list[Entry]) -> list[Entry]:
    """Marks the Pareto front. Of equal scores, the faster and then the smaller is ahead."""
    finished = [it for it in entries if it.status == "succeeded"]
    for it in finished:
        it.pareto = not any(_dominates(other, it) for other in finished)
    return sorted(entries, key=lambda it: (it.status != "succeeded", *_costs(it)))


def is_no_larger(one: Footprint, other: Footprint) -> bool:
    return one.latency_ms <= other.latency_ms and one.megabytes <= other.megabytes


def _own_options(job: JobRow, jobs: Sequence[JobRow]) -> Document:
    def names(it: JobRow) -> tuple[str, str]:
        return it.spec["student"]["name"], it.spec["method"]["name"]

    own = job.spec["student"] | job.spec["method"]
    others = [it.spec["student"] | it.spec["method"] for it in jobs if names(it) == names(job)]
    return {key: value for key, value in own.items() if any(it.get(key) != value for it in others)}


def _waiting_for(session: Session, jobs: Sequence[JobRow]) -> Wait | None:
    if any(job.status == "running" for job in jobs):
        return None
    queued = [job.task_id for job in jobs if job.status == "queued"]
    return next(
        (it for it in waits.explain(session, queued).values() if it.reason != "sweep"), None
    )


def _costs(it: Entry) -> tuple[float, float, float]:
    return -(it.score or 0), it.latency_ms, it.megabytes


def _dominates(one: Entry, other: Entry) -> bool:
    return is_no_larger(one, other) and _costs(one) < _costs(other)


def _take_result(shown: Entry, result: Result, screening: Screening) -> None:
    """The screening's latency stays where it can: it was taken beside the other students'."""
    if result.validation is not None:
        shown.score = result.validation
    if (file := next((it for it in result.files if it.name == screening.file), None)) is None:
        return
    shown.megabytes = file.bytes / 1e6
    if file.validation is not None:
        shown.score = file.validation
        # Which of a quantised file's layers stay in float depends on its training.
        if result.hardware == screening.hardware:
            shown.latency_ms = file.latency_ms
    if file.degraded:
        shown.note = f"{file.name} scores more than a point below the float student."


def _status(sweep: SweepRow, entries: list[Entry]) -> JobStatus:
    statuses = {it.status for it in entries}
    if statuses & {"queued", "running"}:
        return "running"
    if "paused" in statuses:
        return "paused"
    if sweep.cancelled:
        return "cancelled"
    return "failed" if sweep.error else "succeeded"


def _no_winner(entries: list[Entry]) -> Failure:
    notes = [f"{it.job} ({it.student}): {it.note}" for it in entries if it.note]
    cause = notes[0] if notes else "Its jobs were cancelled or deleted."
    return Failure(code="no_winner", message=f"No job has succeeded within the budget. {cause}")
