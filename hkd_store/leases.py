"""Claiming a task, and the fence that lets only the latest claim write."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from hkd.resources import Failure
from hkd_store import events, folders, subjects, tasks
from hkd_store.database import Clock
from hkd_store.store import Store
from hkd_store.tables import JobRow, Kind, Lane, TaskRow, now

VANISHED = "Its worker stopped answering."


class LeaseLost(Exception):
    """The task was cancelled, deleted or claimed again."""


@dataclass(frozen=True)
class Lease:
    task_id: int
    fence: int
    project: str
    kind: Kind
    subject: str
    crashes: int

    @property
    def key(self) -> tuple[str, str]:
        """The primary key of the subject's row."""
        return self.project, self.subject


def claim(store: Store, lane: Lane, worker: str) -> Lease | None:
    """Lease the oldest task of the lane that is queued, or whose lease has expired."""
    while lease := _claim_next(store, lane, worker):
        if lease.crashes < store.settings.max_crashes:
            return lease
        try:
            fail(store, lease, _crashed(lease.crashes, VANISHED))
        except LeaseLost:
            continue
    return None


def _claim_next(store: Store, lane: Lane, worker: str) -> Lease | None:
    with store.database.write() as session:
        task = session.scalar(
            select(TaskRow)
            .filter_by(lane=lane, scope=store.scope)
            .where(TaskRow.claimable_at.is_not(None), TaskRow.claimable_at <= Clock())
            .order_by(TaskRow.created_at)
            .limit(1)
            .with_for_update(skip_locked=True, key_share=True)
        )
        if task is None:
            return None
        expired = task.state == "running"
        task.crashes += expired
        task.state, task.worker, task.fence = "running", worker, task.fence + 1
        _extend(store, session, task)
        folders.drop_staged(session, task.id)
        if isinstance(job := subjects.of_task(session, task), JobRow):
            if expired:
                events.add_log(session, job, f"Attempt {job.attempt} ended. {VANISHED}")
            job.status, job.attempt = "running", job.attempt + 1
            job.phase, job.started_at = "preparing", job.started_at or now()
            events.add_status(session, job)
        return Lease(task.id, task.fence, task.project, task.kind, task.subject, task.crashes)


@contextmanager
def held(
    store: Store, lease: Lease, *, lock_project: bool = False
) -> Iterator[tuple[Session, TaskRow]]:
    """A transaction that happens only if `lease` is still the task's latest claim."""
    with store.database.write() as session:
        if lock_project:
            subjects.lock_project(session, lease.project)
        task = session.scalar(
            select(TaskRow)
            .filter_by(id=lease.task_id, fence=lease.fence, state="running")
            .with_for_update(key_share=True)
        )
        if task is None:
            raise LeaseLost
        yield session, task


def renew(store: Store, lease: Lease) -> None:
    with held(store, lease) as (session, task):
        _extend(store, session, task)


def stage(store: Store, lease: Lease, label: str) -> str:
    """A folder of this attempt's own, which is removed unless the attempt publishes it."""
    with held(store, lease) as (session, task):
        label = f"{lease.subject}-{lease.fence}-{label}"
        return folders.stage(session, lease.project, label, task.id)


def fail(store: Store, lease: Lease, failure: Failure) -> None:
    with held(store, lease, lock_project=True) as (session, task):
        tasks.fail(session, task, failure)


def hand_back(store: Store, lease: Lease, cause: str, *, crashed: bool) -> None:
    """Queue the task again, unless it has now crashed too often. `cause` is a sentence."""
    with held(store, lease, lock_project=True) as (session, task):
        task.crashes += crashed
        if task.crashes >= store.settings.max_crashes:
            tasks.fail(session, task, _crashed(task.crashes, cause))
            return
        tasks.enqueue(task)
        folders.drop_staged(session, task.id)
        if isinstance(job := subjects.of_task(session, task), JobRow):
            job.status, job.progress = "queued", job.progress | {"eta_seconds": None}
            events.add_log(session, job, f"Attempt {job.attempt} ended. {cause}")
            events.add_status(session, job)


def cancel_scope(store: Store, scope: str) -> None:
    """Cancel the work of an embedded service that has gone, since nobody else will claim it."""
    live = select(TaskRow.project, TaskRow.id).where(
        TaskRow.scope == scope, TaskRow.state.in_(tasks.LIVE)
    )
    with store.database.read() as session:
        # Newest first, so that a job is cancelled before its dataset's end can fail it.
        found = session.execute(live.order_by(TaskRow.id.desc())).all()
    for project, task_id in found:
        with store.database.write() as session:
            subjects.lock_project(session, project)
            if session.execute(live.filter_by(id=task_id)).first():
                tasks.cancel(session, subjects.lock_task(session, task_id))


def _extend(store: Store, session: Session, task: TaskRow) -> None:
    task.claimable_at = session.scalars(select(Clock())).one() + store.settings.lease_seconds


def _crashed(crashes: int, cause: str) -> Failure:
    return Failure(code="crashed", message=f"It crashed {crashes} times in a row. {cause}")
