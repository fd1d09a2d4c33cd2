from datetime import timedelta

import httpx
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import update

from hkd.resources import Failure, Measurement, Progress
from hkd_api.server import serving
from hkd_store import attempts, jobs, leases
from hkd_store.queue import CeleryQueue
from hkd_store.settings import Settings
from hkd_store.store import Store
from hkd_store.tables import TaskRow, now
from tests.support.store import PROJECT, claim_job, finish, ready_dataset, register, submit


def test_a_process_that_saw_none_of_the_work_gives_the_metrics_of_all_of_it(store):
    dataset = ready_dataset(store)
    ids = [submit(store, dataset) for _ in range(6)]
    register(store)
    finish(store, claim_job(store))
    leases.hand_back(store, claim_job(store), "Killed.", crashed=True)
    leases.fail(store, claim_job(store), Failure(code="diverged", message="NaN."))
    for job in ids[:2]:
        jobs.delete(store, PROJECT, job)
    for rates in ((1, 30), (12,)):
        steps = [
            Measurement(
                kind="step", phase="distilling", epoch=1, step=n, values={"images_per_second": n}
            )
            for n in rates
        ]
        attempts.record(store, claim_job(store), [("distilling", Progress()), *steps, "A line."])
    with store.database.write() as session:
        earlier = now() - timedelta(days=1)
        session.execute(update(TaskRow).filter_by(subject=ids[-1]).values(queued_at=earlier))

    fresh = Store(store.settings)
    with serving(fresh, "key") as url:
        response = httpx.get(f"{url}/metrics", headers={"Authorization": "Bearer key"})
    fresh.database.engine.dispose()
    found = {
        " ".join([sample.name, *sorted(sample.labels.values())]): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }
    assert found.pop("hkd_queue_age_seconds default train") // 86400 == 1
    assert found["hkd_outcomes_total cancelled default train"] == 0
    assert {name: value for name, value in found.items() if value} == {
        "hkd_tasks default queued train": 2,
        "hkd_tasks default running train": 2,
        "hkd_outcomes_total default ingest succeeded": 1,
        "hkd_outcomes_total default succeeded train": 1,
        "hkd_outcomes_total default failed train": 1,
        "hkd_outcomes_total crashed default train": 1,
        "hkd_failures_total default diverged train": 1,
        "hkd_images_per_second default": 42,
        "hkd_stored_bytes default": len(b"content"),
        "hkd_workers": 1,
    }


def test_the_broker_is_really_asked(tmp_path, redis_server, dead_port):
    for url, answers in ((redis_server, True), (f"redis://127.0.0.1:{dead_port}", False)):
        assert CeleryQueue(Settings(home=tmp_path, broker_url=url)).answers() == answers
