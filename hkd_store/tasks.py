"""A task's life apart from leases: it is added, waits for what it needs, and ends once.

Callers hold the project's lock, and that of any task they pass.
"""

from collections.abc import Collection
from typing import Literal

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from hkd.errors import Conflict, HkdError, listing
from hkd.resources import Failure
from hkd.spec import parse_spec
from hkd_store import events, folders, inputs, subjects
from hkd_store.tables import (
    DatasetRow,
    DependencyRow,
    JobRow,
    Kind,
    Lane,
    ModelRow,
    Subject,
    TaskRow,
    now,
)

LANES: dict[Kind, Lane] = {"ingest": "light", "check_model": "light", "train": "training"}
LIVE = ("waiting", "queued", "running")


def add(
    session: Session,
    project: str,
    kind: Kind,
    subject: str,
    scope: str,
    needs: Collection[int] = (),
) -> TaskRow:
    task = TaskRow(
        project=project, kind=kind, subject=subject, lane=LANES[kind], scope=scope, state="waiting"
    )
    session.add(task)
    session.flush()
    session.add_all(DependencyRow(project=project, task_id=task.id, needs_id=id) for id in needs)
    if not _is_blocked(session, task):
        enqueue(task)
    return task


def enqueue(task: TaskRow) -> None:
    task.state, task.claimable_at, task.worker = "queued", 0, None


def succeed(session: Session, task: TaskRow) -> None:
    _end(session, task, "succeeded")
    for dependant in _waiting_for(session, task):
        if _is_blocked(session, dependant):
            continue
        job = session.get_one(JobRow, (dependant.project, dependant.subject))
        try:
            # Now rather than at its claim, which may be a day of training away.
            spec = parse_spec(job.request)
            job.spec = (
                inputs.gather(session, job.project, spec).resolve(spec).model_dump(mode="json")
            )
        except HkdError as error:
            fail(session, dependant, Failure(code=error.code, message=error.message))
        else:
            enqueue(dependant)
            events.add_status(session, job)


def fail(session: Session, task: TaskRow, failure: Failure) -> None:
    subject = _end(session, task, "failed", failure)
    for dependant in _waiting_for(session, task):
        message = f"The {subject.noun} {subject.id} could not be read. {failure.message}"
        fail(session, dependant, Failure(code=f"{subject.noun}_failed", message=message))


def cancel(session: Session, task: TaskRow) -> None:
    """Takes effect at once: a worker that runs the task finds its lease gone, and stops."""
    if task.kind == "train":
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


def _end(
    session: Session,
    task: TaskRow,
    state: Literal["succeeded", "failed", "cancelled"],
    failure: Failure | None = None,
) -> Subject:
    task.state, task.claimable_at = state, None
    session.execute(delete(DependencyRow).filter_by(task_id=task.id))
    folders.drop_staged(session, task.id)
    subject = subjects.of_task(session, task)
    subject.error = failure.model_dump() if failure else None
    if isinstance(subject, DatasetRow | ModelRow):
        subject.status = "ready" if state == "succeeded" else "failed"
        folders.drop(session, subject.upload)
        subject.upload = None
    elif isinstance(subject, JobRow):
        subject.status, subject.finished_at = state, now()
        subject.progress = subject.progress | {"eta_seconds": None}
        events.add_status(session, subject)
    return subject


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
        .where(DependencyRow.needs_id == task.id, TaskRow.state == "waiting")
    )
    return list(session.scalars(query))
