"""The state of the whole service in figures. They come from the database, so any process agrees."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select

from hkd_store import tasks
from hkd_store.store import Store
from hkd_store.tables import DeliveryRow, EventRow, JobRow, TallyRow, TaskRow


@dataclass(frozen=True)
class Census:
    live: dict[tuple[str, str, str], int]
    """Tasks by project, kind and state."""
    oldest_queued: dict[tuple[str, str], datetime]
    """By project and kind."""
    tallies: Sequence[TallyRow]
    images_per_second: dict[str, float]
    """By project: the sum of its training jobs' latest measurements."""
    deliveries: dict[tuple[str, str], int]
    """By project and status."""


_GROUP = (TaskRow.project, TaskRow.kind, TaskRow.state)
_LIVE = (
    select(*_GROUP, func.count(), func.min(TaskRow.queued_at))
    .where(TaskRow.state.in_(tasks.LIVE))
    .group_by(*_GROUP)
)
_LATEST_METRIC = (
    select(EventRow.data)
    .where(EventRow.project == JobRow.project, EventRow.job_id == JobRow.id)
    .where(EventRow.type == "metric")
    .order_by(EventRow.seq.desc())
    .limit(1)
)
_RUNNING = (
    select(JobRow.project, JobRow.phase, _LATEST_METRIC.scalar_subquery())
    .join(TaskRow, TaskRow.id == JobRow.task_id)
    .where(TaskRow.state == "running")
)
_DELIVERIES = select(DeliveryRow.project, DeliveryRow.status, func.count()).group_by(
    DeliveryRow.project, DeliveryRow.status
)


def take(store: Store) -> Census:
    with store.database.read() as session:
        live = session.execute(_LIVE).all()
        rates: dict[str, float] = {}
        for project, phase, metric in session.execute(_RUNNING):
            if metric and metric["phase"] == phase:
                rate = metric["values"].get("images_per_second", 0)
                rates[project] = rates.get(project, 0) + rate
        return Census(
            {(project, kind, state): count for project, kind, state, count, _ in live},
            {(p, kind): since for p, kind, state, _, since in live if state == "queued" and since},
            session.scalars(select(TallyRow)).all(),
            rates,
            {(project, status): count for project, status, count in session.execute(_DELIVERIES)},
        )
