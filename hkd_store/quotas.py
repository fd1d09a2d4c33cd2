"""What a project uses, against its limits. A check is exact under the project's lock."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from hkd.errors import TooLarge, TooMany
from hkd.resources import JobStatus
from hkd_store.store import Store
from hkd_store.tables import FolderRow, JobRow, ProjectRow


def count_jobs(session: Session, project: str, status: JobStatus) -> int:
    query = select(func.count()).select_from(JobRow).filter_by(project=project, status=status)
    return session.scalars(query).one()


def stored_bytes(session: Session, project: str) -> int:
    query = select(func.sum(FolderRow.bytes)).filter_by(project=project, state="kept")
    return int(session.scalar(query) or 0)


def may_run_more(session: Session, project: ProjectRow) -> bool:
    most = project.max_running_jobs
    return most is None or count_jobs(session, project.id, "running") < most


def check_queue(session: Session, project: str) -> None:
    most = session.get_one(ProjectRow, project).max_queued_jobs
    if most is not None and count_jobs(session, project, "queued") >= most:
        raise TooMany(
            "queue_full",
            f"job: the project {project} is at its limit of {most:,} queued. Wait for a job to "
            "start, cancel one, or ask the operator to raise max_queued_jobs.",
        )


def check_storage(session: Session, project: str, field: str, more: int = 0) -> None:
    """Refuse if what the project stores, and `more` bytes, would pass its limit."""
    if (room := _room(session, project)) is not None and more > room:
        raise storage_full(project, field)


def room(store: Store, project: str) -> int | None:
    """The bytes that the project may still store; None without a limit."""
    with store.database.read() as session:
        return _room(session, project)


def storage_full(project: str, field: str) -> TooLarge:
    return TooLarge(
        "storage_full",
        f"{field}: the project {project} has no room for it. Delete datasets, models or jobs, or "
        f"ask the operator to raise max_stored_bytes. GET /projects/{project} has the figures.",
    )


def _room(session: Session, project: str) -> int | None:
    most = session.get_one(ProjectRow, project).max_stored_bytes
    return None if most is None else most - stored_bytes(session, project)
