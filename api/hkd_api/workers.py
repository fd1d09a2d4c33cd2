"""/workers"""

from fastapi import APIRouter

from hkd.resources import Page
from hkd.team import Worker
from hkd_api.callers import ADMINISTRATOR
from hkd_api.dependencies import Limit, TheStore
from hkd_api.pages import AfterName, page_by_name
from hkd_store import workers

router = APIRouter(tags=["administration"], dependencies=ADMINISTRATOR)


@router.get("/workers")
def list_workers(store: TheStore, after: AfterName = "", limit: Limit = 100) -> Page[Worker]:
    """Those that have been heard from within a lease's time."""
    return page_by_name(workers.alive(store), after, limit)
