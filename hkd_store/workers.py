"""The register of workers. An entry lapses, as a lease does, unless its worker renews it."""

from collections import defaultdict

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from hkd.team import Assignment, Worker
from hkd_store.database import Clock, clock
from hkd_store.store import Store
from hkd_store.tables import TaskRow, WorkerRow

_ALIVE = WorkerRow.alive_until > Clock()


def register(store: Store, worker: Worker) -> None:
    with store.database.write() as session:
        until = clock(session) + store.settings.lease_seconds
        fields = worker.model_dump(exclude={"running"})
        session.merge(WorkerRow(**fields, scope=store.scope, alive_until=until))


def leave(store: Store, name: str) -> None:
    with store.database.write() as session:
        session.execute(delete(WorkerRow).filter_by(name=name))


def forget_dead(store: Store) -> None:
    # Long after it has lapsed, so as not to delete an entry under a late renewal.
    with store.database.write() as session:
        session.execute(delete(WorkerRow).where(WorkerRow.alive_until < Clock() - 3600))


def alive(store: Store) -> list[Worker]:
    running: defaultdict[str | None, list[Assignment]] = defaultdict(list)
    with store.database.read() as session:
        for task in session.scalars(select(TaskRow).filter_by(state="running")):
            running[task.worker].append(Assignment(project=task.project, subject=task.subject))
        rows = session.scalars(select(WorkerRow).where(_ALIVE)).all()
    return [Worker.model_validate(vars(row) | {"running": running[row.name]}) for row in rows]


def count_processes(session: Session, scope: str) -> int:
    """The workers of one process, one for each GPU, share a disk."""
    starts = select(WorkerRow.host, WorkerRow.started_at).where(_ALIVE, WorkerRow.scope == scope)
    return len(session.execute(starts.distinct()).all())


def most_devices(session: Session) -> dict[str, int]:
    """Of any one worker, in each scope that has one."""
    query = select(WorkerRow.scope, func.max(WorkerRow.devices)).where(_ALIVE)
    return dict(session.execute(query.group_by(WorkerRow.scope)).all())
