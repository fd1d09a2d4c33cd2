"""/architectures and /methods: what can be asked for."""

from inspect import getdoc
from typing import Annotated

from fastapi import APIRouter, Query

from hkd import catalogue
from hkd.catalogue import Architecture
from hkd.resources import MethodInfo, Page
from hkd.spec import METHODS

router = APIRouter(tags=["catalogue"])


@router.get("/architectures")
def list_architectures(
    q: Annotated[str, Query(description="Part of a name or of a family.")] = "",
    after: Annotated[str, Query(description="`next` of the page before.")] = "",
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> Page[Architecture]:
    found = [entry for entry in catalogue.search(q) if entry.name > after]
    return Page(items=found[:limit], next=found[limit - 1].name if len(found) > limit else None)


@router.get("/methods")
def list_methods() -> Page[MethodInfo]:
    return Page(
        items=[
            MethodInfo(name=name, description=getdoc(spec) or "", options=spec.model_json_schema())
            for name, spec in METHODS.items()
        ]
    )
