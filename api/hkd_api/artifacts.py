"""/jobs/{id}/artifacts"""

import re
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Header, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from hkd.resources import Artifact, Page
from hkd_api.body import BINARY
from hkd_api.dependencies import Limit, Project, TheStore
from hkd_api.pages import AfterName, page_by_name
from hkd_api.problems import problem
from hkd_store import jobs

router = APIRouter(prefix="/jobs", tags=["jobs"])

_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})", re.ASCII | re.IGNORECASE)


@router.get("/{id}/artifacts")
def list_artifacts(
    store: TheStore, project: Project, id: str, after: AfterName = "", limit: Limit = 100
) -> Page[Artifact]:
    """Empty until the job has succeeded."""
    return page_by_name(jobs.artifacts(store, project, id), after, limit)


@router.get("/{id}/artifacts/{name}", response_class=Response, responses={200: {"content": BINARY}})
async def download_artifact(
    store: TheStore,
    project: Project,
    id: str,
    name: str,
    wanted: Annotated[str, Header(alias="Range")] = "",
    if_range: Annotated[str | None, Header(alias="If-Range")] = None,
) -> Response:
    artifact, key = await run_in_threadpool(jobs.find_artifact, store, project, id, name)
    etag, size = f'"{artifact.sha256}"', artifact.bytes
    part = _byte_range(wanted, size) if if_range in (None, etag) else None
    start, stop = part or (0, size)
    if start >= stop:
        detail = f"Range: {name} has only {size} bytes."
        return problem(416, "range_not_satisfiable", detail, {"Content-Range": f"bytes */{size}"})
    headers = {
        "Accept-Ranges": "bytes",
        "Content-Disposition": f'attachment; filename="{quote(name)}"',
        "Content-Length": str(stop - start),
        "ETag": etag,
    }
    if part:
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
    media_type = "application/json" if name.endswith(".json") else "application/octet-stream"
    chunks = await store.storage.stream(key, start, stop)
    return StreamingResponse(chunks, 206 if part else 200, headers, media_type)


def _byte_range(header: str, size: int) -> tuple[int, int] | None:
    """Start and stop of one range. RFC 9110 lets a server answer any other form with the whole."""
    match = _RANGE.fullmatch(header)
    if match is None or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return max(size - int(last), 0), size
    return int(first), min(int(last) + 1, size) if last else size
