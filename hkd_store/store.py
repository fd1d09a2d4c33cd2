"""The three things that the API and the workers share."""

import secrets

from hkd_store.database import Database
from hkd_store.queue import CeleryQueue, InProcessQueue
from hkd_store.settings import IN_PROCESS, Settings
from hkd_store.storage import Storage

EMBEDDED = "embedded-"


def new_scope() -> str:
    """A scope for an embedded service. Its worker takes the same name."""
    return f"{EMBEDDED}{secrets.token_hex(8)}"


class Store:
    """Tasks that it adds carry `scope`, and only a worker with the same scope claims them."""

    def __init__(self, settings: Settings, scope: str = "") -> None:
        self.settings = settings
        self.scope = scope
        self.database = Database(settings)
        self.storage = Storage(settings)
        self.queue = (
            InProcessQueue() if settings.broker_url == IN_PROCESS else CeleryQueue(settings)
        )
