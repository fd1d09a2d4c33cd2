"""/jobs/{id}/exports and /exports"""

from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from hkd.resources import ExportTask, Page
from hkd.spec import MoreFormats, Name, parse_formats
from hkd_api.body import Body, takes
from hkd_api.dependencies import After, Limit, Project, TheStore
from hkd_api.jobs import get_job
from hkd_store import exports

router = APIRouter(tags=["exports"])


@router.post(
    "/jobs/{id}/exports",
    status_code=202,
    dependencies=[Depends(get_job)],
    openapi_extra=takes(MoreFormats, formats=["int8", "pt2"]),
)
async def export_job(
    store: TheStore,
    project: Project,
    id: str,
    request: Request,
    response: Response,
    afterwards: BackgroundTasks,
) -> ExportTask:
    """Adds files to a job that has succeeded. A repeat while it runs gives the same export."""
    wanted = parse_formats(await Body(request).json())
    export = await run_in_threadpool(exports.submit, store, project, id, wanted)
    response.headers["Location"] = f"/exports/{export.id}"
    afterwards.add_task(store.queue.wake)
    return export


@router.get("/exports")
def list_exports(
    store: TheStore,
    project: Project,
    job: Annotated[Name | None, Query()] = None,
    after: After = None,
    limit: Limit = 100,
) -> Page[ExportTask]:
    return exports.page(store, project, after, limit, job)


@router.get("/exports/{id}")
def get_export(store: TheStore, project: Project, id: str) -> ExportTask:
    """Once it has succeeded, its files are among the job's artifacts and in the job's result."""
    return exports.get(store, project, id)


@router.post("/exports/{id}/cancel")
def cancel_export(store: TheStore, project: Project, id: str) -> ExportTask:
    return exports.cancel(store, project, id)
