"""A task's life apart from leases: it is added, waits for what it needs, pauses and ends.

Callers hold the project's lock, and that of any task they pass.
"""

from collections.abc import Collection
from typing import Literal

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from hkd.errors import Conflict, HkdError, listing
from hkd.resources import Failure
from hkd.spec import parse_spec
from hkd_store import deliveries, events, folders, inputs, lineup, subjects
from hkd_store.tables import (
    DatasetRow,
    DependencyRow,
    JobRow,
    Kind,
    Lane,
    ModelRow,
    Outcome,
    Subject,
    SweepRow,
    TallyRow,
    TaskRow,
    now,
)

LANES: dict[Kind, Lane] = {
    "ingest": "light",
    "check_model": "light",
    "screen": "training",
    "train": "training",
    "export": "light",
}
LIVE = ("waiting", "queued", "running", "paused")
RESUMABLE = ("paused", "failed", "cancelled")


def add(
    session: Session,
    project: str,
    kind: Kind,
    subject: str,
    scope: str,
    needs: Collection[int] = (),
    *,
    priority: int = 0,
    devices: int = 1,
    held: bool = False,
) -> TaskRow:
    """One that is `held` waits until its sweep queues it."""
    task = TaskRow(
        project=project,
        kind=kind,
        subject=subject,
        lane=LANES[kind],
        scope=scope,
        state="waiting",
        rank=-priority,
        devices=devices,
    )
    session.add(task)
    session.flush()
    _depend(session, task, needs)
    if not held and not _is_blocked(session, task):
        enqueue(task)
    return task


def enqueue(task: TaskRow) -> None:
    task.state, task.claimable_at, task.worker, task.queued_at = "queued", 0, None, now()


def pause(session: Session, task: TaskRow, job: JobRow) -> None:
    """Of a job that no worker runs. It keeps its hold on what it needs."""
    task.state, task.claimable_at, task.worker = "paused", None, None
    job.status, job.pausing = "paused", False
    events.add_status(session, job)
    advance_sweep(session, job)


def resume(session: Session, task: TaskRow, job: JobRow, scope: str, held: bool = False) -> None:
    """Of a job that is paused, failed or cancelled. One that is `held` waits, as in `add`."""
    if task.state != "paused":
        _depend(session, task, inputs.gather(session, job.project, parse_spec(job.spec)).task_ids)
        events.reopen(session, job)
    task.state, task.scope, task.crashes = "waiting", scope, 0
    job.status, job.error, job.finished_at = "queued", None, None
    if not held and not _is_blocked(session, task):
        _release(session, task, job)
    events.add_status(session, job)


def restart(session: Session, task: TaskRow, scope: str, needs: Collection[int]) -> None:
    """Of a sweep's own task that has failed or was cancelled."""
    task.state, task.scope, task.crashes = "waiting", scope, 0
    _depend(session, task, needs)
    if not _is_blocked(session, task):
        enqueue(task)


def succeed(session: Session, task: TaskRow) -> None:
    _end(session, task, "succeeded")
    for dependant in _waiting_for(session, task):
        if dependant.state == "paused" or _is_blocked(session, dependant):
            continue
        if dependant.kind == "screen":
            enqueue(dependant)
            continue
        job = session.get_one(JobRow, (dependant.project, dependant.subject))
        try:
            _release(session, dependant, job)
        except HkdError as error:
            fail(session, dependant, Failure(code=error.code, message=error.message))
        else:
            events.add_status(session, job)


def fail(session: Session, task: TaskRow, failure: Failure) -> None:
    subject = _end(session, task, "failed", failure)
    for dependant in _waiting_for(session, task):
        message = f"The {subject.noun} {subject.id} could not be read. {failure.message}"
        fail(session, dependant, Failure(code=f"{subject.noun}_failed", message=message))


def cancel(session: Session, task: TaskRow) -> None:
    """Takes effect at once: a worker that runs the task finds its lease gone, and stops."""
    if task.kind in ("screen", "train", "export"):
        _end(session, task, "cancelled")
    else:
        message = "The command that sent it was interrupted. Send it again."
        fail(session, task, Failure(code="interrupted", message=message))


def delete_with_subject(session: Session, task: TaskRow, subject: Subject) -> None:
    needing = session.scalars(
        select(TaskRow.subject)
        .join(DependencyRow, DependencyRow.task_id == TaskRow.id)
        .where(DependencyRow.needs_id == task.id)
    ).all()
    if needing:
        raise Conflict(
            "in_use",
            f"id: {subject.id} is needed by {listing(needing)}. "
            "Cancel those jobs, or wait for them to end.",
        )
    if task.state in LIVE:
        cancel(session, task)
    session.delete(subject)
    session.flush()
    session.delete(task)


def tally(session: Session, task: TaskRow, outcome: Outcome, code: str = "") -> None:
    key = {"project": task.project, "kind": task.kind, "outcome": outcome, "code": code}
    if row := session.get(TallyRow, key):
        row.total += 1
    else:
        session.add(TallyRow(**key, total=1))


def _depend(session: Session, task: TaskRow, needs: Collection[int]) -> None:
    session.add_all(
        DependencyRow(project=task.project, task_id=task.id, needs_id=id) for id in needs
    )


def _release(session: Session, task: TaskRow, job: JobRow) -> None:
    """Queue a job that has all that it needs."""
    # Now rather than at its claim, which may be a day of training away. Once it has run, its
    # checkpoint depends on its defaults.
    if job.attempt == 0:
        spec = parse_spec(job.request)
        job.spec = inputs.gather(session, job.project, spec).resolve(spec).model_dump(mode="json")
    enqueue(task)


def _end(
    session: Session,
    task: TaskRow,
    state: Literal["succeeded", "failed", "cancelled"],
    failure: Failure | None = None,
) -> Subject:
    task.state, task.claimable_at = state, None
    session.execute(delete(DependencyRow).filter_by(task_id=task.id))
    folders.drop_staged(session, task.id)
    tally(session, task, state, failure.code if failure else "")
    subject = subjects.of_task(session, task)
    subject.error = failure.model_dump() if failure else None
    if isinstance(subject, DatasetRow | ModelRow):
        subject.status = "ready" if state == "succeeded" else "failed"
        folders.drop(session, subject.upload)
        subject.upload = None
    elif isinstance(subject, JobRow):
        subject.status, subject.pausing, subject.finished_at = state, False, now()
        subject.progress = subject.progress | {"eta_seconds": None}
        deliveries.announce(session, task.project, events.add_status(session, subject))
        advance_sweep(session, subject)
    elif isinstance(subject, SweepRow):
        subject.places, subject.cancelled, subject.screened_at = 0, state == "cancelled", now()
    return subject


def advance_sweep(session: Session, job: JobRow) -> None:
    for other, task in lineup.advance(session, job.project, job.sweep) if job.sweep else ():
        enqueue(task)
        events.add_status(session, other)


def _is_blocked(session: Session, task: TaskRow) -> bool:
    unmet = (
        select(TaskRow.id)
        .join(DependencyRow, DependencyRow.needs_id == TaskRow.id)
        .where(DependencyRow.task_id == task.id, TaskRow.state != "succeeded")
    )
    return session.scalar(unmet.limit(1)) is not None


def _waiting_for(session: Session, task: TaskRow) -> list[TaskRow]:
    query = (
        select(TaskRow)
        .join(DependencyRow, DependencyRow.task_id == TaskRow.id)
        .where(DependencyRow.needs_id == task.id, TaskRow.state.in_(("waiting", "paused")))
    )
    return list(session.scalars(query))
