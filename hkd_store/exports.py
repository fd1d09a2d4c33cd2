"""Exports, which add files to a finished job.

The job's own folder never changes, since other jobs may be reading its student. An export's files
lie in a folder of their own, which each of those artifacts names.
"""

from dataclasses import dataclass

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from hkd.errors import Conflict, no_student
from hkd.resources import Artifact, ExportTask, Page, Result
from hkd.spec import MoreFormats
from hkd_store import folders, leases, pages, quotas, subjects, tasks
from hkd_store.folders import Written
from hkd_store.leases import Lease
from hkd_store.store import Store
from hkd_store.tables import DatasetRow, ExportRow, JobRow, TaskRow, new_id


def submit(store: Store, project: str, job_id: str, wanted: MoreFormats) -> ExportTask:
    """One at a time for a job, as each adds to the report of the one before."""
    request = wanted.model_dump(mode="json")
    with store.database.write() as session:
        job, _ = subjects.find_locked(session, JobRow, project, job_id)
        if job.status != "succeeded":
            raise no_student("id", job.id, job.status)
        live = _of_job(job).join(TaskRow).where(TaskRow.state.in_(tasks.LIVE))
        if earlier := session.scalar(live):
            if earlier.request != request:
                raise Conflict(
                    "export_in_progress",
                    f"id: {earlier.id} is adding other files to {job.id}. Wait for it to end, or "
                    f"POST /exports/{earlier.id}/cancel.",
                )
            return _show(session, earlier)
        quotas.check_storage(session, project, "formats", more=1)
        dataset, id = _dataset(session, job, wanted), new_id("exp")
        needs = [dataset.task_id] if dataset else []
        task = tasks.add(session, project, "export", id, store.scope, needs)
        row = ExportRow(project=project, id=id, task_id=task.id, job_id=job.id, request=request)
        session.add(row)
        session.flush()
        return _show(session, row)


def get(store: Store, project: str, id: str) -> ExportTask:
    with store.database.read() as session:
        return _show(session, subjects.find(session, ExportRow, project, id))


def page(
    store: Store, project: str, after: str | None, limit: int, job: str | None = None
) -> Page[ExportTask]:
    with store.database.read() as session:
        rows, following = pages.newest_first(
            session, ExportRow, after, limit, project=project, job_id=job
        )
        return Page(items=[_show(session, row) for row in rows], next=following)


def cancel(store: Store, project: str, id: str) -> ExportTask:
    with store.database.write() as session:
        row, task = subjects.find_locked(session, ExportRow, project, id)
        if task.state in tasks.LIVE:
            tasks.cancel(session, task)
        elif task.state != "cancelled":
            raise subjects.finished(row, task.state, "cancel")
        return _show(session, row)


def remove_all(session: Session, job: JobRow) -> None:
    """Of a job that is being deleted. One that is under way stops."""
    for row in session.scalars(_of_job(job)).all():
        tasks.delete_with_subject(session, subjects.lock_task(session, row.task_id), row)
        folders.drop(session, row.folder)


@dataclass(frozen=True)
class Start:
    wanted: MoreFormats
    artifacts: dict[str, tuple[str, str]]
    """The folder and the SHA-256 of each that the job has."""
    dataset: str | None


def start(store: Store, lease: Lease) -> Start:
    with leases.held(store, lease) as (session, _):
        row = session.get_one(ExportRow, lease.key)
        job = session.get_one(JobRow, (row.project, row.job_id))
        wanted = MoreFormats.model_validate(row.request)
        dataset = _dataset(session, job, wanted)
        artifacts = {it["name"]: (job.folder_of(it), it["sha256"]) for it in job.artifacts}
        return Start(wanted, artifacts, dataset.folder if dataset else None)


def publish(
    store: Store, lease: Lease, files: Written, artifacts: list[Artifact], result: Result
) -> None:
    with leases.held(store, lease, lock_project=True) as (session, task):
        row = session.get_one(ExportRow, lease.key)
        job, _ = subjects.find_locked(session, JobRow, row.project, row.job_id)
        row.folder = folders.keep(session, files)
        added = [it.model_dump() | {"folder": row.folder} for it in artifacts]
        by_name = {it["name"]: it for it in (*job.artifacts, *added)}
        job.artifacts = [by_name[name] for name in sorted(by_name)]
        job.result = (job.result or {}) | result.model_dump(include={"files", "warnings"})
        in_use = {job.folder_of(it) for it in job.artifacts}
        for replaced in session.scalars(_of_job(job).where(ExportRow.folder.not_in(in_use))).all():
            folders.drop(session, replaced.folder)
            replaced.folder = None
        tasks.succeed(session, task)


def _of_job(job: JobRow) -> Select[ExportRow]:
    return select(ExportRow).filter_by(project=job.project, job_id=job.id)


def _dataset(session: Session, job: JobRow, wanted: MoreFormats) -> DatasetRow | None:
    """The job's, if these formats need it."""
    if "int8" not in wanted.formats:
        return None
    if (dataset := session.get(DatasetRow, (job.project, job.dataset_id))) is None:
        raise Conflict(
            "input_deleted",
            f"formats: int8 is calibrated and scored on {job.dataset_id}, which was deleted. Ask "
            f"for other formats, or upload the data and submit a job with {job.id} as its student.",
        )
    return dataset


def _show(session: Session, row: ExportRow) -> ExportTask:
    status = session.get_one(TaskRow, row.task_id).state
    return ExportTask.model_validate(
        vars(row) | row.request | {"job": row.job_id, "status": status}
    )
