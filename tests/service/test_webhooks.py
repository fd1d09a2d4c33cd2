from concurrent.futures import ThreadPoolExecutor

import pytest
from standardwebhooks import Webhook

from hkd import Client
from hkd.errors import InvalidInput, TooMany
from hkd_api import courier
from hkd_api.server import serving
from hkd_store import deliveries, jobs, webhooks
from tests.support.scripted import Reply, ScriptedService
from tests.support.servers import wait_for
from tests.support.store import PROJECT, claim_job, finish, ready_dataset, set_project, submit

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


@on_sqlite
def test_a_jobs_end_is_signed_and_retried_and_goes_nowhere_else(store, monkeypatch, dead_port):
    monkeypatch.setattr(courier, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(deliveries, "RETRY_SECONDS", (0, 0))
    set_project(store, "other")
    with ScriptedService() as receiver:
        here, banned = f"127.0.0.1:{receiver.server_port}", f"localhost:{receiver.server_port}"
        store.settings.webhook_hosts = [here, banned, f"127.0.0.1:{dead_port}"]
        receiver.script = {
            "POST /flaky": [None, Reply(status=500), Reply(status=204)],
            "POST /moved": [Reply(status=307, headers={"Location": "/elsewhere"})],
            "POST /gone": [Reply(status=410)],
        }
        urls = [f"{receiver.url}/{path}" for path in ("flaky", "moved", "gone")]
        urls += [f"http://{banned}/banned", f"http://127.0.0.1:{dead_port}/?token=secret"]
        made = [webhooks.add(store, PROJECT, url) for url in urls]
        webhooks.add(store, "other", f"{receiver.url}/other")
        store.settings.webhook_hosts.remove(banned)
        # The job ends, and is even deleted, while no API process is running.
        job = submit(store, ready_dataset(store))
        finish(store, claim_job(store))
        ended = jobs.get(store, PROJECT, job).model_dump(mode="json")
        jobs.delete(store, PROJECT, job)

        with serving(store, "key") as url, Client(url, "key") as client:

            def fates():
                return [delivery for it in made for delivery in client.deliveries(it.id)]

            wait_for(lambda: all(delivery.status != "pending" for delivery in fates()))
            assert [(it.status, it.tries, it.error) for it in fates()] == [
                ("delivered", 3, None),
                ("failed", 3, "It answered 307."),
                ("failed", 1, "It answered 410."),
                ("failed", 3, "Its host is no longer allowed."),
                ("failed", 3, "It could not be reached: ConnectError."),
            ]
            client.delete_webhook(made[0].id)
            assert [it.id for it in client.webhooks()] == [it.id for it in made[:0:-1]]
    assert {route for route, _ in receiver.requests} == set(receiver.script)
    assert len(set(receiver.headers("POST /flaky", "webhook-id"))) == 1
    for (route, headers), body in zip(receiver.requests, receiver.bodies, strict=True):
        secret = made[list(receiver.script).index(route)].secret
        message = Webhook(secret).verify(body, dict(headers))
        assert message == {
            "type": "job.succeeded",
            "timestamp": ended["finished_at"],
            "data": ended,
        }


def test_a_message_is_claimed_by_one_process_and_again_if_that_one_dies(store, monkeypatch):
    store.settings.webhook_hosts = ["127.0.0.1"]
    for _ in range(webhooks.MOST):
        webhook = webhooks.add(store, PROJECT, "http://127.0.0.1")
    with pytest.raises(TooMany):
        webhooks.add(store, PROJECT, "http://127.0.0.1")
    jobs.cancel(store, PROJECT, submit(store, ready_dataset(store)))
    with monkeypatch.context() as patch:
        patch.setattr(deliveries, "CLAIM_SECONDS", -1)
        orphans = deliveries.claim_due(store, 100)
    with ThreadPoolExecutor(4) as pool:
        lots = pool.map(lambda _: deliveries.claim_due(store, 4), range(4))
        assert sorted(it.id for lot in lots for it in lot) == sorted(it.id for it in orphans)
    for late in orphans:
        deliveries.settle(store, late, "Late.", retry=False)
    deliveries.forget_old(store)
    [delivery] = webhooks.deliveries(store, PROJECT, webhook.id, None, 10).items
    assert (delivery.status, delivery.tries) == ("pending", 2)
    monkeypatch.setattr(deliveries, "KEPT", -deliveries.KEPT)
    deliveries.forget_old(store)
    assert webhooks.deliveries(store, PROJECT, webhook.id, None, 10).items == []


def test_only_an_allowed_host_and_port_is_an_address():
    hosts = ["ci.test", "chat.test:8443", "tls.test:443", "[::1]:9000"]
    for url in (
        "https://CI.test/a?b=c",
        "http://ci.test:80",
        "https://chat.test:8443",
        "https://tls.test",
        "http://[::1]:9000/",
    ):
        webhooks.allowed_address(url, hosts)
    for url in (
        "https://ci.test:22/",
        "https://chat.test/",
        "http://tls.test/",
        "https://ci.test.other.test/",
        "https://sub.ci.test/",
        "https://ci.test@other.test/",
        "https://me:secret@ci.test/",
        "https://other.test#@ci.test/",
        "ftp://ci.test/",
        "ci.test",
        "http://[",
    ):
        with pytest.raises(InvalidInput):
            webhooks.allowed_address(url, hosts)
