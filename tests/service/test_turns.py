"""Which job starts next, what the others wait for, and projects' limits."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import update

from hkd.errors import InvalidInput, TooLarge, TooMany
from hkd_store import datasets, jobs, leases, models, projects, workers
from hkd_store.store import Store
from hkd_store.tables import WorkerRow
from tests.support.images import zip_of
from tests.support.servers import wait_for
from tests.support.store import (
    PROJECT,
    SUMMARY,
    WEIGHTS,
    add_dataset,
    claim_job,
    expire,
    finish,
    ingest,
    ready_dataset,
    register,
    set_project,
    spec_for,
    staged,
    stored_folders,
    submit,
    uploaded,
)

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def fill(store, project, count, **fields):
    set_project(store, project)
    dataset = ready_dataset(store, project=project)
    return [submit(store, dataset, project, **fields) for _ in range(count)]


def test_projects_take_turns_whatever_their_priorities(store):
    fill(store, "a", 4, priority=100), fill(store, "b", 3), fill(store, "c", 1, priority=-100)
    order = []
    for _ in range(5):
        order.append((lease := claim_job(store)).project)
        finish(store, lease)
    assert order == ["a", "b", "c", "a", "b"]
    # While `a` holds a worker, `b` goes first even though it had the last turn.
    assert claim_job(store).project == "a"
    fill_up = submit(store, datasets.page(store, "b", None, 1).items[0].id, "b")
    finish(store, claim_job(store))
    assert claim_job(store).subject == fill_up


def test_priority_orders_a_projects_jobs_and_a_worker_takes_what_it_can_run(store):
    dataset = ready_dataset(store)
    low, first, second, high = (submit(store, dataset, priority=p) for p in (-1, 0, 0, 5))
    wide = submit(store, dataset, priority=9, training={"devices": 2})
    assert [lease.subject for lease in iter(lambda: claim_job(store), None)] == [
        high,
        first,
        second,
        low,
    ]
    expire(store, claim_job(store, devices=2))
    assert claim_job(store) is None
    assert jobs.get(store, PROJECT, wide).status == "queued"
    assert claim_job(store, devices=4).subject == wide


def test_limits_hold_in_a_race_and_hold_up_no_other_project(store):
    set_project(store, max_running_jobs=2, max_queued_jobs=5)
    dataset = ready_dataset(store)

    def try_to_submit(_):
        with suppress(TooMany):
            return submit(store, dataset)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(filter(None, pool.map(try_to_submit, range(8))))) == 5
        claims = list(filter(None, pool.map(lambda _: claim_job(store), range(8))))
    assert len(claims) == 2
    assert fill(store, "other", 1) == [claim_job(store).subject]
    finish(store, claims[0])
    assert [bool(claim_job(store)) for _ in range(2)] == [True, False]


def test_a_queued_job_says_what_it_waits_for(store):
    dataset = add_dataset(store)
    model = models.add(store, PROJECT, None, WEIGHTS, uploaded(store)).id
    job = submit(store, dataset, teacher=model, method="kd", training={"devices": 2})

    def reason():
        [listed] = jobs.page(store, PROJECT, None, 1).items
        assert listed == jobs.get(store, PROJECT, job)
        return listed.waiting_for and listed.waiting_for.reason

    assert reason() == "dataset"
    ingest(store)
    assert reason() == "model"
    check = leases.claim(store, "light", "test")
    models.publish(store, check, staged(store, check), WEIGHTS)
    assert reason() == "no_worker"
    register(store, "small"), register(store, "large", devices=2)
    assert reason() == "turn"
    set_project(store, max_running_jobs=0)
    assert reason() == "project_limit"
    with store.database.write() as session:
        session.execute(update(WorkerRow).filter_by(name="large").values(alive_until=1))
    assert reason() == "devices"
    workers.forget_dead(store)
    assert [worker.name for worker in workers.alive(store)] == ["small"]
    set_project(store, max_running_jobs=None)
    claim_job(store, devices=2)
    assert reason() is None


@on_sqlite
def test_an_embedded_service_refuses_a_job_that_it_could_never_run(store):
    dataset, own = ready_dataset(store), Store(store.settings, scope="mine")
    register(store, "large", devices=8), register(own, "mine", devices=2)
    submit(own, dataset, training={"devices": 2})
    with pytest.raises(InvalidInput, match=r"training\.devices: this machine has only 2"):
        submit(own, dataset, training={"devices": 3})


@on_sqlite
def test_a_full_project_is_refused_until_it_deletes(api, store, refusal):
    archive = zip_of({"cat/1.png": b"1", "dog/1.png": b"2"})
    dataset = ready_dataset(store)
    used = api.get(f"/projects/{PROJECT}").json()["stored_bytes"]
    api.patch(f"/projects/{PROJECT}", json={"max_stored_bytes": used + len(archive)})
    upload = api.post("/datasets", content=archive).json()["id"]
    before = stored_folders(store.settings.home)
    for response in (
        api.post("/datasets", content=archive),
        api.post("/datasets", content=iter([archive])),
        api.post("/datasets", json={"source": "cifar10"}),
        api.post("/models?architecture=test_resnet", content=b"weights"),
        api.post("/jobs", json=spec_for(dataset)),
    ):
        refusal(response, 413, "storage_full")
    assert stored_folders(store.settings.home) == before
    # An upload that began while there was room.
    with pytest.raises(TooLarge):
        add_dataset(store, "b")
    lease, summary = (
        leases.claim(store, "light", "test"),
        SUMMARY.model_copy(update={"digest": "e"}),
    )
    with pytest.raises(TooLarge):
        datasets.publish(store, lease, staged(store, lease, content=archive + b"!"), summary)
    datasets.publish(store, lease, staged(store, lease, content=archive), summary)

    api.delete(f"/datasets/{upload}")
    assert projects.get(store, PROJECT).stored_bytes == used
    api.patch(f"/projects/{PROJECT}", json={"max_queued_jobs": 1})
    job = api.post("/jobs", json=spec_for(dataset)).json()["id"]
    refusal(api.post("/jobs", json=spec_for(dataset)), 429, "queue_full")
    api.post(f"/jobs/{job}/pause")
    assert api.post("/jobs", json=spec_for(dataset)).status_code == 202
    refusal(api.post(f"/jobs/{job}/resume"), 429, "queue_full")


@pytest.mark.parametrize("declared", [{}, {"Content-Length": str(3 * 2**20)}])
def test_an_upload_in_flight_takes_its_room(api, store, refusal, declared):
    set_project(store, max_stored_bytes=3 * 2**20)
    upload = "/models?architecture=test_resnet"

    def chunks():
        yield bytes(2 * 2**20)
        wait_for(lambda: projects.get(store, PROJECT).stored_bytes >= 2 * 2**20, seconds=20)
        refusal(api.post(upload, content=bytes(2**20 + 1)), 413, "storage_full")
        yield bytes(2**20)

    assert api.post(upload, content=chunks(), headers=declared).status_code == 202
    assert projects.get(store, PROJECT).stored_bytes == 3 * 2**20
