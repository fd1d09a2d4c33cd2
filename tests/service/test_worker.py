"""Real jobs, through HTTP, on real workers."""

import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import pytest
from httpx_sse import connect_sse
from PIL import Image

from hkd import Client
from hkd_worker.worker import PATIENCE
from tests.support.images import write_folder, zip_bytes, zip_of
from tests.support.servers import execute, wait_for
from tests.support.stack import HKD, environment, service
from tests.support.store import CLASSES, spec_for, stored_folders

TRAINING = {"image_size": 32, "batch_size": 8, "lr": 0.003}
ONNX = {"formats": ["onnx"]}
ENDLESS = TRAINING | {"epochs": 10_000}
ADAPTED = {"adapt": "finetune", "epochs": 2}


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("photos"), per_class=21)


def post(stack, path, **options):
    response = stack.http.post(path, **options)
    assert response.status_code == 202, response.text
    return response.json()["id"]


def submit(stack, dataset, **fields):
    return post(stack, "/jobs", json=spec_for(dataset, export=ONNX, **fields))


def processed(stack, path):
    wait_for(lambda: stack.http.get(path).json()["status"] != "processing")
    return stack.http.get(path).json()


def follow(stack, job):
    with connect_sse(stack.http, "GET", f"/jobs/{job}/events") as source:
        yield from ((event.event, event.json()) for event in source.iter_sse() if event.data)


def ended(stack, job):
    return list(follow(stack, job))[-1][1]


def first_metric(stack, job):
    return next(data for kind, data in follow(stack, job) if kind == "metric")


def child_of(stack, subject, attempt=1):
    pattern = rf"started +attempt={attempt} .*pid=(\d+) subject={subject}"
    return int(stack.worker.wait_for_log(pattern)[1])


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    # A container's first process may never reap an orphan.
    with suppress(OSError):
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    return False


def folders_of(stack, job):
    return sorted(name.split("-")[2] for name in stored_folders(stack.home) if job in name)


def train_with_a_crash(stack, photos):
    """A job that was submitted before its dataset was ready, and killed after a checkpoint."""
    dataset = post(stack, "/datasets", content=zip_bytes(photos))
    job = submit(stack, dataset, training=TRAINING | {"epochs": 15})
    child = child_of(stack, job)
    # A small model's first epoch always ends with a checkpoint.
    next(data for kind, data in follow(stack, job) if kind == "metric" and data["epoch"] > 1)
    os.kill(child, signal.SIGKILL)
    return ended(stack, job)


@pytest.fixture(scope="session")
def trained_on(photos):
    done = {}

    def trained(stack):
        if stack.url not in done:
            done[stack.url] = train_with_a_crash(stack, photos)
        return done[stack.url]

    return trained


def test_a_killed_job_resumes_from_its_checkpoint(stack, trained_on):
    job = trained_on(stack)
    assert (job["status"], job["attempt"]) == ("succeeded", 2), job["error"]
    events = list(follow(stack, job["id"]))
    lines = " ".join(data["message"] for kind, data in events if kind == "log")
    assert re.search(
        r"Attempt 1 ended. Its process was killed.*Resuming .* after step [1-9]", lines
    )
    metrics = stack.http.get(f"/jobs/{job['id']}/metrics").json()["items"]
    assert [m["epoch"] for m in metrics if m["kind"] == "epoch"] == list(range(1, 16))
    steps = [m["step"] for m in metrics if m["kind"] == "step"]
    assert len(steps) == len(set(steps))
    wait_for(lambda: folders_of(stack, job["id"]) == ["artifacts"])


def test_a_trained_model_teaches_a_student_that_downloads(stack, trained_on, photos):
    """On SQLite the teacher is a finished job, by SFKD. On Postgres it is an upload, by PAT."""
    parent = trained_on(stack)
    teacher, method = {"name": parent["id"], **ADAPTED}, {"name": "sfkd", "width": 32}
    if "HKD_DATABASE_URL" in stack.env:
        weights = stack.http.get(f"/jobs/{parent['id']}/artifacts/student.safetensors").content
        query = {"architecture": "test_resnet", "classes": CLASSES}
        teacher = post(stack, "/models", params=query, content=weights)
        method = {"name": "pat", "queries": 16, "width": 16}
    training = TRAINING | {"epochs": 8}
    id = submit(stack, parent["spec"]["dataset"], teacher=teacher, method=method, training=training)
    job = ended(stack, id)
    assert job["status"] == "succeeded", job["error"]
    assert job["result"]["teacher"]["top1"] > 0.8

    files = {}
    for item in stack.http.get(f"/jobs/{id}/artifacts").json()["items"]:
        files[item["name"]] = content = stack.http.get(
            f"/jobs/{id}/artifacts/{item['name']}"
        ).content
        assert (len(content), hashlib.sha256(content).hexdigest()) == (
            item["bytes"],
            item["sha256"],
        )
    paths = sorted(photos.glob("*/*.png"))
    images = np.stack([Image.open(path) for path in paths]).transpose(0, 3, 1, 2) / np.float32(255)
    [logits] = onnxruntime.InferenceSession(files["student.onnx"]).run(None, {"images": images})
    answers = np.array(json.loads(files["preprocess.json"])["classes"])[logits.argmax(1)]
    assert np.mean(answers == [path.parent.name for path in paths]) > 0.8


def test_ingestion_passes_a_running_job_and_cancel_ends_its_process(stack, photos):
    dataset = post(stack, "/datasets", content=zip_bytes(photos))
    job = submit(stack, dataset, training=ENDLESS)
    child = child_of(stack, job)
    picture = next(photos.glob("*/*.png")).read_bytes()
    one_class = post(stack, "/datasets", content=zip_of({"cat/1.png": picture}))
    failed = processed(stack, f"/datasets/{one_class}")
    assert failed["status"] == "failed"
    assert "class" in failed["error"]["message"]
    assert stack.http.get(f"/jobs/{job}").json()["status"] == "running"

    assert stack.http.post(f"/jobs/{job}/cancel").json()["status"] == "cancelled"
    wait_for(lambda: is_gone(child), seconds=15)
    assert stack.http.delete(f"/jobs/{job}").status_code == 204
    wait_for(lambda: not folders_of(stack, job) and not list(stack.home.glob("scratch/*/*")))


def test_a_running_job_pauses_at_a_checkpoint_and_goes_on_from_it(postgres_stack, photos):
    stack = postgres_stack
    job = submit(stack, post(stack, "/datasets", content=zip_bytes(photos)), training=ENDLESS)
    first_metric(stack, job)
    with Client(stack.url, stack.key) as client:
        [worker] = client.workers()
        assert [task.subject for task in worker.running] == [job]
        assert client.pause(job).pausing
        wait_for(lambda: client.job(job).status == "paused")
        assert is_gone(child_of(stack, job))
        *_, last = client.metrics(job)
        client.resume(job)
        lines = (data["message"] for kind, data in follow(stack, job) if kind == "log")
        assert next(line for line in lines if "ended" in line).endswith("It was asked to pause.")
        resumed = next(line for line in lines if line.startswith("Resuming"))
        client.cancel(job)
    assert int(re.search(r"after step ([\d,]+)", resumed)[1].replace(",", "")) >= last.step


def test_a_diverging_job_fails_once_and_has_no_artifact(embedded_stack, photos):
    dataset = post(embedded_stack, "/datasets", content=zip_bytes(photos))
    job = ended(embedded_stack, submit(embedded_stack, dataset, training=TRAINING | {"lr": 1e6}))
    assert (job["status"], job["attempt"], job["error"]["code"]) == ("failed", 1, "diverged")
    assert embedded_stack.http.get(f"/jobs/{job['id']}/artifacts").json()["items"] == []


def spares_of(log):
    return [int(pid) for pid in re.findall(r"keeping a spare process +pid=(\d+)", log.read_text())]


def test_a_job_runs_in_the_spare_process_and_a_dead_spare_is_no_crash(tmp_path, photos):
    timings = {"lease_seconds": 1.5, "renew_seconds": 0.3, "stop_seconds": 0}
    with service(tmp_path, max_crashes=1, import_roots=photos, **timings) as stack:
        log = stack.worker.log
        [first] = wait_for(lambda: spares_of(log))
        os.kill(first, signal.SIGKILL)
        [spare] = wait_for(lambda: spares_of(log)[1:])
        dataset = post(stack, "/datasets", json={"source": str(photos)})
        wait_for(lambda: any("libtorch" in it.path for it in psutil.Process(spare).memory_maps()))
        # Longer than a child that holds a lease would wait for a sign.
        time.sleep(PATIENCE * timings["lease_seconds"])
        job = submit(stack, dataset, training=ENDLESS)
        assert child_of(stack, job) == spare
        first_metric(stack, job)
        assert spares_of(log) == [first, spare]

        stack.http.post(f"/jobs/{job}/cancel")
        [idle] = wait_for(lambda: spares_of(log)[2:])
        os.kill(worker_of(stack), signal.SIGKILL)
        wait_for(lambda: is_gone(idle), seconds=15)


def worker_of(stack):
    return int(re.findall(r"worker ready +name=\S+-(\d+)-", stack.worker.log.read_text())[-1])


def test_a_busy_port_is_explained(embedded_stack, tmp_path):
    port = embedded_stack.url.rpartition(":")[2]
    command = [*HKD, "serve", "--port", port]
    done = subprocess.run(command, env=environment(tmp_path), capture_output=True, text=True)
    assert done.returncode == 1
    assert f"Port {port} is in use" in done.stderr
    assert "Traceback" not in done.stderr


EMBEDDED = """
import json, sys
from hkd.cli.embedded import embedded_service

with embedded_service(trains=True) as client:
    dataset = client.upload_dataset(sys.argv[1])
    job = client.submit(json.loads(sys.argv[2]), dataset=dataset.id)
    lines = []
    for event in client.events(job.id):
        lines.append(event.data.get("message"))
        if event.data.get("phase") == "distilling":
            break
print(json.dumps([dataset.status, job.id, list(filter(None, lines))]))
"""


def test_an_embedded_service_reuses_the_home_and_runs_only_its_own_work(
    embedded_stack, trained_on, photos, tmp_path
):
    parent = trained_on(embedded_stack)
    dataset, teacher = parent["spec"]["dataset"], {"name": parent["id"], **ADAPTED}
    spec = spec_for(dataset, teacher=teacher, method="kd", training=ENDLESS, export=ONNX)
    busy, waiting = (post(embedded_stack, "/jobs", json=spec) for _ in range(2))
    next(data for _, data in follow(embedded_stack, busy) if data.get("phase") == "distilling")
    # Frozen, it keeps its worker busy without taking the processor.
    os.kill(child_of(embedded_stack, busy), signal.SIGSTOP)
    (tmp_path / "photos.zip").write_bytes(zip_bytes(photos))
    try:
        command = [sys.executable, "-c", EMBEDDED, tmp_path / "photos.zip", json.dumps(spec)]
        env = environment(embedded_stack.home)
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert embedded_stack.http.get(f"/jobs/{waiting}").json()["attempt"] == 0
    finally:
        for job in (waiting, busy):
            embedded_stack.http.post(f"/jobs/{job}/cancel")
    assert done.stderr == ""
    status, job, lines = json.loads(done.stdout)
    assert status == "ready"
    assert any(line.startswith("Reusing") for line in lines)
    assert embedded_stack.http.get(f"/jobs/{job}").json()["status"] == "cancelled"
    assert list(embedded_stack.home.glob("scratch/embedded-*")) == []


def test_a_sweep_measures_what_its_job_then_ships(postgres_stack, trained_on):
    stack, parent = postgres_stack, trained_on(postgres_stack)
    with Client(stack.url, stack.key) as client:
        sweep = client.submit_sweep(
            dataset=parent["spec"]["dataset"],
            teacher=parent["id"],
            student=[{"name": name, "pretrained": False} for name in ("resnet18", "test_resnet")],
            method="kd",
            budget={"max_gmacs": 0.02},
            training=TRAINING | {"epochs": 3},
            export=ONNX,
        )
        sweep = client.wait(sweep)
        [entry], [dropped] = sweep.leaderboard, sweep.dropped
        sizes = {file.name: file.bytes for file in client.artifacts(sweep.best)}
        job = client.job(sweep.best)
    # ResNet18 is known for 1.81 GMACs at 224 px.
    assert dropped.gmacs == pytest.approx(1.81 * (32 / 224) ** 2, rel=0.01)
    assert (entry.student, entry.pareto, job.result.split) == ("test_resnet", True, "val")
    assert entry.score == job.result.student.top1
    [[footprints]] = execute(stack.env["HKD_DATABASE_URL"], "SELECT footprints FROM sweeps")
    assert footprints[job.id]["megabytes"] * 1e6 == pytest.approx(sizes[sweep.file], rel=0.01)
    # Where a worker looks for them, to pass them on to other machines.
    assert list(stack.home.glob("cache/default/outputs/*/*.logits"))
