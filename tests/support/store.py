"""A store on an empty database, and states reached through it with no worker or engine."""

import pytest
from sqlalchemy import select, update

from hkd.resources import Artifact, DatasetSummary, Result, Score, WeightsInfo
from hkd.spec import parse_spec
from hkd.team import KeyRequest, ProjectSettings, Worker
from hkd_core.ingest import ingest as write_dataset
from hkd_store import attempts, datasets, folders, jobs, keys, leases, projects, workers
from hkd_store.folders import Written
from hkd_store.settings import Settings
from hkd_store.setup import migrate
from hkd_store.store import Store
from hkd_store.tables import DEFAULT_PROJECT as PROJECT
from hkd_store.tables import FolderRow, TaskRow, now
from tests.support.servers import execute, new_database

CLASSES = ["class_0", "class_1", "class_2"]
SUMMARY = DatasetSummary(
    digest="d" * 64,
    classes=CLASSES,
    splits={"train": 30, "val": 6, "test": 0, "unlabelled": 0},
    class_counts=[10, 10, 10],
    made_splits=["val"],
    median_size=(32, 32),
    median_elongation=1,
    warnings=[],
)
SCORE = Score(
    top1=1, balanced_accuracy=1, macro_f1=1, worst_class="a", worst_class_recall=1, parameters=1
)
RESULT = Result(split="val", metric="top1", majority_top1=0.3, student=SCORE)
WEIGHTS = WeightsInfo(architecture="test_resnet", classes=CLASSES, image_size=32)


@pytest.fixture(scope="session")
def reused_database(postgres_server):
    """Emptying one database costs far less than making and removing one for each test."""
    return new_database(postgres_server)


@pytest.fixture(params=["sqlite", "postgres"])
def settings(request, tmp_path):
    """Of an empty home and an empty database."""
    url = None
    if request.param == "postgres":
        url = request.getfixturevalue("reused_database")
        execute(url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return Settings(
        home=tmp_path / "home", database_url=url, broker_url=None, storage_url=None, api_key=None
    )


@pytest.fixture
def store(settings):
    migrate(settings)
    store = Store(settings)
    yield store
    store.database.engine.dispose()


def write(store, prefix, name="file", content=b"content"):
    file = store.settings.home / "to-store"
    file.write_bytes(content)
    return Written(prefix, store.storage.put(prefix, [(name, file)]))


def staged(store, lease, name="file", content=b"content"):
    return write(store, leases.stage(store, lease, "test"), name, content)


def uploaded(store, project=PROJECT):
    return write(store, folders.stage_upload(store, project), folders.UPLOAD)


def add_dataset(store, sha256="a", project=PROJECT):
    upload = uploaded(store, project)
    dataset = datasets.add_upload(store, project, None, upload, sha256)
    folders.abandon(store, upload.prefix)
    return dataset.id


def ingest(store, summary=SUMMARY):
    """Claim the next light task, and publish it as a dataset."""
    lease = leases.claim(store, "light", "test")
    datasets.publish(store, lease, staged(store, lease), summary)
    folders.collect(store)
    return lease.subject


def ready_dataset(store, sha256="a", project=PROJECT):
    add_dataset(store, sha256, project)
    return ingest(store)


def stored_dataset(store, source, project=PROJECT):
    """One with real shards, made of the folder or archive `source`."""
    add_dataset(store, project=project)
    lease, out = leases.claim(store, "light", "test"), source.with_name(f"{source.name}-shards")
    summary = write_dataset(source, out)
    prefix = leases.stage(store, lease, "test")
    size = store.storage.put(prefix, [(file.name, file) for file in out.iterdir()])
    datasets.publish(store, lease, Written(prefix, size), summary)
    folders.collect(store)
    return lease.subject


def spec_for(dataset, **fields):
    student = {"name": "test_resnet", "pretrained": False}
    return {"dataset": dataset, "student": student, "method": "none", **fields}


def submit(store, dataset, project=PROJECT, **fields):
    return jobs.submit(store, project, parse_spec(spec_for(dataset, **fields))).id


def claim_job(store, devices=1):
    return leases.claim(store, "training", "test", devices)


def finish(store, lease, content=b"content"):
    files = staged(store, lease, "student.onnx", content)
    artifact = Artifact(name="student.onnx", bytes=len(content), sha256="5" * 64)
    attempts.publish(store, lease, files, [artifact], RESULT, WEIGHTS)
    folders.collect(store)


def expire(store, lease):
    with store.database.write() as session:
        session.execute(update(TaskRow).filter_by(id=lease.task_id).values(claimable_at=1))


def stored_folders(home):
    """Prefixes that exist in a home's local storage."""
    root = home / "storage"
    return {folder.relative_to(root).as_posix() for folder in root.glob("*/*")}


def kept_folders(store):
    with store.database.read() as session:
        return set(session.scalars(select(FolderRow.prefix).filter_by(state="kept")))


def set_project(store, name=PROJECT, **settings):
    return projects.change(store, name, ProjectSettings(**settings))


def key_of(store, project):
    """Headers with a new key of that project."""
    made = keys.create(store, KeyRequest(name="test", project=project))
    return {"Authorization": f"Bearer {made.key}"}


def register(store, name="test", devices=1):
    fields = {"host": "host", "version": "1", "gpus": [], "running": [], "started_at": now()}
    workers.register(store, Worker(name=name, devices=devices, **fields))
