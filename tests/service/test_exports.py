"""Files that are added to a finished job, with no worker."""

import pytest

from hkd.resources import Artifact, ShippedFile
from hkd_store import exports, folders, leases
from hkd_store.leases import LeaseLost
from tests.support.store import (
    RESULT,
    claim_job,
    finish,
    kept_folders,
    ready_dataset,
    set_project,
    staged,
    stored_folders,
    submit,
)

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


@pytest.fixture
def job(api, store):
    id = submit(store, ready_dataset(store))
    finish(store, claim_job(store), b"first")
    return api.get(f"/jobs/{id}").json()


def ask(api, job, *formats, **fields):
    return api.post(f"/jobs/{job['id']}/exports", json={"formats": formats, **fields})


def claim(store):
    return leases.claim(store, "light", "test")


def publish(store, lease, name, content):
    artifact = Artifact(name=name, bytes=len(content), sha256="6" * 64)
    files = [ShippedFile(name=name, bytes=len(content), latency_ms=1)]
    result = RESULT.model_copy(update={"files": files, "warnings": ["A warning."]})
    exports.publish(store, lease, staged(store, lease, name, content), [artifact], result)
    folders.collect(store)


def test_files_join_the_job_replace_their_namesakes_and_go_with_it(api, store, job):
    path, before = f"/jobs/{job['id']}", kept_folders(store)
    for name, content in [("pt2", b"second"), ("onnx", b"third"), ("onnx", b"fourth")]:
        answer = ask(api, job, name)
        assert (answer.status_code, answer.json()["status"]) == (202, "queued")
        publish(store, claim(store), f"student.{name}", content)
        assert api.get(answer.headers["location"]).json()["status"] == "succeeded"
    names = [it["name"] for it in api.get(f"{path}/artifacts").json()["items"]]
    files = {name: api.get(f"{path}/artifacts/{name}").content for name in names}
    assert files == {"student.onnx": b"fourth", "student.pt2": b"second"}
    after = api.get(path).json()
    assert (after["result"]["files"][0]["bytes"], after["result"]["warnings"]) == (
        6,
        ["A warning."],
    )
    assert after | {"result": None} == job | {"result": None}
    assert len(api.get("/exports", params={"job": job["id"]}).json()["items"]) == 3
    # The job's own folder stays, and that of the export whose files were all replaced does not.
    assert len(kept_folders(store) - before) == 2
    assert before < kept_folders(store) == stored_folders(store.settings.home)

    ask(api, job, "int8")
    running = claim(store)
    assert api.delete(path).status_code == 204
    with pytest.raises(LeaseLost):
        publish(store, running, "student.int8.onnx", b"late")
    assert api.get("/exports").json()["items"] == []
    assert api.delete(f"/datasets/{job['spec']['dataset']}").status_code == 204
    assert stored_folders(store.settings.home) == set()


@on_sqlite
def test_a_job_has_one_export_at_a_time_and_a_retry_gets_that_one(api, store, job, refusal):
    first = ask(api, job, "INT8", opset=17).json()
    assert (first["formats"], first["opset"]) == (["int8", "onnx"], 17)
    assert ask(api, job, "int8", opset=17).json() == first
    assert first["id"] in refusal(ask(api, job, "pt2"), 409, "export_in_progress")
    assert api.post(f"/exports/{first['id']}/cancel").json()["status"] == "cancelled"
    second = ask(api, job, "pt2").json()
    publish(store, claim(store), "student.pt2", b"second")
    refusal(api.post(f"/exports/{second['id']}/cancel"), 409, "export_finished")


@on_sqlite
def test_only_int8_needs_the_dataset(api, job, refusal):
    dataset, first = f"/datasets/{job['spec']['dataset']}", ask(api, job, "int8").json()
    refusal(api.delete(dataset), 409, "in_use")
    api.post(f"/exports/{first['id']}/cancel")
    assert api.delete(dataset).status_code == 204
    refusal(ask(api, job, "int8"), 409, "input_deleted")
    assert ask(api, job, "onnx").status_code == 202


@on_sqlite
def test_what_cannot_be_exported_is_refused_at_once(api, store, job, refusal):
    for formats, fields, begins in [
        (["tflite"], {}, "formats.0: "),
        (["safetensors"], {}, "formats: name onnx"),
        ([], {}, "formats: name onnx"),
        (["onnx"], {"opset": 12}, "opset: "),
        (["onnx"], {"opsett": 17}, "opsett: there is no such field. Did you mean opset?"),
    ]:
        assert refusal(ask(api, job, *formats, **fields), 422, "invalid_spec").startswith(begins)
    queued = {"id": submit(store, job["spec"]["dataset"])}
    refusal(ask(api, queued, "onnx"), 409, "job_not_succeeded")
    set_project(store, max_stored_bytes=1)
    refusal(ask(api, job, "onnx"), 413, "storage_full")
