import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from hkd.resources import Failure, Measurement, Progress
from hkd_store import attempts, datasets, events, folders, jobs, leases, models
from hkd_store.events import Cursor
from hkd_store.leases import LeaseLost
from hkd_store.store import Store
from tests.support.store import (
    PROJECT,
    RESULT,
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
)


def step(number, **values):
    return Measurement(kind="step", phase="distilling", epoch=1, step=number, values=values)


def test_racing_workers_claim_each_task_once(store):
    dataset = ready_dataset(store)
    submitted = [submit(store, dataset) for _ in range(20)]
    with ThreadPoolExecutor(5) as pool:
        claims = pool.map(lambda _: list(iter(lambda: claim_job(store), None)), range(5))
    assert sorted(lease.subject for own in claims for lease in own) == submitted


def test_light_work_has_its_own_lane_and_jobs_go_in_order(store):
    dataset = ready_dataset(store)
    first, _ = submit(store, dataset), submit(store, dataset)
    later = add_dataset(store, "b")
    assert leases.claim(store, "light", "test").subject == later
    assert claim_job(store).subject == first


def test_a_renewed_lease_is_not_claimed(store):
    submit(store, ready_dataset(store))
    lease = claim_job(store)
    expire(store, lease)
    leases.renew(store, lease)
    assert claim_job(store) is None


def test_an_old_claim_can_write_nothing(store):
    job = submit(store, ready_dataset(store))
    old = claim_job(store)
    files = staged(store, old)
    expire(store, old)
    new = claim_job(store)
    for write in (
        lambda: leases.renew(store, old),
        lambda: leases.stage(store, old, "late"),
        lambda: leases.fail(store, old, Failure(code="late", message="late")),
        lambda: leases.hand_back(store, old, "Late.", crashed=True),
        lambda: attempts.record(store, old, ["late"]),
        lambda: attempts.save_plan(store, old, {}),
        lambda: attempts.save_checkpoint(store, old, files),
        lambda: attempts.save_shared(store, old, SUMMARY.digest, "key", files, "5"),
        lambda: attempts.publish(store, old, files, [], RESULT, WEIGHTS),
    ):
        with pytest.raises(LeaseLost):
            write()
    finish(store, new)
    shown = jobs.get(store, PROJECT, job)
    assert (shown.status, shown.attempt) == ("succeeded", 2)
    assert files.prefix not in stored_folders(store.settings.home)


def test_the_next_attempt_starts_from_the_plan_and_the_last_two_checkpoints(store):
    submit(store, ready_dataset(store))
    lease = claim_job(store)
    attempts.save_plan(store, lease, {"batch": 8})
    first, second, last, torn = (staged(store, lease) for _ in range(4))
    for checkpoint in (first, second, last, last):
        attempts.save_checkpoint(store, lease, checkpoint)
    expire(store, lease)
    start = attempts.start(store, claim_job(store))
    folders.collect(store)
    assert (start.plan, start.checkpoints) == ({"batch": 8}, [last.prefix, second.prefix])
    mine = {first.prefix, second.prefix, last.prefix, torn.prefix}
    assert stored_folders(store.settings.home) & mine == set(start.checkpoints)


def test_crashes_are_capped_since_the_last_checkpoint(store):
    job = submit(store, ready_dataset(store))
    for _ in range(2):
        leases.hand_back(store, claim_job(store), "Killed.", crashed=True)
    lease = claim_job(store)
    attempts.save_checkpoint(store, lease, staged(store, lease))
    leases.hand_back(store, lease, "Killed.", crashed=True)
    for _ in range(4):
        leases.hand_back(store, claim_job(store), "Told to stop.", crashed=False)
    leases.hand_back(store, claim_job(store), "Killed.", crashed=True)
    assert jobs.get(store, PROJECT, job).status == "queued"
    leases.hand_back(store, claim_job(store), "Killed.", crashed=True)
    assert jobs.get(store, PROJECT, job).error == Failure(
        code="crashed", message="It crashed 3 times in a row. Killed."
    )


def test_a_task_that_keeps_taking_its_worker_down_fails(store):
    dataset = ready_dataset(store)
    job, innocent = submit(store, dataset), submit(store, dataset)
    for _ in range(3):
        expire(store, claim_job(store))
    assert claim_job(store).subject == innocent
    assert jobs.get(store, PROJECT, job).error.code == "crashed"


def test_a_job_waits_for_all_that_it_needs_and_then_has_every_default(store):
    dataset = add_dataset(store)
    model = models.add(store, PROJECT, None, WEIGHTS, uploaded(store)).id
    job = submit(store, dataset, teacher=model, method="kd")
    assert jobs.get(store, PROJECT, job).spec.training.epochs is None
    ingest(store)
    assert claim_job(store) is None
    check = leases.claim(store, "light", "test")
    models.publish(store, check, staged(store, check), WEIGHTS)
    assert jobs.get(store, PROJECT, job).spec.training.epochs > 0
    assert set(attempts.start(store, claim_job(store)).weights) == {model}


def test_a_failure_reaches_dependants(store):
    dataset = add_dataset(store)
    job = submit(store, dataset)
    failure = Failure(code="no_images", message="It is empty.")
    leases.fail(store, leases.claim(store, "light", "test"), failure)
    error = jobs.get(store, PROJECT, job).error
    assert error.code == "dataset_failed"
    assert dataset in error.message
    assert "It is empty." in error.message
    assert claim_job(store) is None
    assert kept_folders(store) == set()


def test_a_spec_that_the_data_rules_out_fails_as_soon_as_the_data_is_read(store):
    job = submit(store, add_dataset(store), training={"unlabelled_ratio": 0.5})
    ingest(store)
    assert "training.unlabelled_ratio" in jobs.get(store, PROJECT, job).error.message


def test_a_job_submitted_while_its_dataset_finishes_is_never_left_waiting(store):
    with ThreadPoolExecutor(2) as pool:
        for number in range(10):
            dataset = add_dataset(store, str(number))
            ingesting, job = pool.submit(ingest, store), pool.submit(submit, store, dataset)
            assert (ingesting.result(), job.result()) == (dataset, claim_job(store).subject)


def test_cancel_takes_the_lease_away(store):
    job = submit(store, ready_dataset(store))
    lease = claim_job(store)
    assert jobs.cancel(store, PROJECT, job).status == "cancelled"
    with pytest.raises(LeaseLost):
        leases.renew(store, lease)
    assert claim_job(store) is None


def test_scoped_work_is_its_owners_alone_and_ends_with_it(store):
    own = Store(store.settings, scope="mine")
    public = submit(store, ready_dataset(store))
    dataset = add_dataset(own, "b")
    job = submit(own, dataset)
    assert leases.claim(store, "light", "test") is None
    assert claim_job(own) is None
    assert leases.claim(own, "light", "mine").subject == dataset
    leases.cancel_scope(store, "mine")
    assert datasets.get(store, PROJECT, dataset).error.code == "interrupted"
    assert jobs.get(store, PROJECT, job).status == "cancelled"
    assert claim_job(store).subject == public
    own.database.engine.dispose()


def test_repeated_steps_are_recorded_once(store):
    job = submit(store, ready_dataset(store))
    lease = claim_job(store)
    attempts.record(store, lease, [step(1, loss=3), step(2, loss=2)])
    expire(store, lease)
    repeated = [step(2, loss=9), step(3, loss=1, lr=float("nan")), step(3, loss=9)]
    attempts.record(store, claim_job(store), repeated)
    recorded = json.loads(events.metrics_json(store, Cursor(PROJECT, job, 0), 100))["items"]
    assert [metric["values"] for metric in recorded] == [{"loss": 3}, {"loss": 2}, {"loss": 1}]


def test_history_keeps_each_phase_but_only_the_latest_progress(store):
    job = submit(store, ready_dataset(store))
    lease = claim_job(store)
    for phase in ("teacher", "distilling"):
        attempts.record(store, lease, [(phase, Progress(step=n)) for n in range(5)])
    [tail] = events.tails(store, [Cursor(PROJECT, job, 0)]).values()
    told = [json.loads(data) for _, _, data in tail.events]
    assert [(job["phase"], job["progress"]["step"]) for job in told] == [
        (None, 0),
        ("preparing", 0),
        ("teacher", 0),
        ("distilling", 0),
        ("distilling", 4),
    ]
