"""/keys"""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from hkd.resources import Page
from hkd.team import Key, KeyRequest, NewKey, ProjectName
from hkd_api.body import Body, takes
from hkd_api.callers import ADMINISTRATOR
from hkd_api.dependencies import After, Limit, TheStore
from hkd_store import keys

router = APIRouter(prefix="/keys", tags=["administration"], dependencies=ADMINISTRATOR)


@router.post("", status_code=201, openapi_extra=takes(KeyRequest, name="ana", project="vision"))
async def create_key(store: TheStore, request: Request, response: Response) -> NewKey:
    """Only this answer holds the key."""
    response.headers["Cache-Control"] = "no-store"
    return await run_in_threadpool(keys.create, store, await Body(request).parse(KeyRequest))


@router.get("")
def list_keys(
    store: TheStore, project: ProjectName | None = None, after: After = None, limit: Limit = 100
) -> Page[Key]:
    return keys.page(store, project, after, limit)


@router.delete("/{id}", status_code=204)
def revoke_key(store: TheStore, id: str) -> None:
    """It stays in the list, with `revoked_at`."""
    keys.revoke(store, id)
