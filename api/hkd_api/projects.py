"""/projects"""

from fastapi import APIRouter, BackgroundTasks, Request
from fastapi.concurrency import run_in_threadpool

from hkd.resources import Page
from hkd.team import Project, ProjectName, ProjectSettings
from hkd_api.body import Body, takes
from hkd_api.callers import ADMINISTRATOR, TheCaller
from hkd_api.dependencies import Limit, TheStore
from hkd_api.pages import AfterName, page_by_name
from hkd_store import projects

router = APIRouter(prefix="/projects", tags=["projects"])


@router.get("")
def list_projects(
    store: TheStore, caller: TheCaller, after: AfterName = "", limit: Limit = 100
) -> Page[Project]:
    """A project's key sees only its own."""
    if caller.is_administrator:
        return page_by_name(projects.every(store), after, limit)
    return page_by_name([projects.get(store, caller.project)], after, limit)


@router.get("/{name}")
def get_project(store: TheStore, caller: TheCaller, name: str) -> Project:
    if name != caller.project and not caller.is_administrator:
        raise projects.not_found(name)
    return projects.get(store, name)


@router.patch(
    "/{name}",
    tags=["administration"],
    dependencies=ADMINISTRATOR,
    openapi_extra=takes(ProjectSettings, max_running_jobs=2),
)
async def set_project(
    store: TheStore, name: ProjectName, request: Request, afterwards: BackgroundTasks
) -> Project:
    """The project is made if it is new. A lower limit stops and deletes nothing."""
    settings = await Body(request).parse(ProjectSettings)
    afterwards.add_task(store.queue.wake)
    return await run_in_threadpool(projects.change, store, name, settings)
