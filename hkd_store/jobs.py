"""What users do with jobs."""

from sqlalchemy import select
from sqlalchemy.orm import load_only

from hkd.errors import Conflict, NotFound, listing
from hkd.resources import Artifact, Job, JobStatus, Page
from hkd.spec import JobSpec, parse_spec
from hkd_store import events, folders, inputs, subjects, tasks
from hkd_store.events import show_job
from hkd_store.store import Store
from hkd_store.tables import JobRow, new_id

# The rest of a row can be far larger: it names each of the student's classes.
_SHOWN = [load_only(*(getattr(JobRow, name) for name in Job.model_fields))]


def submit(store: Store, project: str, spec: JobSpec, idempotency_key: str | None = None) -> Job:
    with store.database.write() as session:
        subjects.lock_project(session, project)
        same_key = select(JobRow).filter_by(project=project, idempotency_key=idempotency_key)
        if idempotency_key is not None and (earlier := session.scalar(same_key)):
            if parse_spec(earlier.request).model_dump() != spec.model_dump():
                raise Conflict(
                    "idempotency_key_reused",
                    f"Idempotency-Key: it was used for {earlier.id}, which has another spec. "
                    "Use a new key for a new job.",
                )
            return show_job(earlier)
        named = inputs.gather(session, project, spec)
        resolved = named.resolve(spec)
        id = new_id("job")
        job = JobRow(
            project=project,
            id=id,
            task_id=tasks.add(session, project, "train", id, store.scope, named.task_ids).id,
            status="queued",
            dataset_id=spec.dataset,
            idempotency_key=idempotency_key,
            request=spec.model_dump(mode="json", exclude_unset=True),
            spec=resolved.model_dump(mode="json"),
        )
        session.add(job)
        session.flush()
        events.add_status(session, job)
        return show_job(job)


def get(store: Store, project: str, id: str) -> Job:
    with store.database.read() as session:
        return show_job(subjects.find(session, JobRow, project, id))


def page(
    store: Store,
    project: str,
    after: str | None,
    limit: int,
    status: JobStatus | None = None,
    dataset: str | None = None,
) -> Page[Job]:
    filters = [(JobRow.status, status), (JobRow.dataset_id, dataset)]
    conditions = [column == value for column, value in filters if value is not None]
    with store.database.read() as session:
        return subjects.page(
            session, JobRow, show_job, project, after, limit, *conditions, options=_SHOWN
        )


def cancel(store: Store, project: str, id: str) -> Job:
    with store.database.write() as session:
        job, task = subjects.find_locked(session, JobRow, project, id)
        if task.state in tasks.LIVE:
            tasks.cancel(session, task)
        elif job.status != "cancelled":
            raise Conflict(
                "job_finished", f"id: {id} has already {job.status}, so there is nothing to cancel."
            )
        return show_job(job)


def delete(store: Store, project: str, id: str) -> None:
    with store.database.write() as session:
        job, task = subjects.find_locked(session, JobRow, project, id)
        if task.state in tasks.LIVE:
            raise Conflict(
                "job_not_finished", f"id: {id} is {job.status}. POST /jobs/{id}/cancel first."
            )
        tasks.delete_with_subject(session, task, job)
        folders.drop(session, job.folder, job.checkpoint)
    folders.collect(store)


def artifacts(store: Store, project: str, id: str) -> list[Artifact]:
    with store.database.read() as session:
        job = subjects.find(session, JobRow, project, id)
    return [Artifact.model_validate(artifact) for artifact in job.artifacts]


def find_artifact(store: Store, project: str, id: str, name: str) -> tuple[Artifact, str]:
    """The artifact and its storage key."""
    with store.database.read() as session:
        job = subjects.find(session, JobRow, project, id)
    by_name = {artifact["name"]: artifact for artifact in job.artifacts}
    if name not in by_name:
        rest = f"It has {listing(by_name)}" if by_name else f"Its status is {job.status}"
        raise NotFound("artifact_not_found", f"name: {id} has no artifact {name!r}. {rest}.")
    return Artifact.model_validate(by_name[name]), f"{job.folder}/{name}"
