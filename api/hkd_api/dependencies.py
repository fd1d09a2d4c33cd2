"""What routes share: the store, the caller's project, and the form of a query."""

import secrets
from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query as QueryParameter
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from hkd.errors import InvalidInput, Unauthorized, suggestion
from hkd.spec import Name
from hkd_store.store import Store
from hkd_store.subjects import ID
from hkd_store.tables import DEFAULT_PROJECT

_bearer = HTTPBearer(auto_error=False, description="The API key.")


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


async def authenticate(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> str:
    """The project that the request's key belongs to."""
    # Headers are decoded as Latin-1, so this gives back the bytes that were sent.
    if given and secrets.compare_digest(
        given.credentials.encode("latin-1"), request.app.state.key.encode()
    ):
        return DEFAULT_PROJECT
    raise Unauthorized(
        "unauthorized",
        f"Authorization: the key is {'wrong' if given else 'missing'}. Send "
        "`Authorization: Bearer KEY`, with HKD_API_KEY or the file api-key in HKD_HOME.",
    )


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
Project = Annotated[str, Depends(authenticate)]
Label = Annotated[Name | None, Query(description="A name for your own use.")]
After = Annotated[str | None, Query(pattern=ID, description="`next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
