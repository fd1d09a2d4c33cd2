import subprocess

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from hkd.errors import HkdError
from hkd_store.settings import load_settings
from hkd_store.setup import api_key, migrate
from hkd_store.tables import Table
from tests.support.stack import HKD, environment


def test_migrations_yield_the_declared_schema(store):
    with store.database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, Table.metadata) == []


def test_every_table_carries_the_project():
    assert [name for name, table in Table.metadata.tables.items() if "project" not in table.c] == [
        "projects"
    ]


def test_simultaneous_migrations_all_succeed(settings):
    # Machines that share Postgres do not share a home, or its lock.
    homes = [settings.home / (str(n) if settings.database_url else "") for n in range(2)]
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
