"""Projects and their settings."""

import re
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from hkd.errors import NotFound
from hkd.sources import Source, parse_source
from hkd.team import PROJECT_NAME, Project, ProjectSettings
from hkd_store import quotas, subjects
from hkd_store.store import Store
from hkd_store.tables import DEFAULT_PROJECT, ProjectRow


def ensure(session: Session, name: str) -> None:
    if session.get(ProjectRow, name) is None:
        # Another request may be making it too.
        with suppress(IntegrityError), session.begin_nested():
            session.add(ProjectRow(id=name))


def change(store: Store, name: str, settings: ProjectSettings) -> Project:
    with store.database.write() as session:
        ensure(session, name)
        row = subjects.lock_project(session, name)
        for field, value in settings.model_dump(exclude_unset=True).items():
            setattr(row, field, value)
        return _show(store, session, row)


def get(store: Store, name: str) -> Project:
    with store.database.read() as session:
        row = session.get(ProjectRow, name) if re.fullmatch(PROJECT_NAME, name) else None
        if row is None:
            raise not_found(name)
        return _show(store, session, row)


def every(store: Store) -> list[Project]:
    with store.database.read() as session:
        return [_show(store, session, row) for row in session.scalars(select(ProjectRow)).all()]


def allowed_source(store: Store, name: str, text: str) -> Source:
    """Never the service's own files, which are every project's, even if a root takes them in."""
    with store.database.read() as session:
        roots = _roots(store, session.get_one(ProjectRow, name))
    settings = store.settings
    storage = store.storage.local_root or settings.storage_url
    own = (storage, settings.scratch, settings.cache, settings.copies)
    return parse_source(text, roots, private=[str(place) for place in own])


def not_found(name: str) -> NotFound:
    return NotFound(
        "project_not_found", f"name: there is no project {name[:200]!r}. GET /projects lists them."
    )


def _roots(store: Store, row: ProjectRow) -> list[str]:
    """`HKD_IMPORT_ROOTS` is the administrator's own: a new project can import from nowhere."""
    from_settings = store.settings.import_roots if row.id == DEFAULT_PROJECT else []
    return [*from_settings, *(row.import_roots or [])]


def _show(store: Store, session: Session, row: ProjectRow) -> Project:
    return Project(
        name=row.id,
        max_running_jobs=row.max_running_jobs,
        max_queued_jobs=row.max_queued_jobs,
        max_stored_bytes=row.max_stored_bytes,
        import_roots=_roots(store, row),
        running_jobs=quotas.count_jobs(session, row.id, "running"),
        queued_jobs=quotas.count_queued(session, row.id),
        stored_bytes=quotas.stored_bytes(session, row.id),
        created_at=row.created_at,
    )
