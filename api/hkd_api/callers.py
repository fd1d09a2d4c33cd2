"""Who a request's key belongs to."""

import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from structlog.contextvars import bind_contextvars

from hkd.errors import Forbidden, Unauthorized
from hkd_api.reads import read
from hkd_store import keys
from hkd_store.database import Unavailable
from hkd_store.store import Store
from hkd_store.tables import DEFAULT_PROJECT

RECHECK_SECONDS = 15

_bearer = HTTPBearer(auto_error=False, description="A project's key, or the administrator's.")


@dataclass(frozen=True)
class Caller:
    project: str
    key: str = field(repr=False)
    is_administrator: bool = False


async def authenticate(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Caller:
    if given:
        key, state = given.credentials, request.app.state
        # Headers are decoded as Latin-1, so this gives back the bytes that were sent.
        if secrets.compare_digest(key.encode("latin-1"), state.key.encode()):
            bind_contextvars(project=DEFAULT_PROJECT, caller="administrator")
            return Caller(DEFAULT_PROJECT, key, is_administrator=True)
        if found := await read(keys.find, state.store, key):
            bind_contextvars(project=found.project, caller=found.id)
            return Caller(found.project, key)
    raise Unauthorized(
        "unauthorized",
        f"Authorization: the key is {'wrong or revoked' if given else 'missing'}. Send "
        "`Authorization: Bearer KEY`, with your project's key or the administrator's, which is "
        "HKD_API_KEY or the file api-key in HKD_HOME.",
    )


TheCaller = Annotated[Caller, Depends(authenticate)]


async def _require_administrator(caller: TheCaller) -> None:
    if not caller.is_administrator:
        raise Forbidden(
            "forbidden",
            "Authorization: this is a project's key, and only the administrator's will do.",
        )


ADMINISTRATOR = [Depends(_require_administrator)]


async def while_allowed(
    store: Store, caller: Caller, stream: AsyncGenerator[bytes]
) -> AsyncIterator[bytes]:
    """A stream may last for days, so it ends when its key is revoked."""
    checked = time.monotonic()
    async with aclosing(stream):
        async for chunk in stream:
            if not caller.is_administrator and time.monotonic() - checked >= RECHECK_SECONDS:
                with suppress(Unavailable):
                    if await read(keys.find, store, caller.key) is None:
                        return
                    checked = time.monotonic()
            yield chunk
