"""Datasets. Equal ones share a stored folder, which goes with the last of them."""

from importlib.metadata import version

from sqlalchemy import select
from sqlalchemy.orm import Session

from hkd.resources import Dataset, DatasetSummary, Page
from hkd_store import folders, leases, pages, quotas, subjects, tasks
from hkd_store.folders import Written
from hkd_store.leases import Lease
from hkd_store.store import Store
from hkd_store.tables import DatasetRow, SharedFileRow, TaskRow, new_id


def show(row: DatasetRow) -> Dataset:
    return Dataset.model_validate(
        {name: getattr(row, name) for name in Dataset.model_fields if hasattr(row, name)}
        | {name: value for name, value in (row.summary or {}).items() if name != "digest"}
    )


def add_upload(
    store: Store, project: str, name: str | None, upload: Written, sha256: str
) -> Dataset:
    """An archive that this version has ingested before is ready at once; its upload is not kept."""
    fingerprint = f"{version('hkd')}:{sha256}"
    with store.database.write() as session:
        row, task = _add(store, session, project, name)
        twin = session.scalar(
            select(DatasetRow)
            .filter_by(project=project, fingerprint=fingerprint, status="ready")
            .limit(1)
        )
        row.fingerprint = fingerprint
        if twin is None:
            row.upload = folders.keep(session, upload)
            quotas.check_storage(session, project, "body")
        else:
            row.folder, row.digest, row.summary = twin.folder, twin.digest, twin.summary
            row.images_read = twin.images_read
            tasks.succeed(session, task)
        return show(row)


def add_source(store: Store, project: str, name: str | None, source: str) -> Dataset:
    with store.database.write() as session:
        row, _ = _add(store, session, project, name)
        quotas.check_storage(session, project, "source", more=1)
        row.source = source
        return show(row)


def _add(
    store: Store, session: Session, project: str, name: str | None
) -> tuple[DatasetRow, TaskRow]:
    subjects.lock_project(session, project)
    id = new_id("ds")
    task = tasks.add(session, project, "ingest", id, store.scope)
    row = DatasetRow(project=project, id=id, task_id=task.id, name=name, status="processing")
    session.add(row)
    session.flush()
    return row, task


def get(store: Store, project: str, id: str) -> Dataset:
    with store.database.read() as session:
        return show(subjects.find(session, DatasetRow, project, id))


def page(store: Store, project: str, after: str | None, limit: int) -> Page[Dataset]:
    with store.database.read() as session:
        rows, following = pages.newest_first(session, DatasetRow, after, limit, project=project)
        return Page(items=[show(row) for row in rows], next=following)


def delete(store: Store, project: str, id: str) -> None:
    with store.database.write() as session:
        row, task = subjects.find_locked(session, DatasetRow, project, id)
        tasks.delete_with_subject(session, task, row)
        if row.digest is not None:
            same_data = _with_digest(session, project, row.digest)
            if all(other.folder != row.folder for other in same_data):
                folders.drop(session, row.folder)
            if not same_data:
                shared = select(SharedFileRow).filter_by(project=project, digest=row.digest)
                for file in session.scalars(shared).all():
                    folders.drop(session, file.folder)
                    session.delete(file)
    folders.collect(store)


def has_digest(store: Store, project: str, digest: str) -> bool:
    with store.database.read() as session:
        query = select(DatasetRow.id).filter_by(project=project, digest=digest).limit(1)
        return session.scalar(query) is not None


def claimed(store: Store, lease: Lease) -> DatasetRow:
    with leases.held(store, lease) as (session, _):
        return session.get_one(DatasetRow, lease.key)


def report_progress(store: Store, lease: Lease, images_read: int) -> None:
    with leases.held(store, lease) as (session, _):
        session.get_one(DatasetRow, lease.key).images_read = images_read


def publish(store: Store, lease: Lease, shards: Written, summary: DatasetSummary) -> None:
    document = summary.model_dump(mode="json")
    with leases.held(store, lease, lock_project=True) as (session, task):
        row = session.get_one(DatasetRow, lease.key)
        # The folder holds the summary too, so the same images with other warnings need their own.
        same_data = _with_digest(session, lease.project, summary.digest)
        twin = next((other for other in same_data if other.summary == document), None)
        row.folder = twin.folder if twin else folders.keep(session, shards)
        row.digest, row.summary = summary.digest, document
        row.images_read = max(row.images_read, sum(summary.splits.values()))
        tasks.succeed(session, task)
        if twin is None:
            # Last, once the archive no longer counts.
            quotas.check_storage(session, lease.project, "dataset")


def _with_digest(session: Session, project: str, digest: str) -> list[DatasetRow]:
    return list(session.scalars(select(DatasetRow).filter_by(project=project, digest=digest)))
