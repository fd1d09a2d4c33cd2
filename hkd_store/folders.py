"""The ledger of stored folders, which leaves no orphan file whenever a process dies.

A folder is staged before it is written, kept in the transaction that first refers to it, and
dropped in the one that stops referring to it. `collect` removes what has been dropped.
"""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from hkd.errors import Conflict
from hkd_store.store import Store
from hkd_store.tables import FolderRow, now

UPLOAD_TIME = timedelta(hours=24)

# Names of the one file in a folder.
UPLOAD = "upload"
WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint"
SHARED = "shared"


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


def keep(session: Session, folder: Written) -> str:
    kept = session.scalar(
        update(FolderRow)
        .where(FolderRow.prefix == folder.prefix, FolderRow.state == "staged")
        .values(state="kept", bytes=folder.bytes)
        .returning(FolderRow.prefix)
    )
    if kept is None:
        raise Conflict("upload_expired", "body: the upload took more than a day. Send it again.")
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
    """Drop uploads whose API process died while it received them."""
    with store.database.write() as session:
        session.execute(
            update(FolderRow)
            .where(FolderRow.state == "staged", FolderRow.task_id.is_(None))
            .where(FolderRow.created_at < now() - UPLOAD_TIME)
            .values(state="dropped")
        )


def collect(store: Store) -> None:
    with store.database.read() as session:
        dropped = list(session.scalars(select(FolderRow.prefix).filter_by(state="dropped")))
    for prefix in dropped:
        _remove(store, prefix)


def _remove(store: Store, prefix: str) -> None:
    store.storage.remove(prefix)
    with store.database.write() as session:
        session.execute(delete(FolderRow).filter_by(prefix=prefix))
