"""Whom a worker blames, and when it gives up. It has no rival here to take its task first."""

import errno
import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import Event
from unittest.mock import Mock

import psutil
import pytest

from hkd_core import oom_killer
from hkd_core.memory import NOTE
from hkd_store import events, jobs, leases
from hkd_store.database import Unavailable
from hkd_worker import orders, process
from hkd_worker.attempt import Attempt
from hkd_worker.supervisor import OUT_OF_TOUCH, Supervisor
from tests.faults import scripted_hkd
from tests.faults.cluster import Node
from tests.faults.faults import disk_full, frozen
from tests.support.servers import execute, wait_for
from tests.support.store import PROJECT, claim_job, ready_dataset, submit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The faults need prlimit")
on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


class Job:
    """The first crash fails it."""

    def __init__(self, store, dataset=None, **training):
        store.settings.max_crashes, store.settings.renew_seconds = 1, 0.1
        self.store, self.scratch, self.stopping = store, store.settings.home / "own", Event()
        dataset = dataset or ready_dataset(store)
        self.id = submit(store, dataset, training={"epochs": 10_000} | training)

    @property
    def shown(self):
        return jobs.get(self.store, PROJECT, self.id)

    @property
    def lines(self):
        [tail] = events.tails(self.store, [events.Cursor(PROJECT, self.id, 0)]).values()
        return [json.loads(data)["message"] for _, kind, data in tail.events if kind == "log"]

    def await_steps(self):
        def count():
            cursor = events.Cursor(PROJECT, self.id, 0)
            return len(json.loads(events.metrics_json(self.store, cursor, 10**6))["items"])

        earlier = count()
        wait_for(lambda: count() > earlier or self.shown.error)

    def assert_crashed(self, cause):
        assert (self.shown.status, self.shown.error.code) == ("failed", "crashed")
        assert self.shown.error.message.endswith(cause)

    def assert_excused(self):
        wait_for(lambda: self.shown.attempt > 1 or self.shown.error)
        assert self.shown.error is None
        assert any(line.endswith(OUT_OF_TOUCH) for line in self.lines)

    @contextmanager
    def attempt(self, patience=60, output=sys.__stderr__):
        """Yields the child's process. The block's end waits for the attempt's."""
        child = process.Child(patience, output, [])
        await_start(psutil.Process(child.pid))
        with ExitStack() as holds, ThreadPoolExecutor(1) as pool:
            attempt = Attempt(self.store, claim_job(self.store), self.scratch, holds, self.stopping)
            running = psutil.Process(child.pid)
            self.running = pool.submit(Supervisor(attempt, child).run)
            try:
                yield running
                self.running.result(60)
            finally:
                child.kill()
        assert not self.scratch.exists()


def await_start(child):
    """Its imports are silent, and may take longer than these tests allow a silence to."""
    wait_for(lambda: child.num_threads() > 1)


def await_exit(child):
    def has_exited():
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(has_exited)


@pytest.fixture(autouse=True)
def scripted_child(monkeypatch):
    monkeypatch.setattr(process, "COMMAND", scripted_hkd.CHILD)


@on_sqlite
def test_a_silent_child_is_a_crash_but_one_that_waits_for_an_upload_is_not(store, monkeypatch):
    store.settings.stall_seconds, put, stored = 1, store.storage.put, []

    def put_slowly(*arguments):
        time.sleep(0 if stored else 1.6)
        stored.append(put(*arguments))
        return stored[-1]

    job = Job(store)
    monkeypatch.setattr(store.storage, "put", put_slowly)
    with job.attempt() as child:
        wait_for(lambda: len(stored) > 1 or job.running.done())
        assert job.shown.status == "running"
        child.suspend()
    job.assert_crashed("It stopped making progress.")


@on_sqlite
def test_a_child_that_outlives_its_kill_does_not_hold_its_task(store, monkeypatch):
    store.settings.stall_seconds, store.settings.lease_seconds = 0.25, 0.3
    job = Job(store)
    with monkeypatch.context() as hung:
        hung.setattr(process.Child, "kill", lambda _: None)
        with job.attempt() as child:
            child.suspend()
            try:
                wait_for(lambda: leases.claim(store, "light", "another") or job.shown.error)
            finally:
                child.kill()
    job.assert_crashed(leases.VANISHED)


@on_sqlite
def test_a_child_that_works_on_is_paused_or_stopped_all_the_same(store):
    store.settings.stall_seconds, store.settings.stop_seconds = 1, 0.25
    job = Job(store, seed=scripted_hkd.DEAF)
    with job.attempt():
        jobs.pause(store, PROJECT, job.id)
    assert job.shown.status == "paused"
    assert job.lines[-1].endswith("It was asked to pause, and saved no checkpoint in time.")
    jobs.resume(store, PROJECT, job.id)
    with job.attempt():
        job.stopping.set()
    assert job.shown.status == "queued"
    assert job.lines[-1].endswith("Its worker was told to stop.")


@pytest.fixture
def kill_for_memory(tmp_path, monkeypatch):
    counter, kills = tmp_path / "vmstat", []
    monkeypatch.setattr(oom_killer, "MEMBERSHIP", tmp_path / "no cgroup")
    monkeypatch.setattr(oom_killer, "MACHINE", counter)

    def kill(child):
        kills.append(child)
        counter.write_text(f"oom_kill {len(kills)}\n")
        child.kill()

    return kill


@on_sqlite
def test_a_memory_kill_is_no_crash_while_fewer_images_can_be_tried(store, kill_for_memory):
    job = Job(store, batch_size=2)
    with job.attempt() as child:
        job.await_steps()
        kill_for_memory(child)
    assert job.shown.status == "queued"
    assert re.search(r"Memory ran out in the distilling .* 2 images.* at most 1\.", job.lines[-1])
    with job.attempt() as child:
        job.await_steps()
        kill_for_memory(child)
    assert job.shown.error.code == "out_of_memory"
    assert "even with one image" in job.shown.error.message


@on_sqlite
def test_a_memory_kill_outside_any_batch_is_a_crash(store, kill_for_memory):
    job = Job(store)
    with job.attempt() as child:
        job.await_steps()
        (job.scratch / "work" / NOTE).unlink()
        kill_for_memory(child)
    job.assert_crashed(orders.OUT_OF_MEMORY.cause)


@on_sqlite
def test_storage_that_stays_away_is_a_crash(store, monkeypatch):
    job, fetch = Job(store), Mock(side_effect=Unavailable("storage_unavailable", "It is away."))
    monkeypatch.setattr(store.storage, "fetch", fetch)
    with job.attempt(patience=2):
        pass
    job.assert_crashed("It is away.")
    assert fetch.call_count > 1


@on_sqlite
def test_a_full_disk_is_named_though_it_holds_the_log_too(store, tmp_path):
    job = Job(store)
    store.settings.lease_seconds = 0.2
    with (tmp_path / "log").open("w") as log, job.attempt(output=log) as child:
        job.await_steps()
        with disk_full(child):
            wait([job.running], 60)
    job.assert_crashed(orders.DISK_FULL.cause)


@on_sqlite
def test_a_worker_with_no_room_for_a_folder_says_so_and_lets_others_go_first(store, monkeypatch):
    job = Job(store)
    store.settings.lease_seconds = 600
    monkeypatch.setattr(Path, "mkdir", Mock(side_effect=OSError(errno.ENOSPC, "No space")))
    with job.attempt():
        wait_for(lambda: job.shown.error)
        is_resting = wait([job.running], 0.3).not_done
        job.stopping.set()
    job.assert_crashed(orders.DISK_FULL.cause)
    assert is_resting


@contextmanager
def worker_at_work(store, **settings):
    """Yields the job, the worker's process and its child's."""
    dataset = ready_dataset(store)
    command = [*scripted_hkd.COMMAND, "worker"]
    settings |= {"poll_seconds": 0.1, "database_url": store.settings.database_url or ""}
    with closing(Node(command, store.settings.home.parent, max_crashes=1, **settings)) as node:
        spare = wait_for(lambda: re.search(r"spare process +pid=(\d+)", node.log()))
        await_start(child := psutil.Process(int(spare[1])))
        job = Job(store, dataset)
        job.await_steps()
        yield job, psutil.Process(node.process.pid), child


@on_sqlite
def test_a_thawed_worker_does_not_blame_its_child(store):
    timings = {"lease_seconds": 0.75, "renew_seconds": 0.1, "stall_seconds": 1.75}
    with worker_at_work(store, **timings) as (job, worker, child):
        # The child wakes last, so that the worker finds it silent.
        with frozen([child]):
            time.sleep(0.3)
            with frozen([worker]):
                time.sleep(timings["stall_seconds"])
            time.sleep(0.3)
        job.await_steps()
        # Now for so long that the child gives up.
        with frozen([worker]):
            await_exit(child)
        job.assert_excused()


@on_sqlite
def test_a_worker_exits_though_its_database_hangs(store):
    with worker_at_work(store, stop_seconds=0) as (_, worker, _), store.database.write() as held:
        held.connection()
        worker.terminate()
        assert worker.wait(60) == 1


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_a_long_database_outage_is_not_a_crash(store, postgres_server):
    name = store.settings.database.database
    with worker_at_work(store, lease_seconds=0.6, renew_seconds=0.3) as (job, _, child):
        execute(postgres_server, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        try:
            sessions = f"pg_stat_activity WHERE datname = '{name}'"
            execute(postgres_server, f"SELECT pg_terminate_backend(pid) FROM {sessions}")
            await_exit(child)
        finally:
            execute(postgres_server, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        job.assert_excused()
