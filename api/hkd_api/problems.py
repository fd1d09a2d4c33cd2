"""Every error as RFC 9457 problem+json, made in this one place."""

from collections.abc import Mapping
from http import HTTPStatus

import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hkd.errors import HkdError
from hkd.spec import explain
from hkd_store.database import Unavailable

MEDIA_TYPE = "application/problem+json"
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    # Or the server would take in the rest of the body, and many clients would not hear until then.
    413: {"Connection": "close"},
    503: {"Retry-After": "2"},
}

log = structlog.get_logger()


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str


def problem(
    status: int, code: str, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    # A detail quotes the user's text, which JSON allows to hold half a surrogate pair.
    detail = detail.encode(errors="replace").decode()
    body = Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)
    return Response(body.model_dump_json(), status, headers or _HEADERS.get(status), MEDIA_TYPE)


def install(app: FastAPI) -> None:
    @app.exception_handler(HkdError)
    async def refused(_: Request, error: HkdError) -> Response:
        if isinstance(error, Unavailable):
            log.warning(error.code, cause=str(error.__cause__))
        return problem(error.status, error.code, error.message)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        # A location begins with where the field was sent: query, path or header.
        faults = [{**fault, "loc": fault["loc"][1:]} for fault in error.errors()]
        return problem(422, "invalid_parameter", explain(faults))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        code = HTTPStatus(error.status_code).name.lower()
        detail = f"There is no route {request.method} {request.url.path[:200]}. /docs lists them."
        return problem(error.status_code, code, detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def dropped(_: Request, error: ClientDisconnect) -> Response:
        return problem(400, "incomplete_body", "body: the connection closed before its end.")

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        # The server logs the traceback, and closes the connection.
        detail = "The service failed. Its log has the cause."
        return problem(500, "internal_error", detail, {"Connection": "close"})
