"""What the API and the store make of a sender, a worker or a storage that has gone silent."""

from datetime import timedelta
from threading import Event
from unittest.mock import Mock

import pytest
from sqlalchemy import select, update

from hkd_api import body
from hkd_store import folders, jobs, leases, pretrained
from hkd_store.database import Unavailable
from hkd_store.store import Store
from hkd_store.tables import FolderRow, now
from tests.support.images import zip_of
from tests.support.servers import wait_for
from tests.support.store import (
    PROJECT,
    claim_job,
    expire,
    finish,
    kept_folders,
    ready_dataset,
    stored_folders,
    submit,
)

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
UPLOAD = "/models?architecture=test_resnet"
AWAY = Unavailable("storage_unavailable", "It is away.")


def ages(store):
    with store.database.read() as session:
        return [now() - at for at in session.scalars(select(FolderRow.created_at))]


def test_another_workers_idle_lane_takes_back_a_job_that_it_cannot_run(store):
    job = submit(store, ready_dataset(store))
    expire(store, claim_job(store))
    for worker, status in (("test", "running"), ("another", "queued")):
        assert leases.claim(store, "light", worker) is None
        assert jobs.get(store, PROJECT, job).status == status


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_a_worker_frozen_in_a_transaction_loses_its_task_and_its_writes(store):
    submit(store, ready_dataset(store))
    expire(store, lease := claim_job(store))
    frozen = Store(store.settings.model_copy(update={"lease_seconds": 0.3}))

    def renew_slowly():
        with leases.held(frozen, lease) as (_, task):
            assert wait_for(lambda: claim_job(store)).fence == lease.fence + 1
            task.claimable_at = 2**40

    with pytest.raises(Unavailable):
        renew_slowly()
    frozen.database.engine.dispose()


def outlast_expiry(store):
    wait_for(lambda: ages(store))
    with store.database.write() as session:
        session.execute(update(FolderRow).values(created_at=now() - timedelta(days=1)))
    wait_for(lambda: max(ages(store)) < folders.UPLOAD_TIME)
    folders.expire_uploads(store)


@on_sqlite
def test_pretrained_weights_do_not_expire_while_they_are_stored(store, monkeypatch, tmp_path):
    store.settings.renew_seconds, put = 0.05, store.storage.put
    monkeypatch.setattr(store.storage, "put", lambda *given: outlast_expiry(store) or put(*given))
    (file := tmp_path / "weights").write_bytes(b"weights")
    assert [pretrained.add(store, "resnet18.a1_in1k", file)] == pretrained.stored(store)


@on_sqlite
def test_an_upload_does_not_expire_while_it_goes_on(api, store):
    store.settings.renew_seconds = 0.05

    def chunks():
        yield bytes(2**21)
        outlast_expiry(store)
        yield b"the end"

    assert api.post(UPLOAD, content=chunks()).status_code == 202


@on_sqlite
def test_an_upload_whose_sender_falls_silent_is_removed(api, store, monkeypatch, refusal):
    abandoned, abandon = Event(), folders.abandon
    monkeypatch.setattr(folders, "abandon", lambda *given: (abandon(*given), abandoned.set()))

    def chunks():
        yield bytes(2**21)
        wait_for(lambda: ages(store))
        monkeypatch.setattr(body, "SILENT_SECONDS", 0.05)
        yield b"the last that is heard"
        assert abandoned.wait(60)

    refusal(api.post(UPLOAD, content=chunks()), 400, "incomplete_body")
    assert ages(store) == []


@on_sqlite
def test_a_change_stands_though_clearing_up_after_it_fails(api, store, monkeypatch):
    job = submit(store, ready_dataset(store))
    finish(store, claim_job(store))
    with monkeypatch.context() as broken:
        broken.setattr(store.storage, "remove", Mock(side_effect=AWAY))
        broken.setattr(folders, "abandon", Mock(side_effect=AWAY))
        assert api.delete(f"/jobs/{job}").status_code == 204
        assert api.post("/datasets", content=zip_of({"cat/1.png": b"1"})).status_code == 202
    folders.collect(store)
    assert stored_folders(store.settings.home) == kept_folders(store)
