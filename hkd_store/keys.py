"""Projects' keys, of which only a hash is stored."""

import hashlib
import re
import secrets

from sqlalchemy import select

from hkd.errors import NotFound
from hkd.resources import Page
from hkd.team import KEY_PREFIX, Key, KeyRequest, NewKey
from hkd_store import pages, projects
from hkd_store.store import Store
from hkd_store.subjects import ID
from hkd_store.tables import KeyRow, new_id, now


def generate() -> str:
    return f"{KEY_PREFIX}{secrets.token_urlsafe(32)}"


def create(store: Store, request: KeyRequest) -> NewKey:
    key = generate()
    with store.database.write() as session:
        projects.ensure(session, request.project)
        row = KeyRow(id=new_id("key"), digest=_digest(key), **request.model_dump())
        session.add(row)
    return NewKey(**_show(row).model_dump(), key=key)


def find(store: Store, key: str) -> Key | None:
    """None for a key that is unknown or revoked."""
    with store.database.read() as session:
        row = session.scalar(select(KeyRow).filter_by(digest=_digest(key), revoked_at=None))
    return _show(row) if row else None


def page(store: Store, project: str | None, after: str | None, limit: int) -> Page[Key]:
    with store.database.read() as session:
        rows, following = pages.newest_first(session, KeyRow, after, limit, project=project)
    return Page(items=[_show(row) for row in rows], next=following)


def revoke(store: Store, id: str) -> None:
    with store.database.write() as session:
        row = session.get(KeyRow, id) if re.fullmatch(ID, id) else None
        if row is None:
            # Not quoted back: it may be the key itself.
            raise NotFound("key_not_found", "id: no key has this id. GET /keys lists their ids.")
        row.revoked_at = row.revoked_at or now()


def _digest(key: str) -> str:
    # 256 random bits cannot be guessed, so they need neither a salt nor a slow hash.
    return hashlib.sha256(key.encode()).hexdigest()


def _show(row: KeyRow) -> Key:
    return Key.model_validate(row, from_attributes=True)
