"""/docs"""

import json
import re

import httpx
import pytest

from tests.support.store import claim_job, finish, ready_dataset, submit

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def test_the_page_loads_everything_from_the_service(api):
    with httpx.Client(base_url=api.base_url) as stranger:
        page = stranger.get("/docs").text
        files = re.findall(r'(?:src|href)="([^"]+)"', page)
        assert "//" not in page
        assert {file.rpartition(".")[2] for file in files} == {"js", "css", "png"}
        assert {stranger.get(file).status_code for file in files} == {200}


def test_every_example_is_accepted(api, store, dead_port):
    """No worker runs and no job ends afterwards, so nothing that an example names is reached."""
    dataset = ready_dataset(store)
    job = submit(store, dataset)
    finish(store, claim_job(store))
    store.settings.webhook_hosts = [f"127.0.0.1:{dead_port}"]
    sent = set()
    for route, operations in api.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            examples = [it["value"] for it in body.get("examples", {}).values()]
            for example in [body["example"]] if "example" in body else examples:
                text = json.dumps(example).replace("ds_...", dataset)
                path = route.format(id=job, name="vision")
                answer = api.request(method, path, content=text.replace(":9000", f":{dead_port}"))
                assert answer.is_success, (route, answer.text)
                sent.add(route)
    assert sent >= {"/datasets", "/jobs", "/keys", "/projects/{name}", "/webhooks"}


def test_the_introduction_names_only_real_routes(api):
    document = api.get("/openapi.json").json()
    named = re.findall(r"`(GET|POST) (/\S+)`", document["info"]["description"])
    assert len(named) == 5
    assert all(method.lower() in document["paths"][route] for method, route in named)
