"""/architectures, /weights and /methods: what can be asked for."""

from inspect import getdoc
from typing import Annotated

from fastapi import APIRouter, Query

from hkd import catalogue
from hkd.catalogue import Architecture
from hkd.method_specs import METHODS
from hkd.resources import MethodInfo, Page
from hkd.team import Pretrained
from hkd_api.dependencies import Limit, TheStore
from hkd_api.pages import AfterName, page_by_name
from hkd_store import pretrained

router = APIRouter(tags=["catalogue"])


@router.get("/architectures")
def list_architectures(
    q: Annotated[str, Query(description="Part of a name or of a family.")] = "",
    after: AfterName = "",
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> Page[Architecture]:
    return page_by_name(catalogue.search(q), after, limit)


@router.get("/weights")
def list_weights(store: TheStore, after: AfterName = "", limit: Limit = 100) -> Page[Pretrained]:
    """The published weights that the operator has stored. Workers need no internet for these."""
    return page_by_name(pretrained.stored(store), after, limit)


@router.get("/methods")
def list_methods(after: AfterName = "", limit: Limit = 100) -> Page[MethodInfo]:
    methods = [
        MethodInfo(name=name, description=getdoc(spec) or "", options=spec.model_json_schema())
        for name, spec in METHODS.items()
    ]
    return page_by_name(methods, after, limit)
