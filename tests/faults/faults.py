"""Each fault. It strikes a `Victim`, waits until it has told, and mends what it broke."""

import os
import socket
import time
from contextlib import contextmanager, suppress

import psutil
import redis

from hkd_store import folders
from tests.faults.victim import Missed, Victim
from tests.support.images import zip_of
from tests.support.servers import wait_for

_UPLOADING = "state = 'staged' AND task_id IS NULL"


def kill_child(victim):
    victim.child.kill()
    victim.await_end()


def kill_worker(victim):
    """`hkd serve` replaces its own."""
    with victim.holding(victim.node):
        victim.worker.kill()
        if not victim.node.serves:
            victim.node.restart()
    victim.await_end()


def kill_worker_of_hung_child(victim):
    child = victim.child
    child.suspend()
    try:
        kill_worker(victim)
    except Missed:
        child.resume()
        raise


def freeze_worker(victim):
    """It thaws when another worker has the job, with its child's messages waiting to be stored."""
    with victim.holding(victim.node), frozen([victim.worker]):
        victim.await_end()
        victim.until(lambda state: state.attempt > victim.attempt)


def terminate_worker(victim):
    with victim.holding(victim.node):
        victim.node.process.terminate()
        began, code = time.monotonic(), victim.node.process.wait(90)
        victim.exit_seconds = time.monotonic() - began
        victim.node.restart()
    assert code == 0, f"{victim.node.name} exited with {code}"
    victim.await_end()


def kill_serve(victim):
    node = victim.cluster.nodes["serve"]
    with victim.holding(node):
        node.process.kill()
        node.restart()
    if node is victim.node:
        victim.await_end()


def kill_api(victim):
    """In the middle of an upload, whose time to expire is then made to pass."""
    cluster, api = victim.cluster, victim.cluster.nodes["api"]
    with cluster.servers_lock:
        with _uploading(cluster):
            api.process.kill()
            api.restart()
        cluster.sql(
            f"UPDATE folders SET created_at = created_at - :time WHERE {_UPLOADING} RETURNING 1",
            time=folders.UPLOAD_TIME,
        )


def drop_upload(victim):
    with victim.cluster.servers_lock:
        with _uploading(victim.cluster) as prefix:
            pass
        wait_for(lambda: prefix not in _uploads(victim.cluster))


def restart_postgres(victim):
    with victim.cluster.servers_lock, victim.cluster.postgres.stopped():
        time.sleep(victim.random.uniform(0, victim.cluster.store.settings.lease_seconds / 2))


def restart_redis(victim):
    with victim.cluster.servers_lock, victim.cluster.redis.stopped():
        pass


def stop_redis(victim):
    """For as long as it takes the job to be queued, and claimed with no message."""
    with victim.cluster.servers_lock, victim.cluster.redis.stopped():
        with victim.paused():
            pass
        victim.until(lambda state: state.attempt > victim.attempt)


def flush_redis(victim):
    with victim.cluster.servers_lock, redis.Redis.from_url(victim.cluster.redis.url) as broker:
        victim.cluster.store.queue.wake()
        broker.flushall()
        _send_messages(victim.cluster, 1)


def duplicate_messages(victim):
    with victim.cluster.servers_lock:
        _send_messages(victim.cluster, 30)


def fill_scratch(victim):
    with disk_full(victim.child):
        victim.await_end()


def fill_storage(victim):
    """Until the worker has failed to store a file."""
    with victim.holding(victim.node), disk_full(victim.worker):
        earlier = len(victim.node.log())
        victim.until(
            lambda it: "storage_unavailable" in victim.node.log()[earlier:] or victim.has_ended(it)
        )


def fill_storage_under_upload(victim):
    cluster = victim.cluster
    with cluster.servers_lock, disk_full(psutil.Process(cluster.nodes["api"].process.pid)):
        answer = cluster.http.post("/datasets", content=zip_of({"cat/1.png": b"1"}))
    assert (answer.status_code, answer.json().get("code")) == (503, "storage_unavailable"), answer


def tear_checkpoint(victim):
    victim.until(lambda state: state.checkpoint)
    with victim.paused() as state:
        file = victim.cluster.storage / state.checkpoint / folders.CHECKPOINT
        os.truncate(file, victim.random.randrange(file.stat().st_size))


def cancel_at_end(victim):
    _near_end(victim)
    if victim.post("cancel"):
        assert victim.post("resume"), f"{victim.job} ended after it was cancelled"


def pause_at_end(victim):
    _near_end(victim)
    with suppress(Missed), victim.paused():
        pass


def delete_at_end(victim):
    """A live job cannot be deleted, so it is cancelled first."""
    _near_end(victim)
    victim.post("cancel")
    # A second try, after an answer that was lost, finds nothing.
    victim.cluster.ask("DELETE", f"/jobs/{victim.job}", also=[404])


MIDWAY = [
    kill_child,
    kill_worker,
    kill_worker_of_hung_child,
    freeze_worker,
    terminate_worker,
    kill_serve,
    kill_api,
    drop_upload,
    restart_postgres,
    restart_redis,
    stop_redis,
    flush_redis,
    duplicate_messages,
    fill_scratch,
    fill_storage,
    fill_storage_under_upload,
    tear_checkpoint,
]
AT_END = [cancel_at_end, pause_at_end, delete_at_end]


def strike(fault, cluster, job, random, early=False):
    """The victim, or None if the fault missed."""
    with suppress(Missed, psutil.NoSuchProcess):
        fault(victim := Victim(cluster, job, random, early))
        return victim
    return None


@contextmanager
def frozen(processes):
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


@contextmanager
def disk_full(process):
    """No file of the process can grow. What it starts meanwhile inherits that."""
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.rlimit(psutil.RLIMIT_FSIZE, limits)
            for child in process.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.rlimit(psutil.RLIMIT_FSIZE, limits)


def _uploads(cluster):
    return {row.prefix for row in cluster.sql(f"SELECT prefix FROM folders WHERE {_UPLOADING}")}


@contextmanager
def _uploading(cluster):
    """Yields the folder of an upload that has begun to reach the storage, and never ends."""
    url, earlier = cluster.http.base_url, _uploads(cluster)
    head = (
        f"POST /datasets HTTP/1.1\r\nHost: hkd\r\nContent-Length: {2**30}\r\n"
        f"Authorization: {cluster.http.headers['authorization']}\r\n\r\n"
    )
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(head.encode() + zip_of({"cat/1.png": b"1"}) + bytes(20 * 2**20))
        [prefix] = wait_for(lambda: _uploads(cluster) - earlier)
        wait_for((cluster.storage / prefix).exists)
        yield prefix


def _send_messages(cluster, count):
    """And see that workers still listen."""
    for _ in range(count):
        cluster.store.queue.wake()
    with redis.Redis.from_url(cluster.redis.url) as broker:
        wait_for(lambda: broker.llen("hkd") == 0)


def _near_end(victim):
    """The export has begun or, half of the time, its files are being stored."""
    victim.until(lambda state: state.phase == "exporting")
    if victim.random.random() < 0.5:
        victim.until(lambda state: state.storing, every=0.005)
