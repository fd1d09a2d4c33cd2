"""`hkd serve`, `hkd worker` and `hkd migrate`. Each imports its extra only when it runs."""

import json
from typing import Annotated

import typer

from hkd.cli.extras import require


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Run the API alone.")] = False,
) -> None:
    """Run the API, with one worker for each GPU, or one on the CPU."""
    require("api", *([] if no_worker else ["worker"]))
    from hkd_api import server
    from hkd_worker.local import local_workers

    server.serve(host, port, None if no_worker else local_workers())


def worker() -> None:
    """Run one worker for each GPU, or one on the CPU, on any machine that reaches the rest."""
    require("worker")
    from hkd_worker.main import run_worker

    run_worker()


def migrate(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Bring the database to this version's schema."""
    require("store")
    from hkd_store import setup
    from hkd_store.settings import load_settings

    revision = setup.migrate(load_settings())
    print(json.dumps({"schema": revision}) if as_json else f"The database has schema {revision}.")
