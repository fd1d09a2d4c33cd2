"""/healthz and /readyz, which need no key."""

from fastapi import APIRouter

from hkd_api.dependencies import TheStore

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def check_health() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz")
def check_readiness(store: TheStore) -> dict[str, str]:
    """503 unless the database and the storage answer. The broker need not: workers also poll."""
    store.database.ping()
    store.storage.ping()
    broker = "ok" if store.queue.answers() else "unavailable"
    return {"status": "ok", "database": "ok", "storage": "ok", "broker": broker}
