"""Weights that users upload."""

from hkd.resources import Model, Page, WeightsInfo
from hkd_store import folders, leases, pages, quotas, subjects, tasks
from hkd_store.folders import Written
from hkd_store.leases import Lease
from hkd_store.store import Store
from hkd_store.tables import ModelRow, new_id


def show(row: ModelRow) -> Model:
    return Model.model_validate(
        {name: getattr(row, name) for name in Model.model_fields if hasattr(row, name)}
        | row.weights_info
    )


def add(store: Store, project: str, name: str | None, info: WeightsInfo, upload: Written) -> Model:
    with store.database.write() as session:
        subjects.lock_project(session, project)
        id = new_id("mdl")
        row = ModelRow(
            project=project,
            id=id,
            task_id=tasks.add(session, project, "check_model", id, store.scope).id,
            name=name,
            status="processing",
            upload=folders.keep(session, upload),
            weights_info=info.model_dump(mode="json"),
        )
        session.add(row)
        session.flush()
        quotas.check_storage(session, project, "body")
        return show(row)


def get(store: Store, project: str, id: str) -> Model:
    with store.database.read() as session:
        return show(subjects.find(session, ModelRow, project, id))


def page(store: Store, project: str, after: str | None, limit: int) -> Page[Model]:
    with store.database.read() as session:
        rows, following = pages.newest_first(session, ModelRow, after, limit, project=project)
        return Page(items=[show(row) for row in rows], next=following)


def delete(store: Store, project: str, id: str) -> None:
    with store.database.write() as session:
        row, task = subjects.find_locked(session, ModelRow, project, id)
        tasks.delete_with_subject(session, task, row)
        folders.drop(session, row.folder)
    folders.collect(store)


def claimed(store: Store, lease: Lease) -> ModelRow:
    with leases.held(store, lease) as (session, _):
        return session.get_one(ModelRow, lease.key)


def publish(store: Store, lease: Lease, weights: Written, info: WeightsInfo) -> None:
    with leases.held(store, lease, lock_project=True) as (session, task):
        row = session.get_one(ModelRow, lease.key)
        row.folder, row.weights_info = folders.keep(session, weights), info.model_dump(mode="json")
        tasks.succeed(session, task)
        quotas.check_storage(session, lease.project, "model")
