"""Claiming a task, and the fence that lets only the latest claim write."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from hkd.resources import Failure
from hkd_store import events, folders, subjects, tasks, turns
from hkd_store.database import Clock, clock
from hkd_store.store import Store
from hkd_store.tables import JobRow, Kind, Lane, SweepRow, TaskRow, now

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
    devices: int

    @property
    def key(self) -> tuple[str, str]:
        """The primary key of the subject's row."""
        return self.project, self.subject


def claim(
    store: Store,
    lane: Lane,
    worker: str,
    devices: int = 1,
    busy: int = 0,
    siblings: Collection[str] = (),
) -> Lease | None:
    """Lease the task whose turn it is, of those that a worker with `devices` can run.

    If it needs any of the `busy` ones, lease none: smaller tasks would keep it waiting for ever.
    `siblings` are the workers of the same process.
    """
    _take_back_expired(store, lane, worker, siblings)
    offer = turns.Offer(lane, store.scope, devices)
    with store.database.read() as session:
        projects = turns.projects_in_order(session, offer)
    for project, is_limited in projects:
        # One transaction each, so that no claim holds two projects' locks.
        with store.database.write() as session:
            if task := turns.lock_next(session, offer, project, is_limited):
                fits = task.devices <= devices - busy
                return _lease(store, session, task, worker) if fits else None
    return None


def _take_back_expired(store: Store, lane: Lane, worker: str, siblings: Collection[str]) -> None:
    """Whether or not this worker could run them now: all that could may be busy for hours."""
    is_this_lanes = (TaskRow.worker == worker) & (TaskRow.lane == lane)
    expired = (
        select(TaskRow)
        .filter_by(state="running", scope=store.scope)
        .where(TaskRow.claimable_at <= Clock())
        # A process that has just thawed is about to renew what its other lanes hold.
        .where(is_this_lanes | TaskRow.worker.not_in([worker, *siblings]))
    )
    with store.database.read() as session:
        found = session.scalars(expired).all()
    for seen in found:
        with store.database.write() as session:
            subjects.lock_project(session, seen.project)
            still = expired.filter_by(id=seen.id).with_for_update(skip_locked=True, key_share=True)
            if task := session.scalar(still):
                _hand_back(store, session, task, VANISHED, crashed=True)


def _lease(store: Store, session: Session, task: TaskRow, worker: str) -> Lease:
    claimed_at = clock(session)
    task.state, task.worker, task.fence = "running", worker, task.fence + 1
    task.claimed_at, task.claimable_at = claimed_at, claimed_at + store.settings.lease_seconds
    if isinstance(job := subjects.of_task(session, task), JobRow):
        job.status, job.attempt = "running", job.attempt + 1
        job.phase, job.started_at = "preparing", job.started_at or now()
        events.add_status(session, job)
    return Lease(task.id, task.fence, task.project, task.kind, task.subject, task.devices)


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


def renew(store: Store, lease: Lease) -> bool:
    """Returns whether the task has been asked to pause."""
    with held(store, lease) as (session, task):
        task.claimable_at = clock(session) + store.settings.lease_seconds
        return bool(session.scalar(select(JobRow.pausing).filter_by(task_id=task.id)))


def stage(store: Store, lease: Lease, label: str) -> str:
    """A folder of this attempt's own, which is removed unless the attempt publishes it."""
    with held(store, lease) as (session, task):
        label = f"{lease.subject}-{lease.fence}-{label}"
        return folders.stage(session, lease.project, label, task.id)


def fail(store: Store, lease: Lease, failure: Failure) -> None:
    with held(store, lease, lock_project=True) as (session, task):
        tasks.fail(session, task, failure)


def hand_back(store: Store, lease: Lease, cause: str, *, crashed: bool) -> None:
    """Queue the task again, unless it is to pause or crashed too often. `cause` is a sentence."""
    with held(store, lease, lock_project=True) as (session, task):
        _hand_back(store, session, task, cause, crashed=crashed)


def _hand_back(store: Store, session: Session, task: TaskRow, cause: str, *, crashed: bool) -> None:
    if crashed:
        task.crashes += 1
        tasks.tally(session, task, "crashed")
    if task.crashes >= store.settings.max_crashes:
        message = f"It crashed {task.crashes} times in a row. {cause}"
        tasks.fail(session, task, Failure(code="crashed", message=message))
        return
    tasks.enqueue(task)
    folders.drop_staged(session, task.id)
    if isinstance(job := subjects.of_task(session, task), JobRow):
        job.status, job.progress = "queued", job.progress | {"eta_seconds": None}
        events.add_log(session, job, f"Attempt {job.attempt} ended. {cause}")
        if job.pausing:
            tasks.pause(session, task, job)
        else:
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
                task = subjects.lock_task(session, task_id)
                # Or a sweep that was cut short would have succeeded, on its first job.
                if isinstance(job := subjects.of_task(session, task), JobRow) and job.sweep:
                    session.get_one(SweepRow, (project, job.sweep)).cancelled = True
                tasks.cancel(session, task)
