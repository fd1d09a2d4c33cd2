"""/jobs/{id}/metrics and /jobs/{id}/events"""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse

from hkd.metric_files import csv_chunks, value_names
from hkd.resources import Metric, Page
from hkd_api.callers import TheCaller, while_allowed
from hkd_api.dependencies import Project, TheStore
from hkd_api.jobs import get_job
from hkd_api.reads import read
from hkd_store import events
from hkd_store.events import Cursor
from hkd_store.store import Store

router = APIRouter(prefix="/jobs", tags=["jobs"])

MAX_SEQ = 2**53
_PAGE = 1000
_CSV = {"text/csv": {"schema": {"type": "string"}}}
_STREAM = {"text/event-stream": {"schema": {"type": "string"}}}
# The second keeps nginx from holding events back.
_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


@router.get("/{id}/metrics", response_model=Page[Metric])
async def list_metrics(
    store: TheStore,
    project: Project,
    id: str,
    after: Annotated[int, Query(ge=0, le=MAX_SEQ, description="The last `seq` seen.")] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> Response:
    page = await read(events.metrics_json, store, Cursor(project, id, after), limit)
    return Response(page, media_type="application/json")


@router.get("/{id}/metrics.csv", response_class=Response, responses={200: {"content": _CSV}})
def download_metrics(store: TheStore, project: Project, id: str) -> Response:
    """A row for each step and epoch so far, and a column for each of their values."""
    # Read twice, so that they are never all in memory.
    start = Cursor(project, id, 0)
    chunks = csv_chunks(_metrics(store, start), value_names(_metrics(store, start)))
    headers = {"Content-Disposition": f'attachment; filename="{id}-metrics.csv"'}
    return StreamingResponse(chunks, headers=headers, media_type="text/csv")


def _metrics(store: Store, cursor: Cursor) -> Iterator[Metric]:
    while True:
        page = Page[Metric].model_validate_json(events.metrics_json(store, cursor, _PAGE))
        yield from page.items
        if page.next is None:
            return
        cursor = cursor._replace(after=int(page.next))


# FastAPI's own event streams take an event at a time through two queues for each client.
@router.get(
    "/{id}/events",
    response_class=StreamingResponse,
    responses={200: {"content": _STREAM}},
    dependencies=[Depends(get_job)],
)
async def stream_events(
    store: TheStore,
    caller: TheCaller,
    id: str,
    request: Request,
    after: Annotated[int, Header(alias="Last-Event-ID", ge=0, le=MAX_SEQ)] = 0,
) -> Response:
    """`status`, `metric` and `log` events, until the job ends."""
    stream = request.app.state.streams.follow(Cursor(caller.project, id, after))
    return EventSourceResponse(while_allowed(store, caller, stream), headers=_UNBUFFERED)
