"""/models"""

from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BeforeValidator, ValidationError

from hkd import catalogue
from hkd.errors import InvalidInput
from hkd.resources import Model, Page, WeightsInfo
from hkd.spec import Name, explain
from hkd_api.body import BINARY, Body, check_size, stored
from hkd_api.dependencies import After, Label, Limit, Project, TheStore
from hkd_store import models

router = APIRouter(prefix="/models", tags=["models"])


def _split(values: list[str]) -> list[str]:
    """Repeated values are left whole, so that a class's name can hold a comma."""
    return [part.strip() for part in values[0].split(",")] if len(values) == 1 else values


Values = Annotated[
    list[str],
    Query(default_factory=list, description="Repeat the parameter, or separate with commas."),
    BeforeValidator(_split),
]


@router.post(
    "", status_code=202, openapi_extra={"requestBody": {"required": True, "content": BINARY}}
)
async def add_model(
    store: TheStore,
    project: Project,
    request: Request,
    response: Response,
    afterwards: BackgroundTasks,
    architecture: Name,
    classes: Values,
    image_size: Values,
    mean: Values,
    std: Values,
    name: Label = None,
) -> Model:
    """The body is safetensors or a PyTorch state dict. `classes` are in the order of its outputs.

    Give `image_size`, `mean` and `std` where they differ from the architecture's.
    """
    catalogue.lookup(architecture, "architecture")
    size = image_size[0] if len(image_size) == 1 else image_size
    info = _parse(
        architecture=architecture,
        classes=classes,
        image_size=size or None,
        mean=mean or None,
        std=std or None,
    )
    body = Body(request)
    check_size(store, body.declared_bytes)
    if not await body.peek(1):
        raise InvalidInput("empty_body", "body: it is empty. Send the weights file as the body.")
    async with stored(store, project, body) as upload:
        model = await run_in_threadpool(models.add, store, project, name, info, upload.folder)
    response.headers["Location"] = f"/models/{model.id}"
    afterwards.add_task(store.queue.wake)
    return model


def _parse(**fields: Any) -> WeightsInfo:
    try:
        return WeightsInfo.model_validate(fields)
    except ValidationError as error:
        raise InvalidInput("invalid_parameter", explain(error.errors())) from None


@router.get("")
def list_models(
    store: TheStore, project: Project, after: After = None, limit: Limit = 100
) -> Page[Model]:
    return models.page(store, project, after, limit)


@router.get("/{id}")
def get_model(store: TheStore, project: Project, id: str) -> Model:
    return models.get(store, project, id)


@router.delete("/{id}", status_code=204)
def delete_model(store: TheStore, project: Project, id: str) -> None:
    """Refused while a job that has not ended needs it."""
    models.delete(store, project, id)
