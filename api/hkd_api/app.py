"""The FastAPI application."""

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline

from hkd_api import (
    artifacts,
    catalogue,
    courier,
    dashboard,
    datasets,
    events,
    exports,
    health,
    history,
    jobs,
    keys,
    metrics,
    models,
    pictures,
    predict,
    problems,
    projects,
    sweeps,
    webhooks,
    workers,
)
from hkd_api.callers import authenticate
from hkd_api.dependencies import refuse_unknown_parameters
from hkd_api.docs import INTRODUCTION
from hkd_api.streams import Streams
from hkd_api.students import Students
from hkd_store.store import Store

RESOURCES = (
    datasets,
    pictures,
    models,
    jobs,
    sweeps,
    events,
    history,
    artifacts,
    exports,
    predict,
    catalogue,
    webhooks,
    projects,
    keys,
    workers,
    metrics,
)


def create_app(store: Store, key: str) -> FastAPI:
    """`key` is the administrator's."""
    content = {problems.MEDIA_TYPE: {"schema": problems.Problem.model_json_schema()}}
    errors: dict[int | str, dict[str, Any]] = {
        "4XX": {"description": "Refused", "content": content},
        "5XX": {"description": "Failed", "content": content},
    }
    app = FastAPIOffline(
        title="hkd",
        summary="Knowledge distillation as a service.",
        version=version("hkd"),
        description=INTRODUCTION,
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        responses=errors,
        lifespan=lambda _: courier.delivering(store),
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.store, app.state.key, app.state.streams = store, key, Streams(store)
    app.state.students = Students(store)
    problems.install(app)
    dashboard.install(app)
    app.include_router(health.router)
    guards = [Depends(authenticate), Depends(refuse_unknown_parameters)]
    for routes in RESOURCES:
        app.include_router(routes.router, dependencies=guards)
    return app
