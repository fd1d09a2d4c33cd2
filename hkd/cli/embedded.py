"""The service that `hkd distill` runs for itself when `HKD_URL` names none."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from hkd.cli.extras import require
from hkd.client import Client


@contextmanager
def embedded_service(*, works: bool = True, trains: bool = False) -> Iterator[Client]:
    """An API and a worker in this process, on the usual database and storage.

    They run only this command's work, and cancel what is left of it when the block ends.
    A command that `trains` gets its job's process started at once. One that never `works`
    gets no worker, and so needs no torch installed.
    """
    require("api", *["worker"] * works, otherwise="set HKD_URL to use a running service")
    from hkd_store.logs import configure_logs
    from hkd_store.settings import IN_PROCESS, load_settings
    from hkd_store.setup import migrate
    from hkd_store.store import Store, new_scope

    # A shared broker would hand this command's messages to other workers, and nobody would
    # resume from a last checkpoint.
    settings = load_settings().model_copy(update={"broker_url": IN_PROCESS, "stop_seconds": 0})
    migrate(settings)
    # Left open, since Celery's thread may log until the process ends.
    log = (settings.home / "distill.log").open("a", encoding="utf-8")
    configure_logs(settings, log)
    store, key = Store(settings, new_scope()), secrets.token_urlsafe(32)
    with ExitStack() as stack:
        if works:
            from hkd_worker.worker import Worker

            stack.enter_context(Worker(store, log, expected_jobs=int(trains)).running())
        # Last, so that it overlaps with the imports of the job's process.
        from hkd_api.server import serving

        with serving(store, key) as url, Client(url, key) as client:
            yield client
