"""Keys, and what each of them can reach."""

import io
import json
import logging
import re
from functools import partial

import httpx
import pytest
import structlog

from hkd.errors import InvalidInput
from hkd.sources import parse_source
from hkd.spec import JobSpec, MoreFormats
from hkd.sweeps import SweepSpec, parse_sweep
from hkd_api import callers
from hkd_store import attempts, exports, jobs, leases, models, sweeps, webhooks
from hkd_store.logs import configure_logs
from tests.support.images import write_folder
from tests.support.store import (
    SUMMARY,
    WEIGHTS,
    claim_job,
    finish,
    key_of,
    ready_dataset,
    set_project,
    spec_for,
    staged,
    stored_dataset,
    submit,
    uploaded,
)

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)

OPEN = {"/healthz", "/readyz"}
ADMINISTRATORS = {
    "get /keys",
    "post /keys",
    "delete /keys/{id}",
    "patch /projects/{name}",
    "get /workers",
    "get /metrics",
}


@pytest.fixture
def owned(api, store, dead_port, tmp_path):
    """One of everything, of the project `owner`, by its route."""
    key = api.post("/keys", json={"name": "test", "project": "owner"}).json()["id"]
    store.settings.webhook_hosts = [f"127.0.0.1:{dead_port}"]
    webhook = webhooks.add(store, "owner", f"http://127.0.0.1:{dead_port}").id
    dataset = stored_dataset(store, write_folder(tmp_path / "photos"), "owner")
    job = submit(store, dataset, "owner")
    finish(store, claim_job(store))
    model = models.add(store, "owner", None, WEIGHTS, uploaded(store, "owner")).id
    check = leases.claim(store, "light", "test")
    models.publish(store, check, staged(store, check), WEIGHTS)
    sweep = sweeps.submit(store, "owner", parse_sweep(spec_for(dataset))).id
    sweeps.cancel(store, "owner", sweep)
    export = exports.submit(store, "owner", job, MoreFormats(formats=["pt2"])).id
    exports.cancel(store, "owner", export)
    made = {"datasets": dataset, "models": model, "jobs": job, "webhooks": webhook}
    return made | {"keys": key, "projects": "owner", "sweeps": sweep, "exports": export}


def test_no_route_serves_a_stranger_or_another_project(api, store, owned, refusal):
    owner, other = key_of(store, "owner"), key_of(store, "other")
    revoked = api.post("/keys", json={"name": "gone", "project": "owner"}).json()
    api.delete(f"/keys/{revoked['id']}")
    strangers = [b"Bearer wrong", b"Bearer \xe9", b"Basic the-key", f"Bearer {revoked['key']}"]
    paths = api.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths.keys() - OPEN for method in paths[path]]
    assert {f"{method} {path}" for method, path in routes} > ADMINISTRATORS
    with httpx.Client(base_url=api.base_url) as client:
        assert {client.get(path).status_code for path in [*OPEN, "/docs"]} == {200}
        for method, route in routes:
            mine = owned[route.split("/")[1]] if "{" in route else ""
            path = re.sub(r"\{\w+\}", mine, route, count=1).replace("{name}", "student.onnx")
            path = path.replace("{split}/{position}", "val/0")
            for headers in ({}, *({"Authorization": key} for key in strangers)):
                response = client.request(method, path, headers=headers, content=b"{")
                refusal(response, 401, "unauthorized")
                assert response.headers["www-authenticate"] == "Bearer"
            response = client.request(method, path, headers=other)
            if f"{method} {route}" in ADMINISTRATORS:
                refusal(response, 403, "forbidden")
                continue
            if mine:
                refusal(response, 404, f"{route.split('/')[1][:-1]}_not_found")
            else:
                assert response.status_code == (200 if method == "get" else 422)
                assert not any(f'"{id}"' in response.text for id in owned.values())
            if method == "get":
                assert client.get(path, headers=owner).status_code == 200
    # Nor does the administrator's key, which is the default project's.
    refusal(api.get(f"/jobs/{owned['jobs']}"), 404, "job_not_found")


def test_a_project_reuses_nothing_of_anothers(api, store, owned, refusal):
    other = key_of(store, "other")
    # The same archive: were it ready at once, there would be nothing to ingest.
    dataset = ready_dataset(store, project="other")
    for field, kind in [
        ("dataset", "dataset"),
        *((role, kind) for role in ("teacher", "student") for kind in ("model", "job")),
    ]:
        spec = spec_for(dataset) | {field: owned[f"{kind}s"]}
        for route in ("/jobs", "/sweeps"):
            refusal(api.post(route, json=spec, headers=other), 404, f"{kind}_not_found")

    for data, key in ((owned["datasets"], key_of(store, "owner")), (dataset, other)):
        headers = key | {"Idempotency-Key": "once"}
        assert api.post("/jobs", json=spec_for(data), headers=headers).status_code == 202
    claims = {lease.project: lease for lease in (claim_job(store), claim_job(store))}
    theirs, ours = claims["owner"], claims["other"]
    attempts.save_shared(store, theirs, SUMMARY.digest, "teacher", staged(store, theirs), "5")
    assert attempts.find_shared(store, theirs, SUMMARY.digest, "teacher")
    assert attempts.find_shared(store, ours, SUMMARY.digest, "teacher") is None
    assert attempts.start(store, ours).dataset.startswith("other/")


@pytest.fixture
def logged(store):
    """The lines of the log so far, at its most talkative."""
    stream, root = io.StringIO(), logging.getLogger()
    handlers, level = root.handlers[:], root.level
    root.handlers.clear()
    options = {"log_format": "json", "log_level": "debug"}
    configure_logs(store.settings.model_copy(update=options), stream)
    yield lambda: [json.loads(line) for line in stream.getvalue().splitlines()]
    root.handlers[:] = handlers
    root.setLevel(level)
    structlog.reset_defaults()


def test_a_key_is_shown_once_and_is_in_no_file_or_log(logged, api, store, refusal):
    response = api.post("/keys", json={"name": "ana", "project": "vision"})
    assert (response.status_code, response.headers["cache-control"]) == (201, "no-store")
    made = response.json()
    key = made.pop("key")
    assert api.get("/keys?project=vision").json()["items"] == [made]
    assert api.get("/keys?project=speech").json()["items"] == []
    headers = {"Authorization": f"Bearer {key}", "X-Request-ID": key}
    assert api.get("/jobs", headers=headers).status_code == 200
    for path in (f"/jobs?key={key}", f"/jobs/{key}", f"/{key}"):
        api.get(path)
    assert key not in refusal(api.delete(f"/keys/{key}"), 404, "key_not_found")
    assert made["id"] in [line.get("caller") for line in logged()]
    assert key not in str(logged())
    files = b"".join(file.read_bytes() for file in store.settings.home.glob("hkd.sqlite*"))
    assert (made["id"].encode() in files, key.encode() in files) == (True, False)
    for project in ("../default", "Vision", "a\n", ""):
        answer = api.post("/keys", json={"name": "ana", "project": project})
        assert refusal(answer, 422, "invalid_body").startswith("project: ")


def test_a_requests_lines_carry_its_id_and_its_job(logged, api, store, monkeypatch):
    spec, given = spec_for(ready_dataset(store)), {"X-Request-ID": "from-the-proxy"}
    response = api.post("/jobs", json=spec, headers=given)
    job = response.json()["id"]
    [line] = [line for line in logged() if line.get("route") == "/jobs"]
    assert (line["request_id"], line["subject"], line["status"]) == ("from-the-proxy", job, 202)
    assert response.headers["x-request-id"] == "from-the-proxy"

    monkeypatch.setattr(jobs, "get", lambda *_: 1 / 0)
    failed = api.get(f"/jobs/{job}").headers["x-request-id"]
    api.get("/healthz")
    [line] = [line for line in logged() if "ZeroDivisionError" in line.get("exception", "")]
    assert (line["request_id"], line["subject"]) == (failed, job)


def test_a_stream_ends_when_its_key_is_revoked(api, store, monkeypatch):
    monkeypatch.setattr(callers, "RECHECK_SECONDS", 0)
    headers = key_of(store, "default")
    job = submit(store, ready_dataset(store))
    with api.stream("GET", f"/jobs/{job}/events", headers=headers) as response:
        ids = (line for line in response.iter_lines() if line.startswith("id"))
        assert next(ids) == "id: 1"
        api.delete(f"/keys/{api.get('/keys').json()['items'][0]['id']}")
        api.post(f"/jobs/{job}/cancel")
        assert list(ids) == []


def test_a_project_imports_only_from_its_own_roots(api, store, refusal, tmp_path):
    store.settings.import_roots = [str(tmp_path / "administrators")]
    headers = key_of(store, "vision")
    set_project(store, "speech", import_roots=[str(tmp_path / "speech")])
    api.patch("/projects/vision", json={"import_roots": [str(tmp_path / "vision")]})
    for folder, status in (("administrators", 422), ("speech", 422), ("vision", 202)):
        body = {"source": str(tmp_path / folder / "data")}
        assert api.post("/datasets", json=body, headers=headers).status_code == status
    relative = api.patch("/projects/vision", json={"import_roots": ["photos"]})
    assert "absolute" in refusal(relative, 422, "invalid_body")


def test_a_wide_root_does_not_open_other_projects_files(api, store, tmp_path):
    set_project(store, "vision", import_roots=[str(tmp_path)])
    headers, home = key_of(store, "vision"), store.settings.home
    for path in (tmp_path, home, home / "storage" / "speech", home / "scratch" / "worker"):
        answer = api.post("/datasets", json={"source": str(path)}, headers=headers)
        assert answer.status_code == 422
        assert "the service itself" in answer.json()["detail"]
    beside = {"source": str(home / "storage-of-photos")}
    assert api.post("/datasets", json=beside, headers=headers).status_code == 202

    parse = partial(parse_source, allowed_roots=["s3://all"], private=["s3://all/hkd/"])
    for url in ("s3://all", "s3://all/", "s3://all/hkd", "s3://all/hkd/speech/"):
        with pytest.raises(InvalidInput, match="the service itself"):
            parse(url)
    assert parse("s3://all/hkd-photos").key == "hkd-photos"


def test_a_job_cannot_resume_with_weights_that_are_no_longer_allowed(api, store, refusal):
    job = submit(store, ready_dataset(store), student="resnet18")
    api.post(f"/jobs/{job}/cancel")
    store.settings.allowed_weights = ["none"]
    refusal(api.post(f"/jobs/{job}/resume"), 422, "weights_not_allowed")


def test_a_models_name_is_never_a_path_or_a_repository(api, store, refusal):
    dataset = ready_dataset(store)
    for name in (
        "hf-hub:timm/resnet18.a1_in1k",
        "hf_hub:timm/resnet18",
        "timm/resnet18",
        "local-dir:folder",
        "resnet18./../folder",
        "resnet18.hf-hub:timm/resnet18",
        "/folder/model.safetensors",
    ):
        for role in ("teacher", "student"):
            refusal(api.post("/jobs", json=spec_for(dataset, **{role: name})), 422, "unknown_model")
        upload = api.post("/models", params={"architecture": name}, content=b"weights")
        refusal(upload, 422, "unknown_model")

    store.settings.allowed_weights = ["resnet*.a1_in1k"]
    for fields, status in [
        ({"student": "resnet18", "teacher": "resnet50.a1_in1k", "method": "kd"}, 202),
        ({"student": {"name": "convnext_tiny", "pretrained": False}}, 202),
        ({"student": "resnet18.tv_in1k"}, 422),
        ({"teacher": "convnext_tiny", "method": "kd"}, 422),
    ]:
        response = api.post("/jobs", json=spec_for(dataset, **fields))
        assert response.status_code == status
        assert response.json().get("code") in (None, "weights_not_allowed")


@pytest.mark.parametrize("spec", [JobSpec, SweepSpec])
def test_every_number_text_and_list_of_a_spec_is_bounded(settings, spec):
    def walk(schema, path):
        if isinstance(schema, list):
            schema = dict(enumerate(schema))
        if not isinstance(schema, dict):
            return
        kind, bounds = schema.get("type"), {key.lower() for key in map(str, schema)}
        if not bounds & {"enum", "const"}:
            if kind in ("integer", "number"):
                sides = ("minimum", "maximum")
                yield path, all(bounds & {side, f"exclusive{side}"} for side in sides)
            elif kind in ("string", "array"):
                yield path, bool(bounds & {"maxlength", "maxitems"})
        for key, part in schema.items():
            yield from walk(part, f"{path}/{key}")

    found = dict(walk(spec.model_json_schema(), ""))
    assert "/properties/priority" in found
    assert [path for path, is_bounded in found.items() if not is_bounded] == []
