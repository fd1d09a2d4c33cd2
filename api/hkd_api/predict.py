"""/jobs/{id}/predict"""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, Query, Request

from hkd.errors import Conflict, InvalidInput, NotFound, TooMany, no_student
from hkd.predictions import IMAGE_BYTES, ONNX_FILES, TOP, OnnxFormat, Predictions, check_size
from hkd.resources import Artifact
from hkd_api.body import BINARY, CHUNK_BYTES, Body
from hkd_api.dependencies import Project, TheStore
from hkd_api.reads import read
from hkd_store import jobs
from hkd_store.store import Store

router = APIRouter(prefix="/jobs", tags=["jobs"])

# Of one project's images that wait in this process's memory.
WAITING_BYTES = 5 * IMAGE_BYTES
_waiting = Counter[str]()


@router.post("/{id}/predict", openapi_extra={"requestBody": {"required": True, "content": BINARY}})
async def predict(
    store: TheStore,
    project: Project,
    id: str,
    request: Request,
    top: Annotated[int, Query(ge=1, le=100_000, description="How many classes.")] = TOP,
    format: Annotated[
        OnnxFormat | None, Query(description="By default `onnx`, or else `int8`.")
    ] = None,
) -> Predictions:
    """The body is an image file, which is prepared as it was for the job's scores."""
    file, key = await read(_find_file, store, project, id, format)
    async with _image(project, Body(request)) as image:
        return Predictions(
            predictions=await request.app.state.students.predict(file, key, image, top)
        )


def _find_file(
    store: Store, project: str, id: str, format: OnnxFormat | None
) -> tuple[Artifact, str]:
    for name in [ONNX_FILES[format]] if format else ONNX_FILES.values():
        try:
            return jobs.find_artifact(store, project, id, name)
        except NotFound:
            continue
    if (status := jobs.get(store, project, id).status) != "succeeded":
        raise no_student("id", id, status)
    format = format or "onnx"
    raise Conflict(
        "format_not_exported",
        f"format: {id} has no {ONNX_FILES[format]}. "
        f'POST /jobs/{id}/exports with {{"formats": ["{format}"]}} adds it.',
    )


@asynccontextmanager
async def _image(project: str, body: Body) -> AsyncIterator[bytes]:
    check_size(body.declared_bytes)
    chunks, size = [], 0
    try:
        while chunk := await body.take(CHUNK_BYTES):
            size += len(chunk)
            _waiting[project] += len(chunk)
            check_size(size)
            if _waiting[project] > WAITING_BYTES:
                raise TooMany(
                    "too_many_predictions",
                    f"body: this project has {WAITING_BYTES:,} bytes of images waiting for "
                    "predictions. Send fewer at a time.",
                )
            chunks.append(chunk)
        if not chunks or chunks[0].startswith(b"--"):
            raise InvalidInput(
                "not_an_image" if chunks else "empty_body",
                "body: send the image file itself, and no form (curl: --data-binary @photo.jpg).",
            )
        image = b"".join(chunks)
        chunks.clear()
        yield image
    finally:
        _waiting[project] -= size
