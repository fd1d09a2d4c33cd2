"""What holds for every route."""

import json
import re
import socket
import subprocess
import sys

import pytest

from hkd import Client
from hkd.method_specs import METHODS
from hkd_store import jobs
from tests.service.conftest import KEY

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)

OPEN = ["/healthz", "/readyz"]


def guarded_routes(api):
    paths = api.get("/openapi.json").json()["paths"]
    return [
        (method, re.sub(r"\{\w+\}", "job_0", path))
        for path, methods in paths.items()
        for method in methods
        if path not in OPEN
    ]


def test_every_route_refuses_an_unknown_parameter(api, refusal):
    for method, path in guarded_routes(api):
        refusal(api.request(method, path, params={"colour": "red"}), 422, "unknown_parameter")
    assert "Did you mean status?" in api.get("/jobs?statis=failed").json()["detail"]


def test_routing_and_validation_errors_are_problems(api, refusal):
    refusal(api.get("/nothing"), 404, "not_found")
    refusal(api.put("/jobs"), 405, "method_not_allowed")
    for query in ("limit=0", "status=done", "after=%00", "dataset=%00"):
        detail = refusal(api.get(f"/jobs?{query}"), 422, "invalid_parameter")
        assert detail.startswith(query.partition("=")[0] + ": ")


def test_a_url_typed_with_an_accent_is_explained(api):
    with socket.create_connection((api.base_url.host, api.base_url.port)) as connection:
        connection.sendall("POST /datasets?name=café HTTP/1.1\r\nHost: hkd\r\n\r\n".encode())
        with connection.makefile("rb") as answer:
            head, _, body = answer.read().partition(b"\r\n\r\n")
    assert b"application/problem+json" in head
    assert "Percent-encode" in json.loads(body)["detail"]


def test_a_fault_shows_nothing_of_the_server(api, refusal, monkeypatch, tmp_path):
    monkeypatch.setattr(jobs, "get", lambda *_: (tmp_path / "secret").read_text())
    assert "secret" not in refusal(api.get("/jobs/job_0"), 500, "internal_error")


def test_readiness_tells_of_storage_and_database(api, store, refusal):
    assert set(api.get("/readyz").json().values()) == {"ok"}
    store.storage.local_root.rmdir()
    refusal(api.get("/readyz"), 503, "storage_unavailable")
    store.database.engine.dispose()
    store.settings.home.rename(store.settings.home.with_name("elsewhere"))
    for path in ("/readyz", "/jobs"):
        refusal(api.get(path), 503, "database_unavailable")
    assert api.get("/healthz").status_code == 200


def test_the_openapi_document_refers_only_to_what_it_defines(api):
    document = api.get("/openapi.json")
    used = set(re.findall(r'"#/components/schemas/([^"]+)"', document.text))
    assert "JobSpec" in used <= set(document.json()["components"]["schemas"])


def test_architectures_are_searched_and_paged(api):
    whole = api.get("/architectures?q=ConvNeXt&limit=1000").json()
    first = api.get("/architectures?q=convnext&limit=5").json()
    rest = api.get("/architectures", params={"q": "convnext", "after": first["next"]}).json()
    assert first["items"] + rest["items"] == whole["items"]
    assert "convnext_tiny" in [item["name"] for item in whole["items"]]
    with Client(str(api.base_url), KEY) as client:
        assert [found.model_dump() for found in client.architectures("convnext")] == whole["items"]
        assert [method.name for method in client.methods()] == sorted(METHODS)


def test_methods_come_with_their_options(api):
    methods = {item["name"]: item for item in api.get("/methods").json()["items"]}
    assert list(methods) == sorted(METHODS)
    assert methods["pat"]["options"]["properties"]["queries"]["default"] == 64


def test_the_api_and_the_supervisor_import_no_torch(settings):
    script = """
import sys
import hkd_api.server
assert not {"numpy", "onnxruntime", "PIL", "hkd_core", "hkd_worker"} & set(sys.modules)
import hkd.cli.embedded, hkd_worker.local, hkd_worker.main, hkd_worker.child
assert not {"torch", "timm"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_methods_come_in_pages(api):
    first = api.get("/methods?limit=3").json()
    rest = api.get(f"/methods?after={first['next']}").json()
    assert [item["name"] for item in first["items"] + rest["items"]] == sorted(METHODS)
    assert len(first["items"]) == 3
    assert rest["next"] is None
