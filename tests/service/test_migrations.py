import json
import subprocess
from contextlib import contextmanager

import psycopg
import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from sqlalchemy import MetaData, NullPool, create_engine, text

from hkd.errors import HkdError
from hkd.resources import Measurement
from hkd_store import attempts, census, events, projects
from hkd_store.settings import load_settings
from hkd_store.setup import api_key, migrate
from hkd_store.store import Store
from hkd_store.tables import Table, now
from tests.support.servers import execute, wait_for
from tests.support.stack import HKD, environment
from tests.support.store import PROJECT, claim_job, spec_for


def test_migrations_yield_the_declared_schema(store):
    with store.database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, Table.metadata) == []


def test_every_table_carries_the_project():
    without = {name for name, table in Table.metadata.tables.items() if "project" not in table.c}
    assert without == {"projects", "workers", "pretrained"}


def metric_at(epoch, step, kind="epoch"):
    return Measurement(kind=kind, phase="teacher", epoch=epoch, step=step, values={})


EARLIER = [metric_at(1, 1, "step"), metric_at(1, 2), metric_at(2, 4), metric_at(2, 3)]


def test_the_first_schemas_rows_carry_over(settings):
    settings.home.mkdir()
    spec = spec_for("ds_1", training={"devices": 2})
    ours = {"project": PROJECT, "created_at": now()}
    task = ours | {"scope": "", "fence": 1, "crashes": 0, "worker": "old"}
    with create_engine(settings.database, poolclass=NullPool).begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "hkd_migrations:")
        command.upgrade(config, "0001")
        old = MetaData()
        old.reflect(connection)

        def insert(table, **row):
            return connection.execute(old.tables[table].insert(), row).inserted_primary_key[0]

        ingest = {"kind": "ingest", "subject": "ds_1", "lane": "light", "state": "succeeded"}
        dataset = {"id": "ds_1", "status": "ready", "images_read": 1, "folder": "default/shards"}
        insert("datasets", **ours, **dataset, task_id=insert("tasks", **task, **ingest))
        insert("folders", **ours, prefix="default/shards", state="kept", bytes=7)
        for id, state, asked in (("job_1", "queued", spec), ("job_2", "running", spec_for("ds_1"))):
            train = {"kind": "train", "subject": id, "lane": "training", "claimable_at": 0}
            insert(
                "jobs",
                **ours,
                id=id,
                task_id=insert("tasks", **task, **train, state=state),
                status=state,
                dataset_id="ds_1",
                request=asked,
                spec=asked,
                progress={},
                attempt=1,
                artifacts=[],
                last_event=1 + len(EARLIER),
                checkpoint=f"default/{id}",
            )
            insert("events", **ours, job_id=id, seq=1, type="log", data={"message": "Old."})
            for seq, metric in enumerate(EARLIER, 2):
                row = {"measured": f"teacher/{metric.kind}/{metric.step}", "seq": seq}
                insert("events", **ours, **row, job_id=id, type="metric", data=metric.model_dump())

    migrate(settings)
    store = Store(settings)
    project = projects.get(store, PROJECT)
    assert (project.stored_bytes, project.queued_jobs, project.max_running_jobs) == (7, 1, None)
    assert census.take(store).oldest_queued == {(PROJECT, "train"): ours["created_at"]}
    for id, devices in (("job_2", 1), ("job_1", 2)):
        start = attempts.start(store, lease := claim_job(store, devices))
        assert (start.dataset, start.checkpoints) == ("default/shards", [f"default/{id}"])
        [tail] = events.tails(store, [events.Cursor(PROJECT, id, 0)]).values()
        assert "Old." in tail.events[0][2]
        attempts.record(store, lease, [EARLIER[0], *(metric_at(n, 10 * n) for n in range(1, 5))])
        recorded = json.loads(events.metrics_json(store, events.Cursor(PROJECT, id, 0), 100))
        places = [(metric["epoch"], metric["step"]) for metric in recorded["items"]]
        assert places == [(1, 1), (1, 2), (2, 4), (3, 30), (4, 40)]
    store.database.engine.dispose()


@contextmanager
def all_at_once(url, count):
    """On Postgres, holds back the migrations that the block starts until all are waiting."""
    if url is None:
        yield
        return
    waiting = (
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )
    with psycopg.connect(url) as first:
        # A migration that took no lock of its own would come this far, and wait here.
        first.execute("CREATE TABLE alembic_version ()")
        yield
        wait_for(lambda: execute(url, waiting).fetchone() == (count,))
        first.rollback()


def test_simultaneous_migrations_all_succeed(settings):
    # Machines that share Postgres do not share a home, or its lock.
    homes = [settings.home / (str(n) if settings.database_url else "") for n in range(2)]
    with all_at_once(settings.database_url, len(homes)):
        commands = [
            subprocess.Popen(
                [*HKD, "migrate"],
                env=environment(home, database_url=settings.database_url or ""),
                stdout=subprocess.PIPE,
                text=True,
            )
            for home in homes
        ]
    outputs = {command.communicate()[0] for command in commands}
    assert outputs == {f"The database has schema {migrate(settings)}.\n"}


def test_a_newer_schema_is_refused(store):
    with store.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(HkdError, match=r"9999.*Upgrade hkd"):
        migrate(store.settings)


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_the_key_is_made_once_and_is_private(settings):
    assert api_key(settings) == api_key(settings) == settings.key_file.read_text().strip()
    assert len(api_key(settings)) > 40
    assert settings.key_file.stat().st_mode & 0o777 == 0o600
    assert settings.home.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HKD_DATABASE_URL", "mysql://me:secret@127.0.0.1:{port}/db"),
        ("HKD_DATABASE_URL", "postgresql://me:secret@127.0.0.1:port/db"),
        ("HKD_DATABASE_URL", "postgresql://me:secret@127.0.0.1:{port}/db"),
        ("HKD_BROKER_URL", "me:secret@127.0.0.1:{port}"),
        ("HKD_STORAGE_URL", "files"),
        ("HKD_WEBHOOK_HOSTS", "https://me:secret@127.0.0.1/hook"),
        ("HKD_MAX_FILES", "many"),
        ("HKD_LEASE_SECONDS", "1"),
    ],
)
def test_a_bad_setting_is_named_without_its_password(monkeypatch, tmp_path, dead_port, name, value):
    monkeypatch.setenv("HKD_HOME", str(tmp_path))
    monkeypatch.setenv(name, value.format(port=dead_port))
    with pytest.raises(HkdError, match=name) as raised:
        migrate(load_settings())
    assert "secret" not in raised.value.message
