"""/datasets/{id}/samples and /datasets/{id}/pictures"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from hkd.limits import Limits
from hkd.resources import Page, SplitName
from hkd_api.dependencies import Limit, Project, TheStore
from hkd_store import pictures
from hkd_store.pictures import ClassSamples

router = APIRouter(prefix="/datasets", tags=["datasets"])

SIDE = 256
_JPEG = {"image/jpeg": {"schema": {"type": "string", "format": "binary"}}}
_KEPT = {"Cache-Control": "private, max-age=3600", "Vary": "Authorization"}
# Each may hold a picture of the largest size.
_THREADS = ThreadPoolExecutor(2, "thumbnail")


@router.get("/{id}/samples")
def list_samples(
    store: TheStore,
    project: Project,
    id: str,
    after: Annotated[int, Query(ge=0, description="`next` of the page before.")] = 0,
    limit: Limit = 100,
) -> Page[ClassSamples]:
    """The classes in output order, each with a few of its training images."""
    return pictures.samples(store, project, id, after, limit)


@router.get(
    "/{id}/pictures/{split}/{position}",
    response_class=Response,
    responses={200: {"content": _JPEG}},
)
async def get_picture(
    store: TheStore,
    project: Project,
    id: str,
    split: SplitName,
    position: Annotated[int, Path(ge=0)],
) -> Response:
    """An image as training decodes it, at most 256 pixels on a side."""

    def make() -> bytes:
        return _thumbnail(pictures.read(store, project, id, split, position), store.settings.limits)

    jpeg = await asyncio.get_running_loop().run_in_executor(_THREADS, make)
    return Response(jpeg, headers=_KEPT, media_type="image/jpeg")


def _thumbnail(file: bytes, limits: Limits) -> bytes:
    # Pillow and NumPy would slow the API's start, and most processes never need them.
    from hkd.images import decode

    picture, jpeg = decode(file, limits), BytesIO()
    picture.thumbnail((SIDE, SIDE))
    picture.save(jpeg, "JPEG", quality=90, subsampling=0)
    return jpeg.getvalue()
