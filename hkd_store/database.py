"""Transactions that behave alike on Postgres and SQLite."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sqlalchemy import Connection, Engine, Float, create_engine, event, select
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.expression import FunctionElement

from hkd.errors import HkdError
from hkd_store.settings import Settings


class Unavailable(HkdError):
    """The database or the storage does not answer. Trying again later may succeed."""

    status = 503


class Clock(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, so that workers' clocks need not agree."""

    type = Float()
    inherit_cache = True


@compiles(Clock, "postgresql")
def _postgres_clock(*_: Any, **__: Any) -> str:
    # now() stands still within a transaction.
    return "date_part('epoch', clock_timestamp())"


@compiles(Clock, "sqlite")
def _sqlite_clock(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400)"


def clock(session: Session) -> float:
    return session.scalars(select(Clock())).one()


class Database:
    def __init__(self, settings: Settings) -> None:
        is_sqlite = settings.database.drivername == "sqlite"
        self.engine = _sqlite(settings) if is_sqlite else _postgres(settings)
        self._writer = self.engine.execution_options(writes=True)

    def read(self) -> AbstractContextManager[Session]:
        return _transaction(self.engine)

    def write(self) -> AbstractContextManager[Session]:
        """Commits when the block ends without an error."""
        return _transaction(self._writer)

    def ping(self) -> None:
        with self.read() as session:
            session.execute(select(1))


@contextmanager
def _transaction(engine: Engine) -> Iterator[Session]:
    try:
        with Session(engine, expire_on_commit=False) as session, session.begin():
            yield session
    except (DBAPIError, PoolTimeout) as error:
        if not (isinstance(error, OperationalError | PoolTimeout) or error.connection_invalidated):
            raise
        raise Unavailable(
            "database_unavailable", "The database does not answer. Try again shortly."
        ) from error


def _sqlite(settings: Settings) -> Engine:
    engine = create_engine(settings.database, connect_args={"timeout": 30}, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA foreign_keys = ON")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # SQLite has no row locks. A writer takes the file's lock before its first read instead.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


def _postgres(settings: Settings) -> Engine:
    milliseconds = round(settings.lease_seconds * 1000)
    engine = create_engine(
        settings.database,
        connect_args={"connect_timeout": 10, "tcp_user_timeout": milliseconds},
        pool_pre_ping=True,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        # A process frozen inside a transaction would hide its task from every claim.
        connection.execute(f"SET idle_in_transaction_session_timeout = {milliseconds}")
        connection.commit()

    return engine
