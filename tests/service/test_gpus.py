import sys
from contextlib import ExitStack

import pytest

from hkd_store import jobs, workers
from hkd_store.settings import IN_PROCESS
from hkd_store.store import Store
from hkd_worker.devices import Machine, gpus
from hkd_worker.worker import Worker
from tests.support.servers import wait_for
from tests.support.store import PROJECT, expire, ready_dataset, submit


@pytest.mark.parametrize(
    ("visible", "expected"),
    [("2, 0", ["2", "0"]), ("GPU-8f6e", ["GPU-8f6e"]), ("", []), ("-1", []), ("1,-1,2", ["1"])],
)
def test_visible_devices_are_read_as_cuda_reads_them(monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpus() == expected


def test_otherwise_the_driver_is_asked(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpus() == []
    program = tmp_path / "nvidia-smi"
    program.touch(mode=0o755)
    for script, expected in (("echo 0; echo 1", ["0", "1"]), ("echo no driver; exit 9", [])):
        program.write_text(f"#!/bin/sh\n{script}\n")
        assert gpus() == expected


def test_a_worker_offers_its_gpus_or_else_its_cores(monkeypatch, tmp_path):
    program = tmp_path / "nvidia-smi"
    program.write_text('#!/bin/sh\necho "Model of $2"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 4, 5}, raising=False)
    for visible, offer in (("3,1", (2, ["Model of --id=3", "Model of --id=1"])), ("", (3, []))):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        [worker] = Machine("name", per_gpu=False).entries
        assert (worker.devices, worker.gpus) == offer


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    monkeypatch.setattr("hkd_worker.devices._ask_driver", lambda *_: "")


def test_a_job_for_two_gpus_borrows_one_and_smaller_jobs_do_not_overtake_it(store, three_gpus):
    machine, dataset = Machine("name", per_gpu=True), ready_dataset(store)
    sizes = [4, 1, 1, 2, 1, 1]
    _, *queued, _ = [submit(store, dataset, training={"devices": count}) for count in sizes]
    blocks = [ExitStack() for _ in machine.seats]

    def claim(n):
        lease, gpus = blocks[n].enter_context(machine.claim(store, machine.seats[n], "training"))
        return lease and (lease.subject, gpus)

    assert [claim(n) for n in range(3)] == [(queued[0], ("4",)), (queued[1], ("5",)), None]
    blocks[1].close()
    assert [claim(2), claim(1)] == [(queued[2], ("6", "5")), None]
    blocks[2].close()
    assert claim(1) == (queued[3], ("5",))
    for block in blocks:
        block.close()


def test_a_thawed_process_takes_back_no_task_of_its_other_workers(store, three_gpus):
    machine = Machine("name", per_gpu=True)
    job, (holder, sibling, _) = submit(store, ready_dataset(store)), machine.seats
    with machine.claim(store, holder, "training") as (lease, _):
        expire(store, lease)
        for lane in ("light", "training"):
            with machine.claim(store, sibling, lane):
                assert jobs.get(store, PROJECT, job).attempt == 1
                assert jobs.get(store, PROJECT, job).status == "running"
    # The lane that held it is idle again, so nothing will renew it.
    with machine.claim(store, holder, "training") as (again, _):
        assert again.fence == lease.fence + 1


# In place of the engine: says which GPUs it sees, once it has an order, and then waits.
CHILD = """
import os, sys
from multiprocessing.connection import Connection
line = Connection(int(sys.argv[1]))
line.poll(None)
print(os.environ["CUDA_VISIBLE_DEVICES"], flush=True)
while os.read(0, 1):
    pass
"""


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_each_gpu_has_a_worker_and_each_job_sees_only_its_own(
    store, three_gpus, monkeypatch, tmp_path
):
    monkeypatch.setattr("hkd_worker.process.COMMAND", [sys.executable, "-c", CHILD])
    dataset = ready_dataset(store)
    for count in (2, 1):
        submit(store, dataset, training={"devices": count})
    quiet = Store(store.settings.model_copy(update={"broker_url": IN_PROCESS, "stop_seconds": 0}))
    log = tmp_path / "log"
    with log.open("a") as output, Worker(quiet, output).running():
        wait_for(lambda: len(log.read_text().split()) == 2)
        listed = workers.alive(store)
    seen = sorted((line.split(",") for line in log.read_text().split()), key=len)
    assert [len(gpus) for gpus in seen] == [1, 2]
    assert sorted(seen[0] + seen[1]) == ["4", "5", "6"]
    assert sorted((it.gpus, it.devices) for it in listed) == [([f"GPU {n}"], 3) for n in "456"]
    assert workers.alive(store) == []
    quiet.database.engine.dispose()
