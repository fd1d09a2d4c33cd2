"""The order of a sweep's jobs.

One job with a teacher goes ahead: it adapts the teacher and stores its outputs, which jobs that
ran side by side would each work out again. The others with a teacher wait until it has succeeded.
"""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from hkd.spec import JobSpec
from hkd.sweeps import Footprint
from hkd_store import folders, leaderboard
from hkd_store.tables import JobRow, SweepRow, TaskRow

# These store the teacher's outputs. The quickest is first, since the others wait for it.
LEADING = ("kd", "dist", "dkd", "rsd", "sfkd", "ofa", "pat")

Member = tuple[JobRow, TaskRow]


def place(spec: JobSpec, footprint: Footprint) -> tuple[int, float]:
    """Every student by one method, then by the next, so that later jobs meet the best student.

    The largest is first: it is likely to be good, so that losers show against it.
    """
    name = spec.method.name
    return LEADING.index(name) if name in LEADING else len(LEADING), -footprint.gmacs


def is_taught(job: JobRow) -> bool:
    return bool(job.spec["method"]["name"] != "none")


def members(session: Session, project: str, sweep: str) -> Sequence[Member]:
    query = (
        select(JobRow, TaskRow)
        .join(TaskRow, TaskRow.id == JobRow.task_id)
        .where(JobRow.project == project, JobRow.sweep == sweep)
    )
    return [(job, task) for job, task in session.execute(query.order_by(TaskRow.id))]


def advance(session: Session, project: str, sweep: str) -> list[Member]:
    """After a job has ended, paused or resumed: those that are to be queued now."""
    everyone = members(session, project, sweep)
    if all(job.finished_at for job, _ in everyone):
        row = session.get_one(SweepRow, (project, sweep))
        folders.drop(session, row.folder)
        row.folder, row.outputs = None, {}
        leaderboard.conclude(row, [job for job, _ in everyone])
    taught = [(job, task) for job, task in everyone if is_taught(job)]
    states = {task.state for _, task in taught}
    waiting = [(job, task) for job, task in taught if task.state == "waiting"]
    if "succeeded" in states:
        return waiting
    return [] if states & {"queued", "running"} else waiting[:1]
