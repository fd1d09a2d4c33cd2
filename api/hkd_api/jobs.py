"""/jobs"""

from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from hkd.resources import Job, JobStatus, Page
from hkd.spec import Name, parse_spec
from hkd_api.body import Body, takes_json
from hkd_api.dependencies import After, IdempotencyKey, Limit, Project, TheStore
from hkd_api.docs import JOB_EXAMPLES
from hkd_api.reads import read
from hkd_store import jobs

router = APIRouter(prefix="/jobs", tags=["jobs"])

_SPEC = {"schema": {"$ref": "#/components/schemas/JobSpec"}, "examples": JOB_EXAMPLES}


@router.post("", status_code=202, openapi_extra=takes_json(_SPEC))
async def submit_job(
    store: TheStore,
    project: Project,
    request: Request,
    response: Response,
    afterwards: BackgroundTasks,
    key: IdempotencyKey = None,
) -> Job:
    """The dataset and the models may still be processing. A repeated key gives the same job."""
    spec = parse_spec(await Body(request).json())
    job = await run_in_threadpool(jobs.submit, store, project, spec, key)
    response.headers["Location"] = f"/jobs/{job.id}"
    afterwards.add_task(store.queue.wake)
    return job


@router.get("")
def list_jobs(
    store: TheStore,
    project: Project,
    status: JobStatus | None = None,
    dataset: Annotated[Name | None, Query()] = None,
    after: After = None,
    limit: Limit = 100,
) -> Page[Job]:
    return jobs.page(store, project, after, limit, status, dataset)


@router.get("/{id}")
async def get_job(store: TheStore, project: Project, id: str) -> Job:
    return await read(jobs.get, store, project, id)


@router.get("/{id}/request")
def get_request(store: TheStore, project: Project, id: str) -> dict[str, Any]:
    """The spec as it was submitted, without the defaults: the start of a similar job."""
    return jobs.request_of(store, project, id)


@router.post("/{id}/cancel")
def cancel_job(store: TheStore, project: Project, id: str) -> Job:
    return jobs.cancel(store, project, id)


@router.post("/{id}/pause")
def pause_job(store: TheStore, project: Project, id: str) -> Job:
    """A running job is `pausing` until it has saved a checkpoint."""
    return jobs.pause(store, project, id)


@router.post("/{id}/resume")
def resume_job(store: TheStore, project: Project, id: str, afterwards: BackgroundTasks) -> Job:
    """Queue a paused, failed or cancelled job again. It goes on from its last checkpoint."""
    afterwards.add_task(store.queue.wake)
    return jobs.resume(store, project, id)


@router.delete("/{id}", status_code=204)
def delete_job(store: TheStore, project: Project, id: str) -> None:
    """Refused until it has ended, and while a job that has not ended uses its student."""
    jobs.delete(store, project, id)
