"""A job's status changes, metrics and log lines. Writers hold the lock of the job's task."""

import json
import math
import re
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import Text, bindparam, cast, delete, func, select
from sqlalchemy.orm import Session

from hkd.resources import Job, Measurement
from hkd_store import subjects, waits
from hkd_store.store import Store
from hkd_store.tables import Document, EventRow, JobRow

BATCH = 500


class Cursor(NamedTuple):
    """A reader's place in a job's events. The fields are the parameters of `_AFTER`."""

    project: str
    job_id: str
    after: int


class Tail(NamedTuple):
    events: Sequence[tuple[int, str, str]]
    """`seq`, `type` and the data's JSON."""
    is_last: bool


# Readers get the JSON as it was stored: parsing and writing it again would be most of their work.
# The queries are built once for the same reason.
_AFTER = (
    select(EventRow.seq, EventRow.type, cast(EventRow.data, Text).label("json"))
    .filter_by(project=bindparam("project"), job_id=bindparam("job_id"))
    .where(EventRow.seq > bindparam("after"))
    .order_by(EventRow.seq)
    .limit(bindparam("limit"))
)
_METRICS = _AFTER.filter_by(type="metric")
_PAGE = _METRICS.subquery()
# Both databases aggregate a lone subquery in its order. SQLite takes no ORDER BY here before 3.44.
_JOINED = select(func.aggregate_strings(_PAGE.c.json, ","), func.count(), func.max(_PAGE.c.seq))
_HEADS = select(JobRow.project, JobRow.id, JobRow.last_event, JobRow.finished_at).where(
    JobRow.project.in_(bindparam("projects")), JobRow.id.in_(bindparam("ids"))
)


def show_jobs(session: Session, jobs: Sequence[JobRow]) -> list[Job]:
    """The jobs are of one project."""
    reasons = waits.explain(session, [job.task_id for job in jobs if job.status == "queued"])
    shown = [Job.model_validate(job, from_attributes=True) for job in jobs]
    for job, row in zip(shown, jobs, strict=True):
        job.waiting_for = reasons.get(row.task_id)
    return shown


def show_job(session: Session, job: JobRow) -> Job:
    return show_jobs(session, [job])[0]


def add_status(session: Session, job: JobRow, *, progress_only: bool = False) -> Job:
    """Only the latest progress is kept: a day of training would leave 86,400 copies of the job."""
    if job.progress_event is not None:
        _remove(session, job, job.progress_event)
    shown = show_job(session, job)
    _add(session, job, "status", shown.model_dump(mode="json"))
    job.progress_event = job.last_event if progress_only else None
    return shown


def reopen(session: Session, job: JobRow) -> None:
    """Readers stop at a final status, so a line of the log takes the place of this job's."""
    _remove(session, job, job.last_event)
    ending = f"failed. {job.error['message']}" if job.error else "was cancelled."
    add_log(session, job, f"Resumed after it {ending}")


def add_log(session: Session, job: JobRow, message: str) -> None:
    _add(session, job, "log", {"message": message})


def add_metric(session: Session, job: JobRow, measurement: Measurement) -> None:
    """A step that is repeated after a resume keeps its first record."""
    measured = measurement.identity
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


def _remove(session: Session, job: JobRow, seq: int) -> None:
    session.execute(delete(EventRow).filter_by(project=job.project, job_id=job.id, seq=seq))


def metrics_json(store: Store, cursor: Cursor, limit: int) -> str:
    """A `Page[Metric]`."""
    items, following = None, None
    with store.database.read() as session:
        if re.fullmatch(subjects.ID, cursor.job_id):
            page = cursor._asdict() | {"limit": limit}
            items, count, last = session.execute(_JOINED, page).one()
            if count == limit and session.scalar(_METRICS, page | {"after": last, "limit": 1}):
                following = str(last)
        if items is None:
            subjects.find(session, JobRow, cursor.project, cursor.job_id)
    return f'{{"items":[{items or ""}],"next":{json.dumps(following)}}}'


def tails(store: Store, cursors: Collection[Cursor]) -> dict[Cursor, Tail]:
    """The next events after each cursor. One whose job is live and has no news is left out."""
    wanted = {
        "projects": list({cursor.project for cursor in cursors}),
        "ids": list({cursor.job_id for cursor in cursors}),
    }
    found = {}
    with store.database.read() as session:
        jobs = {(job.project, job.id): job for job in session.execute(_HEADS, wanted)}
        for cursor in cursors:
            job = jobs.get((cursor.project, cursor.job_id))
            rows: Sequence[tuple[int, str, str]] = []
            if job and job.last_event > cursor.after:
                rows = session.execute(_AFTER, cursor._asdict() | {"limit": BATCH}).all()
            has_ended = job is None or job.finished_at is not None
            if rows or has_ended:
                found[cursor] = Tail(rows, is_last=has_ended and len(rows) < BATCH)
    return found
