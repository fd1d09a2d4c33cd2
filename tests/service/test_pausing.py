import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from hkd.errors import Conflict
from hkd.resources import Failure
from hkd_store import attempts, datasets, events, folders, jobs, leases
from hkd_store.leases import LeaseLost
from tests.support.store import (
    PROJECT,
    add_dataset,
    claim_job,
    expire,
    finish,
    ingest,
    ready_dataset,
    staged,
    stored_folders,
    submit,
)

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
FAILURE = Failure(code="bad", message="It went wrong.")


def state(job):
    return job.status, job.pausing


def test_a_running_job_pauses_however_its_attempt_ends(store):
    job = submit(store, ready_dataset(store))
    lease = claim_job(store)
    assert state(jobs.pause(store, PROJECT, job)) == ("running", True)
    assert state(jobs.resume(store, PROJECT, job)) == ("running", False)
    assert not leases.renew(store, lease)
    for end in (
        lambda lease: leases.hand_back(store, lease, "Asked.", crashed=False),
        lambda lease: leases.hand_back(store, lease, "Killed.", crashed=True),
        lambda lease: expire(store, lease),
    ):
        jobs.pause(store, PROJECT, job)
        assert leases.renew(store, lease)
        attempts.save_checkpoint(store, lease, checkpoint := staged(store, lease))
        end(lease)
        assert claim_job(store) is None
        assert state(jobs.pause(store, PROJECT, job)) == ("paused", False)
        assert state(jobs.resume(store, PROJECT, job)) == ("queued", False)
        lease = claim_job(store)
        assert attempts.start(store, lease).checkpoints[0] == checkpoint.prefix


def test_a_failed_or_cancelled_job_resumes_and_its_events_end_only_once(store):
    job = submit(store, ready_dataset(store))
    lease = claim_job(store)
    attempts.save_checkpoint(store, lease, checkpoint := staged(store, lease))
    jobs.cancel(store, PROJECT, job)
    jobs.resume(store, PROJECT, job)
    with pytest.raises(LeaseLost):
        leases.renew(store, lease)
    for _ in range(store.settings.max_crashes):
        leases.hand_back(store, claim_job(store), "Killed.", crashed=True)
    folders.collect(store)
    resumed = jobs.resume(store, PROJECT, job)
    assert (resumed.status, resumed.error, resumed.finished_at) == ("queued", None, None)
    leases.hand_back(store, claim_job(store), "Killed.", crashed=True)
    lease = claim_job(store)
    assert attempts.start(store, lease).checkpoints[0] == checkpoint.prefix
    assert checkpoint.prefix in stored_folders(store.settings.home)
    finish(store, lease)
    for change in (jobs.pause, jobs.resume):
        with pytest.raises(Conflict, match="succeeded"):
            change(store, PROJECT, job)

    [tail] = events.tails(store, [events.Cursor(PROJECT, job, 0)]).values()
    told = [json.loads(data) for _, _, data in tail.events]
    assert [event["status"] for event in told if event.get("finished_at")] == ["succeeded"]
    assert {"message": "Resumed after it failed. It crashed 3 times in a row. Killed."} in told


@on_sqlite
def test_a_job_paused_before_its_dataset_is_read_shares_that_datasets_fate(store):
    good, bad = add_dataset(store), add_dataset(store, "b")
    job, early, doomed = submit(store, good), submit(store, good), submit(store, bad)
    for id in (job, early, doomed):
        jobs.pause(store, PROJECT, id)
    assert jobs.resume(store, PROJECT, early).waiting_for.reason == "dataset"
    assert claim_job(store) is None
    ingest(store)
    leases.fail(store, leases.claim(store, "light", "test"), FAILURE)
    assert jobs.get(store, PROJECT, doomed).error.code == "dataset_failed"
    assert (claim_job(store).subject, claim_job(store)) == (early, None)
    assert jobs.resume(store, PROJECT, job).spec.training.epochs > 0
    datasets.delete(store, PROJECT, bad)
    with pytest.raises(Conflict, match=f"deleted.*{bad}"):
        jobs.resume(store, PROJECT, doomed)
    assert jobs.get(store, PROJECT, doomed).status == "failed"


def test_a_pause_that_races_with_a_claim_or_the_end_is_never_half_done(store):
    dataset = ready_dataset(store)

    def pause(job):
        with suppress(Conflict):
            jobs.pause(store, PROJECT, job)

    with ThreadPoolExecutor(2) as pool:
        for _ in range(5):
            job = submit(store, dataset)
            pausing, claiming = pool.submit(pause, job), pool.submit(claim_job, store)
            pausing.result()
            lease = claiming.result()
            expected = ("running", True) if lease else ("paused", False)
            assert state(jobs.get(store, PROJECT, job)) == expected
            jobs.resume(store, PROJECT, job)
            ending = pool.submit(finish, store, lease or claim_job(store))
            pool.submit(pause, job).result(), ending.result()
            assert state(jobs.get(store, PROJECT, job)) == ("succeeded", False)
