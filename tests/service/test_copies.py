"""A worker's copies of what lies in a real bucket."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event
from types import SimpleNamespace

import pytest

from hkd_store import attempts, datasets, jobs
from hkd_store.database import Unavailable
from hkd_store.leases import LeaseLost
from hkd_worker import copies
from hkd_worker.attempt import Attempt
from tests.support.store import claim_job, key_of, ready_dataset, submit, write

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


@pytest.fixture
def store(bucket_store, monkeypatch):
    """With room for two of its four folders."""
    monkeypatch.setattr(copies, "HEADROOM", 0)
    bucket_store.settings.copies_bytes = 25
    for name in "abcd":
        write(bucket_store, f"p/{name}", content=name.encode() * 10)
    return bucket_store


@pytest.fixture
def held(store, tmp_path):
    return lambda name, heed=lambda: None: copies.held(store, f"p/{name}", tmp_path / "own", heed)


@pytest.fixture
def read(held):
    def read(name, *heed):
        with held(name, *heed) as folder:
            return (folder / "file").read_bytes()

    return read


def copied(store):
    return "".join(sorted(copy.name for copy in store.settings.home.glob("copies/p/*")))


def test_copies_are_reused_and_the_least_recently_used_goes(store, read):
    read("a"), read("b")
    store.storage.remove("p/a")
    assert read("a") == b"a" * 10
    read("c")
    assert copied(store) == "ac"


def test_what_is_being_read_stays_whatever_the_bound(store, held, read):
    with held("a") as first, held("b"), held("c"):
        read("a"), read("d")
        assert copied(store) == "abc"
        assert (first / "file").read_bytes() == b"a" * 10
    assert len(copied(store)) == 2
    store.settings.copies_bytes = 0
    assert read("d") == b"d" * 10
    assert copied(store) == ""


def test_room_is_made_before_a_download_and_on_a_disk_that_is_nearly_full(store, read, monkeypatch):
    read("a"), read("b")
    during = set()
    read("c", lambda: during.add(copied(store)))
    assert during == {"bc"}
    store.settings.copies_bytes = 1000
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=5))
    read("d")
    assert copied(store) == "cd"


@contextmanager
def stuck_downloading(read, name):
    """Another worker, in the middle of its download until the yielded event is set."""
    began, go_on = Event(), Event()
    with ThreadPoolExecutor() as pool:
        other = pool.submit(read, name, lambda: (began.set(), go_on.wait()))
        try:
            assert began.wait(60)
            yield go_on
        finally:
            go_on.set()
    assert other.result() == name.encode() * 10


def test_workers_on_one_home_share_a_download(store, read):
    with stuck_downloading(read, "a") as go_on:
        store.storage.remove("p/a")
        assert read("a", go_on.set) == b"a" * 10


def test_a_frozen_workers_download_is_not_waited_for(store, read):
    store.settings.lease_seconds = 0.01
    with stuck_downloading(read, "a"):
        assert read("a") == b"a" * 10


@pytest.mark.parametrize(("event", "error"), [("lost", LeaseLost), ("stopping", Unavailable)])
def test_a_cancel_or_a_stop_ends_a_download_and_leaves_no_copy(store, tmp_path, event, error):
    attempt = Attempt(store, None, tmp_path, ExitStack(), Event())
    getattr(attempt, event).set()
    with pytest.raises(error):
        attempt.fetch("p/a")
    assert copied(store) == ""


def test_each_project_has_its_own_copy_which_goes_with_its_dataset(store, tmp_path):
    key_of(store, "other")
    made, files = {}, {}
    for project in ("default", "other"):
        made[project] = ready_dataset(store, project=project)
        job = submit(store, made[project], project)
        prefix = attempts.start(store, claim_job(store)).dataset
        with copies.held(store, prefix, tmp_path, lambda: None) as folder:
            files[project] = folder / "file"
        jobs.cancel(store, project, job)
    datasets.delete(store, "other", made["other"])
    copies.remove_deleted(store)
    assert [project for project, file in files.items() if file.exists()] == ["default"]
