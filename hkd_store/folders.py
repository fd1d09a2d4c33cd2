"""The ledger of stored folders, which leaves no orphan file whenever a process dies.

A folder is staged before it is written, kept in the transaction that first refers to it, and
dropped in the one that stops referring to it. `collect` removes what has been dropped.
"""

import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from threading import Event, Thread

import structlog
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from hkd.errors import Conflict
from hkd_store.database import Unavailable
from hkd_store.store import Store
from hkd_store.tables import FolderRow, now

# How long an upload is kept with no renewal. It outlasts a restart of the database.
UPLOAD_TIME = timedelta(minutes=10)

# Names of the one file in a folder.
UPLOAD = "upload"
WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint"
SHARED = "shared"

log = structlog.get_logger()


@dataclass(frozen=True)
class Written:
    """A staged folder whose files are all in storage."""

    prefix: str
    bytes: int


def stage(session: Session, project: str, label: str, task_id: int | None = None) -> str:
    prefix = f"{project}/{label}-{secrets.token_hex(8)}"
    session.add(FolderRow(prefix=prefix, project=project, state="staged", task_id=task_id))
    return prefix


def stage_upload(store: Store, project: str) -> str:
    with store.database.write() as session:
        return stage(session, project, "upload")


@contextmanager
def renewing(store: Store, prefix: str) -> Iterator[None]:
    """Keep an upload from expiring while the block writes it."""
    upload, done = update(FolderRow).filter_by(prefix=prefix, state="staged"), Event()

    def renew() -> None:
        while not done.wait(store.settings.renew_seconds):
            with suppress(Unavailable), store.database.write() as session:
                session.execute(upload.values(created_at=now()))

    # Never joined: an event loop may be running the block.
    Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def keep(session: Session, folder: Written) -> str:
    kept = session.scalar(
        update(FolderRow)
        .where(FolderRow.prefix == folder.prefix, FolderRow.state == "staged")
        .values(state="kept", bytes=folder.bytes)
        .returning(FolderRow.prefix)
    )
    if kept is None:
        raise Conflict("upload_expired", "body: the upload was held up too long. Send it again.")
    return folder.prefix


def kept_among(store: Store, prefixes: Collection[str]) -> set[str]:
    kept = select(FolderRow.prefix).where(FolderRow.state == "kept", FolderRow.prefix.in_(prefixes))
    with store.database.read() as session:
        return set(session.scalars(kept))


def drop(session: Session, *prefixes: str | None) -> None:
    session.execute(update(FolderRow).where(FolderRow.prefix.in_(prefixes)).values(state="dropped"))


def drop_staged(session: Session, task_id: int) -> None:
    """Drop what the task's attempt wrote and did not publish."""
    session.execute(
        update(FolderRow)
        .where(FolderRow.state == "staged", FolderRow.task_id == task_id)
        .values(state="dropped")
    )


def abandon(store: Store, prefix: str) -> None:
    """Remove a folder unless it was kept. Its writer may have outlived the ledger's row."""
    with store.database.write() as session:
        row = session.get(FolderRow, prefix, with_for_update=True)
        if row is not None:
            if row.state == "kept":
                return
            row.state = "dropped"
    _remove(store, prefix)


def expire_uploads(store: Store) -> None:
    """Drop uploads whose writer has died."""
    with store.database.write() as session:
        session.execute(
            update(FolderRow)
            .where(FolderRow.state == "staged", FolderRow.task_id.is_(None))
            .where(FolderRow.created_at < now() - UPLOAD_TIME)
            .values(state="dropped")
        )


def collect(store: Store) -> None:
    """An outage is no error: the caller's change is made, and workers remove what is left."""
    try:
        with store.database.read() as session:
            dropped = list(session.scalars(select(FolderRow.prefix).filter_by(state="dropped")))
        for prefix in dropped:
            _remove(store, prefix)
    except Unavailable as error:
        log.warning("could not remove dropped folders", cause=str(error.__cause__))


def _remove(store: Store, prefix: str) -> None:
    store.storage.remove(prefix)
    with store.database.write() as session:
        session.execute(delete(FolderRow).filter_by(prefix=prefix))
