"""A folder of the test's own in a real bucket, and a store that keeps its files there."""

import os
import secrets
import shutil
from dataclasses import dataclass
from typing import Any

import pytest

from hkd_store.setup import migrate
from hkd_store.store import Store
from tests.support.servers import BUCKET, seaweedfs


@dataclass
class Bucket:
    """Seen through another library than the service's."""

    client: Any
    root: str

    @property
    def url(self):
        return f"s3://{BUCKET}/{self.root}"

    def put(self, files):
        for name, content in files.items():
            self.client.put_object(Bucket=BUCKET, Key=f"{self.root}/{name}", Body=content)

    def objects(self):
        found = self.client.list_objects_v2(Bucket=BUCKET, Prefix=f"{self.root}/")
        return {it["Key"].removeprefix(f"{self.root}/"): it for it in found.get("Contents", [])}

    def unfinished(self):
        found = self.client.list_multipart_uploads(Bucket=BUCKET, Prefix=f"{self.root}/")
        return [it["Key"].removeprefix(f"{self.root}/") for it in found.get("Uploads", [])]


@pytest.fixture(scope="session")
def s3_server():
    with seaweedfs() as server:
        yield server


@pytest.fixture(scope="session", autouse=True)
def _warm_s3_server(request):
    """SeaweedFS holds writes back for its first 15 s, which earlier tests can use."""
    if shutil.which("weed") and any("bucket" in it.fixturenames for it in request.session.items):
        request.getfixturevalue("s3_server")


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The only `AWS_*` variables are the server's, so no client looks elsewhere for credentials."""
    client, variables = s3_server
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return Bucket(client, f"test-{secrets.token_hex(4)}")


@pytest.fixture
def bucket_store(settings, bucket):
    settings = settings.model_copy(update={"storage_url": bucket.url})
    migrate(settings)
    store = Store(settings)
    yield store
    store.database.engine.dispose()
