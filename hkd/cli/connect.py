"""Which service a command talks to."""

from contextlib import AbstractContextManager

from hkd.cli.embedded import embedded_service
from hkd.client import Client
from hkd.resources import JobStatus
from hkd.settings import ClientSettings


def is_embedded() -> bool:
    return ClientSettings().url is None


def is_ours(status: JobStatus) -> bool:
    """Whether work that is resumed from `status` runs in this command, and ends with it."""
    # Work that is live already has a worker of another service.
    return is_embedded() and status not in ("queued", "running")


def connect(*, works: bool = True, trains: bool = False) -> AbstractContextManager[Client]:
    """The service at `HKD_URL`, else one on this machine's `HKD_HOME` for the duration."""
    return embedded_service(works=works, trains=trains) if is_embedded() else Client()
