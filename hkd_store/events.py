"""A job's status changes, metrics and log lines. Writers hold the lock of the job's task."""

import math
from collections.abc import Sequence
from typing import Literal

from sqlalchemy import Select, delete, select
from sqlalchemy.orm import Session

from hkd.resources import Event, Job, Measurement, Metric, Page
from hkd_store import subjects
from hkd_store.store import Store
from hkd_store.tables import Document, EventRow, JobRow

BATCH = 500


def show_job(job: JobRow) -> Job:
    return Job.model_validate(job, from_attributes=True)


def add_status(session: Session, job: JobRow, *, progress_only: bool = False) -> None:
    """Only the latest progress is kept: a day of training would leave 86,400 copies of the job."""
    if job.progress_event is not None:
        session.execute(
            delete(EventRow).filter_by(project=job.project, job_id=job.id, seq=job.progress_event)
        )
    _add(session, job, "status", show_job(job).model_dump(mode="json"))
    job.progress_event = job.last_event if progress_only else None


def add_log(session: Session, job: JobRow, message: str) -> None:
    _add(session, job, "log", {"message": message})


def add_metric(session: Session, job: JobRow, measurement: Measurement) -> None:
    """A step that is repeated after a resume keeps its first record."""
    measured = f"{measurement.phase}/{measurement.kind}/{measurement.step}"
    recorded = select(EventRow.seq).filter_by(project=job.project, job_id=job.id, measured=measured)
    if session.scalar(recorded) is None:
        # JSON has no NaN.
        values = {name: value for name, value in measurement.values.items() if math.isfinite(value)}
        data = measurement.model_dump() | {"seq": job.last_event + 1, "values": values}
        _add(session, job, "metric", data, measured)


def _add(
    session: Session,
    job: JobRow,
    type: Literal["status", "metric", "log"],
    data: Document,
    measured: str | None = None,
) -> None:
    job.last_event += 1
    session.add(
        EventRow(
            project=job.project,
            job_id=job.id,
            seq=job.last_event,
            type=type,
            measured=measured,
            data=data,
        )
    )


def metrics(store: Store, project: str, job_id: str, after: int, limit: int) -> Page[Metric]:
    with store.database.read() as session:
        subjects.find(session, JobRow, project, job_id)
        query = _after(project, job_id, after).filter_by(type="metric").limit(limit + 1)
        rows = session.scalars(query).all()
    return Page(
        items=[Metric.model_validate(row.data) for row in rows[:limit]],
        next=str(rows[limit - 1].seq) if len(rows) > limit else None,
    )


def tail(store: Store, project: str, job_id: str, after: int) -> Sequence[Event] | None:
    """The next events, which may be none yet; None once no more can come."""
    with store.database.read() as session:
        query = select(JobRow.last_event, JobRow.finished_at).filter_by(project=project, id=job_id)
        job = session.execute(query).one_or_none()
        if job is None:
            return None
        if job.last_event <= after:
            return None if job.finished_at else []
        rows = session.scalars(_after(project, job_id, after).limit(BATCH))
        return [Event(seq=row.seq, type=row.type, data=row.data) for row in rows]


def _after(project: str, job_id: str, seq: int) -> Select[EventRow]:
    return (
        select(EventRow)
        .filter_by(project=project, job_id=job_id)
        .where(EventRow.seq > seq)
        .order_by(EventRow.seq)
    )
