"""/jobs/{id}/metrics and /jobs/{id}/events"""

import asyncio
from collections.abc import AsyncIterable
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from hkd.resources import Metric, Page
from hkd_api.dependencies import Project, TheStore
from hkd_api.jobs import get_job
from hkd_store import events
from hkd_store.database import Unavailable

router = APIRouter(prefix="/jobs", tags=["jobs"])

POLL_SECONDS = 0.25
MAX_SEQ = 2**53


@router.get("/{id}/metrics")
def list_metrics(
    store: TheStore,
    project: Project,
    id: str,
    after: Annotated[int, Query(ge=0, le=MAX_SEQ, description="The last `seq` seen.")] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> Page[Metric]:
    return events.metrics(store, project, id, after, limit)


# The job is looked up in a dependency, because the generator runs after the 200 has been sent.
@router.get("/{id}/events", response_class=EventSourceResponse, dependencies=[Depends(get_job)])
async def stream_events(
    store: TheStore,
    project: Project,
    id: str,
    request: Request,
    after: Annotated[int, Header(alias="Last-Event-ID", ge=0, le=MAX_SEQ)] = 0,
) -> AsyncIterable[ServerSentEvent]:
    """`status`, `metric` and `log` events, until the job ends."""
    while not request.app.state.closing:
        try:
            batch = await run_in_threadpool(events.tail, store, project, id, after)
        except Unavailable:
            batch = []
        if batch is None:
            return
        for event in batch:
            after = event.seq
            yield ServerSentEvent(id=str(event.seq), event=event.type, data=event.data)
        if len(batch) < events.BATCH:
            await asyncio.sleep(POLL_SECONDS)
