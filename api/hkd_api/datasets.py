"""/datasets"""

from codecs import BOM_UTF8

from fastapi import APIRouter, BackgroundTasks, Request, Response
from fastapi.concurrency import run_in_threadpool

from hkd.archives import HEAD_BYTES, container
from hkd.resources import Dataset, Page
from hkd.spec import Section
from hkd_api.body import BINARY, Body, check_size, stored
from hkd_api.dependencies import After, Label, Limit, Project, TheStore
from hkd_api.zips import check_zip_tail
from hkd_store import datasets, projects
from hkd_store.store import Store

router = APIRouter(prefix="/datasets", tags=["datasets"])


class Import(Section):
    source: str
    """`cifar10`, `cifar100`, a Hugging Face dataset id, or a folder or bucket that is allowed."""


_IMPORT = {"schema": Import.model_json_schema(), "example": {"source": "cifar10"}}
_BODIES = BINARY | {"application/json": _IMPORT}


@router.post(
    "", status_code=202, openapi_extra={"requestBody": {"required": True, "content": _BODIES}}
)
async def add_dataset(
    store: TheStore,
    project: Project,
    request: Request,
    response: Response,
    afterwards: BackgroundTasks,
    name: Label = None,
) -> Dataset:
    """The body is the archive itself, or JSON that names a source. Its content tells which."""
    body = Body(request)
    check_size(store, body.declared_bytes)
    head = await body.peek(HEAD_BYTES)
    # A tar begins with a member's name, which may be anything, and is padded with NULs.
    if head.removeprefix(BOM_UTF8).lstrip().startswith(b"{") and b"\0" not in head:
        dataset = await _import(store, project, name, body)
    else:
        kind = container(head)
        async with stored(store, project, body) as upload:
            if kind == "zip":
                await run_in_threadpool(check_zip_tail, upload.tail, store.settings.limits)
            dataset = await run_in_threadpool(
                datasets.add_upload, store, project, name, upload.folder, upload.sha256
            )
    response.headers["Location"] = f"/datasets/{dataset.id}"
    afterwards.add_task(store.queue.wake)
    return dataset


async def _import(store: Store, project: str, name: str | None, body: Body) -> Dataset:
    source = (await body.parse(Import)).source
    await run_in_threadpool(projects.allowed_source, store, project, source)
    return await run_in_threadpool(datasets.add_source, store, project, name, source)


@router.get("")
def list_datasets(
    store: TheStore, project: Project, after: After = None, limit: Limit = 100
) -> Page[Dataset]:
    return datasets.page(store, project, after, limit)


@router.get("/{id}")
def get_dataset(store: TheStore, project: Project, id: str) -> Dataset:
    return datasets.get(store, project, id)


@router.delete("/{id}", status_code=204)
def delete_dataset(store: TheStore, project: Project, id: str) -> None:
    """Refused while a job that has not ended needs it."""
    datasets.delete(store, project, id)
