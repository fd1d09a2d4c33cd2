"""The commands in docs/operations.md, on Postgres."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

from hkd_api.server import serving
from hkd_store import attempts, leases
from hkd_store.setup import migrate
from hkd_store.store import Store
from tests.support import servers
from tests.support.store import (
    claim_job,
    finish,
    key_of,
    ready_dataset,
    spec_for,
    staged,
    submit,
)

PAGE = Path(__file__).parents[2] / "docs/operations.md"


def follow(heading, folder, database_url, storage):
    script = re.search(rf"(?s)\n## {heading}\n.*?```sh\n(.*?)```", PAGE.read_text("utf-8"))[1]
    programs = Path(servers.program("pg_dump", "postgresql")).parent
    variables = {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "HKD_DATABASE_URL": database_url,
        "STORAGE": str(storage),
    }
    subprocess.run(["bash", "-euc", script], cwd=folder, env=variables, check=True)


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_a_restored_service_has_its_keys_and_files_and_resumes_its_jobs(
    store, postgres_server, tmp_path
):
    headers = key_of(store, "vision")
    dataset = ready_dataset(store, project="vision")
    finished, stopped = (submit(store, dataset, "vision") for _ in range(2))
    finish(store, claim_job(store), b"student")
    lease = claim_job(store)
    attempts.save_checkpoint(store, lease, staged(store, lease, content=b"checkpoint"))
    leases.hand_back(store, lease, "Its worker was told to stop.", crashed=False)
    follow("Backup", tmp_path, store.settings.database_url, store.storage.local_root)
    shutil.rmtree(store.settings.home)

    database, storage = servers.new_database(postgres_server), tmp_path / "another" / "place"
    follow("Restore", tmp_path, database, storage)
    places = {"home": tmp_path / "new", "database_url": database, "storage_url": storage.as_uri()}
    migrate(settings := store.settings.model_copy(update=places))
    restored = Store(settings)
    with serving(restored, "new") as url, httpx.Client(base_url=url, headers=headers) as api:
        assert api.get(f"/jobs/{finished}/artifacts/student.onnx").content == b"student"
        assert api.post("/jobs", json=spec_for(dataset)).status_code == 202
    lease = claim_job(restored)
    checkpoint = restored.storage.fetch(attempts.start(restored, lease).checkpoints[0], tmp_path)
    assert (lease.subject, (checkpoint / "file").read_bytes()) == (stopped, b"checkpoint")
    restored.database.engine.dispose()
