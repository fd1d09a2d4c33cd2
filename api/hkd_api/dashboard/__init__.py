"""The dashboard: static files that use the public API, and the link that signs a laptop in."""

from fastapi import FastAPI

from hkd_api.dashboard import files, sign_in


def install(app: FastAPI) -> None:
    app.state.invitation = sign_in.Invitation()
    app.include_router(sign_in.router, include_in_schema=False)
    app.include_router(files.router, include_in_schema=False)
