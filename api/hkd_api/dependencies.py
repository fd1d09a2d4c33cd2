"""What routes share: the store, the caller's project, and the form of a query."""

from typing import Annotated

from fastapi import Depends, Header, Query, Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query as QueryParameter

from hkd.errors import InvalidInput, suggestion
from hkd.spec import Name
from hkd_api.callers import TheCaller
from hkd_store.store import Store
from hkd_store.subjects import ID


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


async def _project(caller: TheCaller) -> str:
    return caller.project


async def refuse_unknown_parameters(request: Request) -> None:
    """A misspelt filter would otherwise be ignored, and give a wrong answer."""
    if not request.query_params:
        return
    known = [
        parameter.alias
        for parameter in get_flat_params(request.scope["route"].dependant)
        if isinstance(parameter.field_info, QueryParameter)
    ]
    for name in request.query_params:
        if name not in known:
            raise InvalidInput(
                "unknown_parameter",
                f"{name[:200]}: there is no such query parameter.{suggestion(name[:200], known)} "
                f"This route takes {', '.join(known) or 'none'}.",
            )


TheStore = Annotated[Store, Depends(_store)]
Project = Annotated[str, Depends(_project)]
Label = Annotated[Name | None, Query(description="A name for your own use.")]
IdempotencyKey = Annotated[Name | None, Header(alias="Idempotency-Key")]
After = Annotated[str | None, Query(pattern=ID, description="`next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
