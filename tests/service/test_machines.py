"""Two API processes and two workers, each with a home of its own, on Postgres and a real bucket."""

import os
import re
import signal
from contextlib import ExitStack

import httpx
import timm
from safetensors.torch import save_file

from hkd import Client
from hkd_core.weights import carried
from hkd_store import pretrained
from hkd_store.settings import Settings
from hkd_store.store import Store
from tests.support.images import write_folder
from tests.support.servers import new_database, wait_for
from tests.support.stack import environment, running

KEY = "the-key"
STUDENT = "test_resnet.r160_in1k"


def test_a_job_moves_between_machines_with_no_shared_disk_and_no_internet(
    bucket, postgres_server, tmp_path, dead_port
):
    photos = write_folder(tmp_path / "photos", per_class=21)
    bucket.put({f"pets/{it.relative_to(photos)}": it.read_bytes() for it in photos.glob("*/*")})
    source = set(bucket.objects())
    shared = {
        "database_url": new_database(postgres_server),
        "broker_url": f"redis://127.0.0.1:{dead_port}",
        "storage_url": f"{bucket.url}/storage",
        "import_roots": f"{bucket.url}/pets",
        "api_key": KEY,
        "poll_seconds": 0.2,
        "stop_seconds": 0,
    }
    with ExitStack() as stack:

        def start(name, *arguments):
            env = environment(tmp_path / name, **shared)
            return stack.enter_context(running(arguments, env, tmp_path / f"{name}.log"))

        # All three find the database empty.
        apis = [start(name, "serve", "--port=0", "--no-worker") for name in ("api-1", "api-2")]
        first = start("worker-1", "worker")
        urls = [api.wait_for_log(r"Serving on (\S+),")[1] for api in apis]
        one, other = (stack.enter_context(Client(url, KEY)) for url in urls)

        save_file(timm.create_model(STUDENT).state_dict(), tmp_path / "model.safetensors")
        operator = Store(Settings(home=tmp_path, **shared))
        carried.convert(tmp_path / "model.safetensors", STUDENT, tmp_path / "checked")
        pretrained.add(operator, STUDENT, tmp_path / "checked")
        operator.database.engine.dispose()
        assert [weights.name for weights in other.weights()] == [STUDENT]

        dataset = one.import_dataset(f"{bucket.url}/pets")
        training = {"epochs": 15, "image_size": 32, "batch_size": 8}
        spec = {"student": "test_resnet", "method": "none", "export": {"formats": []}}
        job = one.submit(spec, dataset=dataset.id, training=training)
        child = int(first.wait_for_log(rf"started .*pid=(\d+) subject={job.id}")[1])
        # A small model's first epoch always ends with a checkpoint.
        next(it for it in other.events(job.id) if it.type == "metric" and it.data["epoch"] > 1)
        # Frozen, it cannot finish before its worker has gone.
        os.kill(child, signal.SIGSTOP)
        first.process.terminate()
        first.process.wait(60)
        start("worker-2", "worker")
        job = other.wait(job, timeout=200)
        lines = " ".join(it.data["message"] for it in one.events(job.id) if it.type == "log")
        assert re.search(r"Resuming .* after step [1-9]", lines)
        assert [it.epoch for it in one.metrics(job.id) if it.kind == "epoch"] == [*range(1, 16)]
        for worker in ("worker-1", "worker-2"):
            assert list((tmp_path / worker).glob("copies/_pretrained/*/*/weights.safetensors"))

        other.download(job.id, tmp_path / "student")
        whole = (tmp_path / "student" / "student.safetensors").read_bytes()
        for asked, expected in (("100-199", whole[100:200]), ("-7", whole[-7:])):
            part = httpx.get(
                f"{urls[0]}/jobs/{job.id}/artifacts/student.safetensors",
                headers={"Authorization": f"Bearer {KEY}", "Range": f"bytes={asked}"},
                trust_env=False,
            )
            assert (part.status_code, part.content) == (206, expected)

        other.delete_job(job.id)
        one.delete_dataset(dataset.id)
        wait_for(lambda: len(set(bucket.objects()) - source) == 1)
        assert (set(bucket.objects()) - source).pop().startswith("storage/_pretrained/")
    assert not list(tmp_path.glob("*/storage"))
