"""Storage in a real S3 server."""

import socket

import httpx
import pytest

from hkd_api.server import serving
from hkd_store import folders, storage
from hkd_store.database import Unavailable
from hkd_store.storage import Storage
from tests.support.images import zip_of
from tests.support.servers import BUCKET, wait_for
from tests.support.store import PROJECT, write

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)

ARCHIVE = zip_of({"cat/1.png": b"1", "dog/1.png": b"2"})
MB = 2**20


@pytest.fixture
def store(bucket_store, monkeypatch):
    # The least that S3 takes.
    monkeypatch.setattr(storage, "LEAST_PART", 5 * MB)
    return bucket_store


def test_a_bucket_is_fetched_and_emptied_a_folder_at_a_time(store, bucket, tmp_path):
    write(store, "p/one", content=b"1"), write(store, "p/one-more", content=b"2")
    fetched = store.storage.fetch("p/one", tmp_path)
    assert [file.read_bytes() for file in fetched.iterdir()] == [b"1"]
    store.storage.remove("p/one")
    assert list(bucket.objects()) == ["p/one-more/file"]
    with pytest.raises(Unavailable):
        store.storage.fetch("p/one", tmp_path)


def test_the_largest_upload_and_any_file_fit_the_number_of_parts(api, store, bucket, monkeypatch):
    monkeypatch.setattr(storage, "MOST_PARTS", 2)
    store.settings.max_upload_bytes = size = 11 * MB + 1
    assert api.post("/models?architecture=test_resnet", content=bytes(size)).status_code == 202
    write(store, "p/large", content=bytes(size))
    # A multipart object's tag ends in its number of parts.
    found = [(it["Size"], it["ETag"][-3:-1]) for it in bucket.objects().values()]
    assert found == [(size, "-2")] * 2


def test_a_dropped_upload_leaves_no_parts(api, store, bucket):
    store.settings.max_upload_bytes = 2**30
    head = (
        f"POST /datasets HTTP/1.1\r\nHost: hkd\r\nAuthorization: {api.headers['authorization']}\r\n"
        f"Content-Length: {2**30}\r\n\r\n"
    )
    with socket.create_connection((api.base_url.host, api.base_url.port)) as connection:
        connection.sendall(head.encode() + ARCHIVE + bytes(7 * MB))
        wait_for(bucket.unfinished)
    wait_for(lambda: not bucket.unfinished())
    assert bucket.objects() == {}


def test_the_parts_of_a_killed_writer_go_with_its_folder_and_others_stay(store, bucket):
    dead, alive = (folders.stage_upload(store, PROJECT) for _ in range(2))
    for prefix in (dead, alive):
        bucket.client.create_multipart_upload(Bucket=BUCKET, Key=f"{bucket.root}/{prefix}/upload")
    with store.database.write() as session:
        folders.drop(session, dead)
    folders.collect(store)
    assert bucket.unfinished() == [f"{alive}/upload"]


def test_wrong_credentials_make_the_service_unready(store, monkeypatch, refusal):
    with serving(store, "key") as url, httpx.Client(base_url=url) as api:
        assert api.get("/readyz").status_code == 200
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        store.storage = Storage(store.settings)
        refusal(api.get("/readyz"), 503, "storage_unavailable")
