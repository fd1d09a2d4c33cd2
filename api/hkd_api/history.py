"""/jobs/{id}/history"""

from typing import Annotated

from fastapi import APIRouter, Query

from hkd_api.dependencies import Project, TheStore
from hkd_store import history
from hkd_store.history import History

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.get("/{id}/history")
def get_history(
    store: TheStore,
    project: Project,
    id: str,
    points: Annotated[int, Query(ge=1, le=2000, description="Roughly, for each phase.")] = 500,
) -> History:
    """Thinned metrics and the end of the log. `/metrics` has every metric."""
    return history.thinned(store, project, id, points)
