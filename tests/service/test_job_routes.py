from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from httpx_sse import connect_sse

from hkd.resources import Failure, Measurement
from hkd_api import streams
from hkd_store import attempts, events, leases, models
from hkd_store.database import Unavailable
from tests.support.store import (
    PROJECT,
    WEIGHTS,
    add_dataset,
    claim_job,
    finish,
    ready_dataset,
    spec_for,
    staged,
    stored_folders,
    submit,
    uploaded,
)

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def steps(*numbers):
    return [
        Measurement(kind="step", phase="distilling", epoch=1, step=number, values={"loss": 1})
        for number in numbers
    ]


def test_four_fields_make_a_job_with_every_default(api, store):
    spec = {"teacher": "convnext_tiny.fb_in1k", "student": "mobilenetv2_100", "method": "sfkd"}
    response = api.post("/jobs", json=spec | {"dataset": ready_dataset(store)})
    job = response.json()
    assert (response.status_code, job["status"], job["attempt"]) == (202, "queued", 0)
    assert api.get(response.headers["location"]).json() == job
    assert job["spec"]["student"] == {"name": "mobilenetv2_100", "pretrained": True}
    unset = {name for name, value in job["spec"]["training"].items() if value is None}
    assert unset == {"max_minutes", "views", "patience"}
    assert job["created_at"].endswith("Z")


@on_sqlite
def test_a_bad_job_is_refused_with_its_field(api, store, refusal):
    dataset = ready_dataset(store)
    unfinished, failed = submit(store, dataset), add_dataset(store, "b")
    leases.fail(store, leases.claim(store, "light", "test"), Failure(code="x", message="Empty."))
    for fields, status, code, words in [
        ({"student": "mobilenet_v2_100"}, 422, "unknown_model", "mobilenetv2_100"),
        ({"method": "sfdk"}, 422, "invalid_spec", "sfkd"),
        ({"training": {"epoch": 2}}, 422, "invalid_spec", "training.epoch"),
        ({"student": "test_vit", "training": {"image_size": 33}}, 422, "impossible_image_size", ""),
        ({"dataset": "ds_0"}, 404, "dataset_not_found", "dataset: "),
        ({"dataset": failed}, 422, "dataset_failed", "Empty."),
        ({"teacher": "mdl_0"}, 404, "model_not_found", "teacher: "),
        ({"student": unfinished}, 409, "job_not_succeeded", "student: "),
    ]:
        assert words in refusal(api.post("/jobs", json=spec_for(dataset) | fields), status, code)
    for body in (b"", b"student: resnet18", b"\xff", b"[" * 100_000):
        refusal(api.post("/jobs", content=body), 422, "invalid_json")
    for body in (b"[]", b'{"\\ud800": NaN}'):
        refusal(api.post("/jobs", content=body), 422, "invalid_spec")
    refusal(api.post("/jobs", content=b" " * 2**21), 413, "too_large")
    assert len(api.get("/jobs").json()["items"]) == 1


def test_an_unknown_id_is_not_found_on_any_route(api, refusal):
    for id in ("job_0", "%00", "caf%C3%A9"):
        for path in ("", "/metrics", "/events", "/artifacts", "/artifacts/student.onnx"):
            refusal(api.get(f"/jobs/{id}{path}"), 404, "job_not_found")
        for action in ("cancel", "pause", "resume"):
            refusal(api.post(f"/jobs/{id}/{action}"), 404, "job_not_found")
        for noun in ("dataset", "model", "job"):
            refusal(api.delete(f"/{noun}s/{id}"), 404, f"{noun}_not_found")


def test_an_idempotency_key_makes_one_job_even_in_a_race(api, store, refusal):
    spec, key = spec_for(ready_dataset(store)), {"Idempotency-Key": "once"}
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: api.post("/jobs", json=spec, headers=key), range(6)))
    [job] = api.get("/jobs").json()["items"]
    assert {(answer.status_code, answer.json()["id"]) for answer in answers} == {(202, job["id"])}
    other = api.post("/jobs", json=spec | {"training": {"seed": 1}}, headers=key)
    refusal(other, 409, "idempotency_key_reused")


def test_jobs_are_filtered_and_paged_newest_first(api, store):
    one, other = ready_dataset(store), add_dataset(store)
    ids = [submit(store, dataset) for dataset in (one, other, one, one)]
    api.post(f"/jobs/{ids[2]}/cancel")

    def listed(**query):
        page = api.get("/jobs", params=query).json()
        return [ids.index(job["id"]) for job in page["items"]], page["next"]

    assert listed(limit=2) == ([3, 2], ids[2])
    assert listed(limit=2, after=ids[2]) == ([1, 0], None)
    assert listed(dataset=one, status="queued") == ([3, 0], None)


def test_what_a_live_job_needs_cannot_be_deleted(api, store, refusal):
    dataset = ready_dataset(store)
    parent = submit(store, dataset)
    finish(store, claim_job(store))
    refusal(api.post(f"/jobs/{parent}/cancel"), 409, "job_finished")
    model = models.add(store, PROJECT, None, WEIGHTS, uploaded(store)).id
    check = leases.claim(store, "light", "test")
    models.publish(store, check, staged(store, check), WEIGHTS)
    job = submit(store, dataset, teacher=model, student=parent, method="kd")
    needed = [f"/datasets/{dataset}", f"/models/{model}", f"/jobs/{parent}"]
    for actions in ([], ["pause"], ["cancel", "resume"]):
        for action in actions:
            api.post(f"/jobs/{job}/{action}").raise_for_status()
        for path in needed:
            assert job in refusal(api.delete(path), 409, "in_use")
        refusal(api.delete(f"/jobs/{job}"), 409, "job_not_finished")
    for _ in range(2):
        assert api.post(f"/jobs/{job}/cancel").json()["status"] == "cancelled"
    for path in [*needed, f"/jobs/{job}"]:
        assert [api.delete(path).status_code, api.get(path).status_code] == [204, 404]
    assert stored_folders(store.settings.home) == set()


def test_events_arrive_live_replay_from_an_id_and_end_with_the_job(api, store):
    job = submit(store, ready_dataset(store))
    with connect_sse(api, "GET", f"/jobs/{job}/events") as source:
        stream = source.iter_sse()
        assert next(stream).json()["status"] == "queued"
        lease = claim_job(store)
        attempts.record(store, lease, [*steps(1, 2, 3), "two\n\nevent: lines"])
        finish(store, lease)
        live = list(stream)
    assert [event.event for event in live] == ["status", *["metric"] * 3, "log", "status"]
    assert live[-2].json() == {"message": "two\n\nevent: lines"}
    assert live[-1].json() == api.get(f"/jobs/{job}").json()
    for seen in (2, 5):
        headers = {"Last-Event-ID": live[seen].id}
        with connect_sse(api, "GET", f"/jobs/{job}/events", headers=headers) as source:
            assert [event.data for event in source.iter_sse()] == [e.data for e in live[seen + 1 :]]

    first = api.get(f"/jobs/{job}/metrics?limit=2").json()
    rest = api.get(f"/jobs/{job}/metrics?after={first['next']}").json()
    assert first["items"] + rest["items"] == [event.json() for event in live[1:4]]
    assert rest["next"] is None


def test_streams_at_different_places_each_get_their_own_events_once(api, store):
    dataset = ready_dataset(store)
    job, other, lease = submit(store, dataset), submit(store, dataset), claim_job(store)
    places = [(job, 0), (job, 0), (job, 2), (job, 7), (other, 0)]
    with ExitStack() as stack:
        sources = [
            stack.enter_context(
                connect_sse(api, "GET", f"/jobs/{id}/events", headers={"Last-Event-ID": str(seen)})
            )
            for id, seen in places
        ]
        # One that leaves must not take the shared wait with it.
        with connect_sse(api, "GET", f"/jobs/{job}/events") as leaving:
            next(leaving.iter_sse())
        attempts.record(store, lease, steps(*range(events.BATCH + 10)))
        finish(store, lease)
        api.post(f"/jobs/{other}/cancel")
        ids = [[int(event.id) for event in source.iter_sse()] for source in sources]
    whole = list(range(1, events.BATCH + 14))
    assert ids == [whole, whole, whole[2:], whole[7:], [1, 2]]
    page = api.get(f"/jobs/{job}/metrics?limit={events.BATCH + 10}").json()
    assert ([item["seq"] for item in page["items"]], page["next"]) == (whole[2:-1], None)
    assert api.get(f"/jobs/{other}/metrics").json() == {"items": [], "next": None}


@on_sqlite
def test_a_stream_is_kept_alive_through_a_database_outage(api, store, monkeypatch):
    def away(*_):
        raise Unavailable("database_unavailable", "Away.")

    job = submit(store, ready_dataset(store))
    monkeypatch.setattr(streams, "KEEPALIVE_SECONDS", 0)
    monkeypatch.setattr(events, "tails", away)
    with api.stream("GET", f"/jobs/{job}/events") as response:
        lines = filter(None, response.iter_lines())
        assert next(lines) == ": ping"
        monkeypatch.undo()
        api.post(f"/jobs/{job}/cancel")
        assert [line for line in lines if line.startswith("id")] == ["id: 1", "id: 2"]


@on_sqlite
def test_downloads_honour_a_range(api, store, refusal):
    job, content = submit(store, ready_dataset(store)), bytes(range(100))
    path = f"/jobs/{job}/artifacts/student.onnx"
    assert "queued" in refusal(api.get(path), 404, "artifact_not_found")
    finish(store, claim_job(store), content)
    assert api.get(f"/jobs/{job}/artifacts").json()["items"][0]["bytes"] == 100
    for wanted, start, stop in [
        ("10-19", 10, 20),
        ("90-", 90, 100),
        ("-5", 95, 100),
        ("0-999", 0, 100),
    ]:
        part = api.get(path, headers={"Range": f"bytes={wanted}"})
        assert (part.status_code, part.content) == (206, content[start:stop])
        assert part.headers["content-range"] == f"bytes {start}-{stop - 1}/100"
    for headers in ({}, {"Range": "bytes=0-1,5-6"}, {"Range": "bytes=5-", "If-Range": '"old"'}):
        whole = api.get(path, headers=headers)
        assert (whole.status_code, whole.content) == (200, content)
    refusal(api.get(path, headers={"Range": "bytes=100-"}), 416, "range_not_satisfiable")
    refusal(api.get(f"/jobs/{job}/artifacts/%2E%2E"), 404, "artifact_not_found")
    next(store.storage.local_root.rglob("student.onnx")).unlink()
    refusal(api.get(path), 503, "storage_unavailable")
