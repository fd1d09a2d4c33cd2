"""Prepares what a first start needs. Any number of processes may do so at once."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, NullPool, create_engine, func, select
from sqlalchemy.exc import OperationalError

from hkd.errors import HkdError
from hkd_store import keys
from hkd_store.queue import CeleryQueue
from hkd_store.settings import Settings

MIGRATION_LOCK = int.from_bytes(b"hkd")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Excludes others who lock this folder. The system lets go if the process dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _locked_home(settings: Settings) -> Iterator[None]:
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise HkdError(
            "invalid_setting",
            f"HKD_HOME: cannot create {settings.home}: {error.strerror}. Name another folder.",
        ) from None
    with locked(settings.home):
        yield


def migrate(settings: Settings) -> str:
    """Bring the database to this version's schema, and return that schema's name."""
    with _locked_home(settings):
        try:
            # Its own engine, with SQLite's foreign keys off: they would cascade when a
            # migration rebuilds a table.
            with create_engine(settings.database, poolclass=NullPool).begin() as connection:
                revision = _upgrade(connection)
        except OperationalError as error:
            cause = str(error.orig).splitlines()[0]
            raise HkdError(
                "database_unavailable", f"HKD_DATABASE_URL: cannot use the database: {cause}"
            ) from None
        if not settings.broker_url:
            CeleryQueue(settings).declare()
    return revision


def _upgrade(connection: Connection) -> str:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        # The driver would commit each statement of the schema by itself.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(files("hkd_migrations")).replace("%", "%%"))
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in known:
        raise HkdError(
            "schema_too_new",
            f"The database has schema {current}, which this hkd does not know. Upgrade hkd.",
        )
    command.upgrade(config, "head")
    return known[0]


def api_key(settings: Settings) -> str:
    """`HKD_API_KEY`, or else the key in the home folder, which is made on first use."""
    if settings.api_key:
        return settings.api_key.get_secret_value().strip()
    with _locked_home(settings):
        settings.key_file.touch(mode=0o600)
        if not (key := settings.key_file.read_text().strip()):
            key = keys.generate()
            settings.key_file.chmod(0o600)
            settings.key_file.write_text(f"{key}\n")
        return key
