"""What a project uses, against its limits. A check is exact under the project's lock."""

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from hkd.errors import TooLarge, TooMany
from hkd.resources import JobStatus
from hkd_store import subjects
from hkd_store.store import Store
from hkd_store.tables import FolderRow, JobRow, ProjectRow, SweepRow


def count_jobs(session: Session, project: str, status: JobStatus) -> int:
    query = select(func.count()).select_from(JobRow).filter_by(project=project, status=status)
    return session.scalars(query).one()


def stored_bytes(session: Session, project: str) -> int:
    """With what uploads in flight have reserved."""
    counted = FolderRow.project == project, FolderRow.state.in_(("kept", "staged"))
    query = select(func.sum(FolderRow.bytes)).where(*counted)
    return int(session.scalar(query) or 0)


def may_run_more(session: Session, project: ProjectRow) -> bool:
    most = project.max_running_jobs
    return most is None or count_jobs(session, project.id, "running") < most


def count_queued(session: Session, project: str) -> int:
    """With the places that sweeps hold for the jobs that they are about to add."""
    places = select(func.sum(SweepRow.places)).filter_by(project=project)
    return count_jobs(session, project, "queued") + int(session.scalar(places) or 0)


def check_queue(session: Session, project: str, more: int = 1) -> None:
    most = session.get_one(ProjectRow, project).max_queued_jobs
    if most is None or (room := most - count_queued(session, project)) >= more:
        return
    if more > 1:
        raise TooMany(
            "queue_full",
            f"sweep: it has up to {more} jobs, and the project {project} has room for "
            f"{max(room, 0)} more in its queue. Name fewer students or methods, wait for jobs to "
            "start, or ask the operator to raise max_queued_jobs.",
        )
    raise TooMany(
        "queue_full",
        f"job: the project {project} is at its limit of {most:,} queued. Wait for a job to "
        "start, cancel one, or ask the operator to raise max_queued_jobs.",
    )


def check_storage(session: Session, project: str, field: str, more: int = 0) -> None:
    """Refuse if what the project stores, and `more` bytes, would pass its limit."""
    most = session.get_one(ProjectRow, project).max_stored_bytes
    if most is not None and stored_bytes(session, project) + more > most:
        raise TooLarge(
            "storage_full",
            f"{field}: the project {project} has no room for it. Delete datasets, models or jobs, "
            "or ask the operator to raise max_stored_bytes. "
            f"GET /projects/{project} has the figures.",
        )


def reserve(store: Store, project: str, upload: str, size: int) -> bool:
    """Count a staged upload as `size` bytes, or refuse it. False if the project has no limit."""
    with store.database.write() as session:
        is_limited = subjects.lock_project(session, project).max_stored_bytes is not None
        session.execute(update(FolderRow).filter_by(prefix=upload).values(bytes=size))
        check_storage(session, project, "body")
        return is_limited
