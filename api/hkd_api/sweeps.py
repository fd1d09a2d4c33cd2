"""/sweeps"""

from fastapi import APIRouter, BackgroundTasks, Request, Response
from fastapi.concurrency import run_in_threadpool

from hkd.resources import Page
from hkd.sweeps import Sweep, parse_sweep
from hkd_api.body import Body, takes_json
from hkd_api.dependencies import After, IdempotencyKey, Limit, Project, TheStore
from hkd_store import sweeps

router = APIRouter(prefix="/sweeps", tags=["sweeps"])

_SPEC = {
    "schema": {"$ref": "#/components/schemas/SweepSpec"},
    "example": {
        "teacher": "convnext_tiny.fb_in1k",
        "student": "auto",
        "budget": {"max_megabytes": 10},
        "dataset": "ds_...",
    },
}


@router.post("", status_code=202, openapi_extra=takes_json(_SPEC))
async def submit_sweep(
    store: TheStore,
    project: Project,
    request: Request,
    response: Response,
    afterwards: BackgroundTasks,
    key: IdempotencyKey = None,
) -> Sweep:
    """A worker measures the students, and those within the budget get a job for each method."""
    spec = parse_sweep(await Body(request).json())
    sweep = await run_in_threadpool(sweeps.submit, store, project, spec, key)
    response.headers["Location"] = f"/sweeps/{sweep.id}"
    afterwards.add_task(store.queue.wake)
    return sweep


@router.get("")
def list_sweeps(
    store: TheStore, project: Project, after: After = None, limit: Limit = 100
) -> Page[Sweep]:
    return sweeps.page(store, project, after, limit)


@router.get("/{id}")
def get_sweep(store: TheStore, project: Project, id: str) -> Sweep:
    return sweeps.get(store, project, id)


@router.post("/{id}/cancel")
def cancel_sweep(store: TheStore, project: Project, id: str) -> Sweep:
    """Cancels its jobs. Those that have succeeded stay."""
    return sweeps.cancel(store, project, id)


@router.post("/{id}/resume")
def resume_sweep(store: TheStore, project: Project, id: str, afterwards: BackgroundTasks) -> Sweep:
    """Queues its paused, failed and cancelled jobs again. Clear losers stay stopped."""
    sweep = sweeps.resume(store, project, id)
    afterwards.add_task(store.queue.wake)
    return sweep


@router.delete("/{id}", status_code=204)
def delete_sweep(store: TheStore, project: Project, id: str) -> None:
    """Deletes its jobs too, the best one included. Refused until it has ended."""
    sweeps.delete(store, project, id)
