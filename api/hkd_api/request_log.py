"""Gives each request an id, and one line in the log.

The line names the route and never the address, in which a client may have put a key.
"""

import logging
import re
import time
import uuid

import structlog
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from structlog.contextvars import bind_contextvars, clear_contextvars

from hkd_store.subjects import ID

HEADER = "X-Request-ID"
# What proxies send. With no underscore, it cannot be a key.
_GIVEN_ID = re.compile(r"[A-Za-z0-9-]{8,64}")
_PROBES = ("/healthz", "/readyz", "/metrics")

log = structlog.get_logger()


class RequestLog:
    """Outside the application, so that its answer to an unforeseen error has the id too."""

    def __init__(self, app: ASGIApp, *, quiet: bool) -> None:
        self._app = app
        self._quiet = quiet

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        given = Headers(scope=scope).get(HEADER, "")
        request_id = given if _GIVEN_ID.fullmatch(given) else uuid.uuid4().hex
        # They stay bound to the end of the task, in which uvicorn logs any traceback.
        clear_contextvars()
        bind_contextvars(request_id=request_id)
        start = time.monotonic()

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers[HEADER] = request_id
                self._log(scope, message["status"], headers.get("location", ""), start)
            await send(message)

        await self._app(scope, receive, send_with_id)

    def _log(self, scope: Scope, status: int, location: str, start: float) -> None:
        route = getattr(scope.get("route"), "path", None)
        subject = scope.get("path_params", {}).get("id") or location.rpartition("/")[2]
        if re.fullmatch(ID, subject) and status != 404:
            bind_contextvars(subject=subject)
        is_routine = self._quiet or (route in _PROBES and status == 200)
        log.log(
            logging.DEBUG if is_routine else logging.INFO,
            "request",
            method=scope["method"],
            route=route,
            status=status,
            ms=round(1000 * (time.monotonic() - start)),
            client=(scope.get("client") or [None])[0],
        )
