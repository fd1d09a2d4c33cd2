"""The link that `hkd serve` prints. Its code is good once, and is traded for a project's key."""

import secrets
import time
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from fastapi.concurrency import run_in_threadpool

from hkd.errors import Unauthorized
from hkd.team import KeyRequest, NewKey
from hkd_api.dependencies import TheStore
from hkd_store import keys
from hkd_store.tables import DEFAULT_PROJECT

MINUTES = 15

router = APIRouter()


class Invitation:
    """It lives in one process's memory, and is used only from the event loop once that runs."""

    def __init__(self) -> None:
        self._code = ""
        self._deadline = 0.0

    def link(self, url: str) -> str:
        # The wall clock, since the monotonic one stands still while a laptop sleeps.
        self._code, self._deadline = secrets.token_urlsafe(24), time.time() + 60 * MINUTES
        # A browser sends no fragment, so the code reaches no proxy's log.
        return f"{url}/#/sign-in/{self._code}"

    def redeem(self, code: str) -> None:
        is_right = secrets.compare_digest(code.encode(), self._code.encode())
        if not is_right or time.time() >= self._deadline:
            raise Unauthorized(
                "unauthorized",
                f"This link has been used, or is over {MINUTES} minutes old. "
                "Sign in with a key, or start `hkd serve` again for a new link.",
            )
        self._deadline = 0.0


@router.post("/dashboard/sign-in", status_code=201)
async def sign_in(
    store: TheStore,
    request: Request,
    response: Response,
    authorization: Annotated[str, Header()] = "",
) -> NewKey:
    """The browser gets a key that can be revoked, and never the administrator's."""
    request.app.state.invitation.redeem(authorization.removeprefix("Bearer "))
    response.headers["Cache-Control"] = "no-store"
    wanted = KeyRequest(name="dashboard", project=DEFAULT_PROJECT)
    return await run_in_threadpool(keys.create, store, wanted)
