"""Which queued task goes next.

First is the project whose running tasks hold the fewest devices, and among equals the one whose
last turn is longest ago. Within a project it is the highest priority, and then the oldest.
"""

from typing import NamedTuple

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from hkd_store import quotas, subjects
from hkd_store.tables import Lane, ProjectRow, TaskRow


class Offer(NamedTuple):
    """What a worker can take. The fields are the parameters of the queries."""

    lane: Lane
    scope: str
    devices: int


_FITS = (
    TaskRow.lane == bindparam("lane"),
    TaskRow.scope == bindparam("scope"),
    TaskRow.devices <= bindparam("devices"),
    TaskRow.state == "queued",
    # The condition of the partial index.
    TaskRow.claimable_at.is_not(None),
)
_ITS_OWN = (TaskRow.project == ProjectRow.id, TaskRow.lane == bindparam("lane"))
_HELD = select(func.sum(TaskRow.devices)).where(*_ITS_OWN, TaskRow.state == "running")
_LAST_TURN = select(func.max(TaskRow.claimed_at)).where(*_ITS_OWN)
_QUEUED = select(TaskRow.id).where(TaskRow.project == ProjectRow.id, *_FITS)
_PROJECTS = (
    select(ProjectRow)
    # Postgres may answer an EXISTS by reading the whole queue.
    .where(_QUEUED.order_by(TaskRow.rank, TaskRow.id).limit(1).scalar_subquery().is_not(None))
    .order_by(
        func.coalesce(_HELD.scalar_subquery(), 0),
        func.coalesce(_LAST_TURN.scalar_subquery(), 0),
        ProjectRow.id,
    )
)
_NEXT = (
    select(TaskRow)
    .where(TaskRow.project == bindparam("project"), *_FITS)
    .order_by(TaskRow.rank, TaskRow.id)
    .limit(1)
    .with_for_update(skip_locked=True, key_share=True)
)


def projects_in_order(session: Session, offer: Offer) -> list[tuple[str, bool]]:
    """Those with work that may start, each with whether a limit applies to it."""
    is_job = offer.lane == "training"
    return [
        (project.id, is_job and project.max_running_jobs is not None)
        for project in session.scalars(_PROJECTS, offer._asdict()).all()
        if not is_job or quotas.may_run_more(session, project)
    ]


def lock_next(session: Session, offer: Offer, project: str, is_limited: bool) -> TaskRow | None:
    # Without the lock, two claims could each see room for one more.
    if is_limited and not quotas.may_run_more(session, subjects.lock_project(session, project)):
        return None
    return session.scalar(_NEXT, offer._asdict() | {"project": project})
