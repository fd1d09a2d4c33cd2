import random
from contextlib import suppress
from datetime import timedelta

import pytest
from sqlalchemy import select

from hkd.errors import Conflict, InvalidInput, NotFound
from hkd.resources import Failure
from hkd_store import attempts, datasets, folders, jobs, leases, models
from hkd_store.leases import LeaseLost
from hkd_store.tables import DatasetRow, JobRow, ModelRow, ProjectRow, SharedFileRow
from tests.support.store import (
    PROJECT,
    SUMMARY,
    WEIGHTS,
    add_dataset,
    claim_job,
    expire,
    finish,
    ingest,
    kept_folders,
    ready_dataset,
    staged,
    stored_folders,
    submit,
    uploaded,
    write,
)


def test_equal_data_is_stored_once_and_goes_with_its_last_copy(store):
    first, simultaneous = add_dataset(store), add_dataset(store)
    ingest(store), ingest(store)
    repacked = ready_dataset(store, "another archive")
    last = add_dataset(store)
    assert datasets.get(store, PROJECT, last).status == "ready"
    for copy in (first, simultaneous, repacked):
        datasets.delete(store, PROJECT, copy)
        assert len(stored_folders(store.settings.home)) == 1
    job = submit(store, last)
    assert {attempts.start(store, claim_job(store)).dataset} == stored_folders(store.settings.home)
    jobs.cancel(store, PROJECT, job)
    datasets.delete(store, PROJECT, last)
    assert stored_folders(store.settings.home) == set()


def test_a_shared_file_lasts_as_long_as_its_data(store):
    first, second = ready_dataset(store), add_dataset(store)
    job = submit(store, first)
    lease = claim_job(store)
    teacher, rival = staged(store, lease), staged(store, lease)
    for file in (teacher, rival):
        attempts.save_shared(store, lease, SUMMARY.digest, "teacher", file, "5")
    finish(store, lease)
    jobs.delete(store, PROJECT, job)
    datasets.delete(store, PROJECT, first)
    assert attempts.find_shared(store, lease, SUMMARY.digest, "teacher").folder == teacher.prefix
    assert attempts.find_shared(store, lease, "other data", "teacher") is None
    datasets.delete(store, PROJECT, second)
    assert attempts.find_shared(store, lease, SUMMARY.digest, "teacher") is None
    assert stored_folders(store.settings.home) == set()


def test_projects_share_nothing(store):
    with store.database.write() as session:
        session.add(ProjectRow(id="other"))
    mine = ready_dataset(store)
    theirs = add_dataset(store, project="other")
    assert datasets.get(store, "other", theirs).status == "processing"
    assert [dataset.id for dataset in datasets.page(store, PROJECT, None, 10).items] == [mine]
    with pytest.raises(NotFound):
        submit(store, theirs)


def test_an_upload_whose_server_died_is_removed_in_time(store, monkeypatch):
    upload = uploaded(store)
    for allowed, left in ((timedelta(hours=1), {upload.prefix}), (timedelta(0), set())):
        monkeypatch.setattr(folders, "UPLOAD_TIME", allowed)
        folders.expire_uploads(store)
        folders.collect(store)
        assert stored_folders(store.settings.home) == left
    with pytest.raises(Conflict):
        datasets.add_upload(store, PROJECT, None, upload, "a")


def test_a_writer_that_outlived_its_lease_clears_up_but_spares_what_was_published(store):
    submit(store, ready_dataset(store))
    lease = claim_job(store)
    published, late = staged(store, lease), leases.stage(store, lease, "late")
    attempts.save_checkpoint(store, lease, published)
    expire(store, lease)
    claim_job(store)
    folders.collect(store)
    write(store, late)
    for prefix in (published.prefix, late):
        folders.abandon(store, prefix)
    assert stored_folders(store.settings.home) & {published.prefix, late} == {published.prefix}


def referred_to(store):
    columns = [DatasetRow.folder, DatasetRow.upload, ModelRow.folder, ModelRow.upload]
    columns += [JobRow.folder, JobRow.checkpoint, JobRow.previous_checkpoint, SharedFileRow.folder]
    with store.database.read() as session:
        return {prefix for column in columns for prefix in session.scalars(select(column))} - {None}


def test_storage_holds_just_what_rows_refer_to_whatever_happens(store):
    chance = random.Random(1)
    made = {datasets: [], models: [], jobs: []}
    claims = []

    def claim():
        if lease := leases.claim(store, chance.choice(["light", "training"]), "test"):
            claims.append(lease)

    def succeed(lease):
        if lease.kind == "ingest":
            summary = SUMMARY.model_copy(update={"digest": chance.choice("xy")})
            datasets.publish(store, lease, staged(store, lease), summary)
        elif lease.kind == "check_model":
            models.publish(store, lease, staged(store, lease), WEIGHTS)
        else:
            finish(store, lease)

    def save(lease):
        file = staged(store, lease)
        if lease.kind == "train":
            attempts.save_checkpoint(store, lease, file)
            digest = attempts.start(store, lease).digest
            attempts.save_shared(store, lease, digest, "teacher", staged(store, lease), "5")

    def recent(items):
        return chance.choice(items[-2:])

    actions = [
        lambda: made[datasets].append(add_dataset(store, chance.choice("abcd"))),
        lambda: made[models].append(models.add(store, PROJECT, None, WEIGHTS, uploaded(store)).id),
        *[lambda: made[jobs].append(submit(store, recent(made[datasets])))] * 2,
        *[claim] * 4,
        *[lambda: succeed(recent(claims))] * 3,
        *[lambda: save(recent(claims))] * 3,
        lambda: leases.fail(store, recent(claims), Failure(code="bad", message="Bad.")),
        lambda: leases.hand_back(store, recent(claims), "Killed.", crashed=True),
        lambda: jobs.cancel(store, PROJECT, chance.choice(made[jobs])),
        lambda: chance.choice([jobs.pause, jobs.resume])(store, PROJECT, recent(made[jobs])),
        lambda: (kind := chance.choice(list(made))).delete(
            store, PROJECT, chance.choice(made[kind])
        ),
    ]
    for _ in range(200):
        with suppress(IndexError, LeaseLost, NotFound, Conflict, InvalidInput):
            chance.choice(actions)()
        folders.collect(store)
        assert referred_to(store) == kept_folders(store) <= stored_folders(store.settings.home)
    assert jobs.page(store, PROJECT, None, 1, "succeeded").items

    for job in jobs.page(store, PROJECT, None, 1000).items:
        with suppress(Conflict):
            jobs.cancel(store, PROJECT, job.id)
    for kind in (jobs, models, datasets):
        for item in kind.page(store, PROJECT, None, 1000).items:
            kind.delete(store, PROJECT, item.id)
    assert stored_folders(store.settings.home) == kept_folders(store) == set()
