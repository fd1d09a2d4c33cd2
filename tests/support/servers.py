"""Throwaway Postgres and Redis servers on free loopback ports."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest
import redis


def wait_for(condition, seconds=90, every=0.05):
    """The first truthy value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(every)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(name, package):
    """Skips the test where the program is missing, except in CI."""
    # Debian keeps Postgres's server programs off the path.
    folders = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    if found := shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *folders])):
        return found
    stop = pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip
    return stop(f"the Postgres and Redis tests need {name}: install {package}")


@contextmanager
def _server(command, stop, answers, folder, **options):
    log = Path(folder) / "log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, cwd=folder, **options) as process,
    ):

        def ready():
            assert process.poll() is None, log.read_text()
            try:
                return answers()
            except (psycopg.OperationalError, redis.ConnectionError):
                return False

        try:
            wait_for(ready)
            yield
        finally:
            process.send_signal(stop)


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        return connection.execute(statement)


@contextmanager
def stopped_postgres():
    """Yields the URL of the server's own database, and a function to enter for each run."""
    initdb = Path(program("initdb", "postgresql"))
    # Postgres refuses to run as root.
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}
    port, password = free_port(), secrets.token_hex(8)
    url = f"postgresql://hkd:{password}@127.0.0.1:{port}/postgres"
    with TemporaryDirectory(prefix="hkd-postgres-") as folder:
        Path(folder, "password").write_text(password)
        if owner:
            shutil.chown(folder, **owner)
        create = [initdb, "data", "-U", "hkd", "--pwfile=password", "-A", "password", "-E", "UTF8"]
        subprocess.run([*create, "--no-sync"], cwd=folder, check=True, capture_output=True, **owner)
        command = [initdb.with_name("postgres"), "-D", "data", "-F", "-k", ""]
        command += ["-h", "127.0.0.1", "-p", str(port)]
        answers = partial(execute, url, "SELECT 1")
        yield url, partial(_server, command, signal.SIGINT, answers, folder, **owner)


@contextmanager
def postgres():
    with stopped_postgres() as (url, running), running():
        yield url


def new_database(server_url):
    """The URL of an empty database on that server."""
    name = f"hkd_{secrets.token_hex(4)}"
    execute(server_url, f"CREATE DATABASE {name}")
    return f"{server_url.rpartition('/')[0]}/{name}"


@contextmanager
def stopped_redis():
    port = free_port()
    url = f"redis://127.0.0.1:{port}/0"
    command = [program("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", str(port)]
    with TemporaryDirectory(prefix="hkd-redis-") as folder, redis.Redis.from_url(url) as client:
        yield url, partial(_server, [*command, "--save", ""], signal.SIGTERM, client.ping, folder)


@contextmanager
def redis_broker():
    with stopped_redis() as (url, running), running():
        yield url
