"""What users do with jobs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy.orm import Session, load_only

from hkd.errors import Conflict, InvalidInput, NotFound, listing
from hkd.resources import Artifact, Job, JobStatus, Page
from hkd.spec import JobSpec, parse_spec
from hkd_store import (
    events,
    exports,
    folders,
    inputs,
    pages,
    pretrained,
    quotas,
    subjects,
    tasks,
    workers,
)
from hkd_store.events import show_job
from hkd_store.store import Store
from hkd_store.tables import JobRow, new_id

# The rest of a row can be far larger: it names each of the student's classes.
_FIELDS = [name for name in Job.model_fields if hasattr(JobRow, name)]
_SHOWN = [load_only(JobRow.task_id, *(getattr(JobRow, name) for name in _FIELDS))]


def submit(store: Store, project: str, spec: JobSpec, idempotency_key: str | None = None) -> Job:
    with store.database.write() as session:
        subjects.lock_project(session, project)
        earlier = subjects.submitted_before(
            session, JobRow, project, idempotency_key, spec, parse_spec
        )
        if earlier:
            return show_job(session, earlier)
        named = inputs.gather(session, project, spec)
        admit(store, session, project, named.resolve(spec))
        return add(session, store.scope, spec, named, idempotency_key=idempotency_key)


def add(
    session: Session,
    scope: str,
    spec: JobSpec,
    named: inputs.Inputs,
    *,
    idempotency_key: str | None = None,
    sweep: str | None = None,
    held: bool = False,
) -> Job:
    """A job that has been admitted."""
    id, project = new_id("job"), named.dataset.project
    task = tasks.add(
        session,
        project,
        "train",
        id,
        scope,
        named.task_ids,
        priority=spec.priority,
        devices=spec.training.devices,
        held=held,
    )
    job = JobRow(
        project=project,
        id=id,
        task_id=task.id,
        status="queued",
        dataset_id=spec.dataset,
        idempotency_key=idempotency_key,
        request=spec.model_dump(mode="json", exclude_unset=True),
        spec=named.resolve(spec).model_dump(mode="json"),
        sweep=sweep,
    )
    session.add(job)
    session.flush()
    return events.add_status(session, job)


def admit(store: Store, session: Session, project: str, spec: JobSpec, places: int = 1) -> None:
    """Refuse what the operator does not allow, or the project has no room for."""
    pretrained.check_job(spec, store.settings.allowed_weights)
    quotas.check_queue(session, project, places)
    quotas.check_storage(session, project, "job", more=1)
    devices = spec.training.devices
    # No other worker will ever join an embedded service.
    if store.scope and devices > (most := workers.most_devices(session).get(store.scope, devices)):
        raise InvalidInput(
            "invalid_spec", f"training.devices: this machine has only {most}. Ask for no more."
        )


def get(store: Store, project: str, id: str) -> Job:
    with store.database.read() as session:
        return show_job(session, subjects.find(session, JobRow, project, id))


def request_of(store: Store, project: str, id: str) -> dict[str, Any]:
    with store.database.read() as session:
        return subjects.find(session, JobRow, project, id).request


def page(
    store: Store,
    project: str,
    after: str | None,
    limit: int,
    status: JobStatus | None = None,
    dataset: str | None = None,
) -> Page[Job]:
    with store.database.read() as session:
        rows, following = pages.newest_first(
            session,
            JobRow,
            after,
            limit,
            _SHOWN,
            project=project,
            status=status,
            dataset_id=dataset,
        )
        return Page(items=events.show_jobs(session, rows), next=following)


def cancel(store: Store, project: str, id: str) -> Job:
    with store.database.write() as session:
        job, task = subjects.find_locked(session, JobRow, project, id)
        if task.state in tasks.LIVE:
            tasks.cancel(session, task)
        elif job.status != "cancelled":
            raise subjects.finished(job, job.status, "cancel")
        return show_job(session, job)


def pause(store: Store, project: str, id: str) -> Job:
    """A running job keeps its lease until it has saved a checkpoint, and may yet end instead."""
    with store.database.write() as session:
        job, task = subjects.find_locked(session, JobRow, project, id)
        if task.state not in tasks.LIVE:
            raise subjects.finished(job, job.status, "pause")
        if task.state == "running":
            _set_pausing(session, job, True)
        elif task.state != "paused":
            tasks.pause(session, task, job)
        return show_job(session, job)


def resume(store: Store, project: str, id: str) -> Job:
    with store.database.write() as session:
        job, task = subjects.find_locked(session, JobRow, project, id)
        if task.state == "succeeded":
            raise subjects.finished(job, job.status, "resume")
        if task.state in tasks.RESUMABLE:
            admit(store, session, project, parse_spec(job.spec))
            with inputs_needed(id):
                tasks.resume(session, task, job, store.scope)
        else:
            _set_pausing(session, job, False)
        return show_job(session, job)


@contextmanager
def inputs_needed(id: str) -> Iterator[None]:
    """To resume the job or the sweep `id`."""
    try:
        yield
    except NotFound as error:
        raise Conflict(
            "input_deleted",
            f"id: {id} cannot resume, since something that it needs was deleted. "
            f"Submit a new one. {error.message}",
        ) from None


def _set_pausing(session: Session, job: JobRow, pausing: bool) -> None:
    if job.pausing != pausing:
        job.pausing = pausing
        events.add_status(session, job)


def delete(store: Store, project: str, id: str) -> None:
    with store.database.write() as session:
        remove(session, project, id)
    folders.collect(store)


def remove(session: Session, project: str, id: str) -> None:
    job, task = subjects.find_locked(session, JobRow, project, id)
    if task.state in tasks.LIVE:
        raise Conflict(
            "job_not_finished", f"id: {id} is {job.status}. POST /jobs/{id}/cancel first."
        )
    exports.remove_all(session, job)
    tasks.delete_with_subject(session, task, job)
    folders.drop(session, job.folder, *job.checkpoints)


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
    return Artifact.model_validate(by_name[name]), f"{job.folder_of(by_name[name])}/{name}"
