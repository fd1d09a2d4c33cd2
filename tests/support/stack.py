"""The whole service as real processes: on SQLite by `hkd serve` alone, or on Postgres and Redis."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.support import servers

HKD = [sys.executable, "-c", "from hkd.cli import main; main()"]
# Workers that do not poll get work only if Celery wakes them.
NEVER = 3600


def environment(home, **settings):
    """This process's variables, with only the given hkd settings, and no way to a model hub."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("HKD_")}
    given = {f"HKD_{name.upper()}": str(value) for name, value in settings.items()}
    # Tiny models gain nothing from threads, and on a busy machine they lose a great deal.
    return kept | given | {"HKD_HOME": str(home), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}


@dataclass
class Command:
    process: subprocess.Popen
    log: Path

    def wait_for_log(self, pattern):
        def seen():
            alive = self.process.poll() is None
            match = re.search(pattern, self.log.read_text())
            assert match or alive, self.log.read_text()
            return match

        return servers.wait_for(seen)


@contextmanager
def running(arguments, env, log):
    """An `hkd` command, stopped with SIGTERM when the block ends."""
    with log.open("wb") as output:
        process = subprocess.Popen([*HKD, *arguments], env=env, stdout=output, stderr=output)
    try:
        yield Command(process, log)
    finally:
        process.terminate()
        try:
            process.wait(40)
        finally:
            process.kill()


@dataclass
class Stack:
    url: str
    key: str
    env: dict[str, str]
    """For a command that should use this service, or join it."""
    home: Path
    http: httpx.Client
    server: Command
    worker: Command
    """The command whose log has the worker's lines."""


@contextmanager
def service(folder, *arguments, separate_worker=False, **settings):
    home = folder / "home"
    env = environment(home, **settings)
    with ExitStack() as stack:
        serve = ["serve", "--port", "0", *arguments, *["--no-worker"] * separate_worker]
        server = worker = stack.enter_context(running(serve, env, folder / "serve.log"))
        if separate_worker:
            worker = stack.enter_context(running(["worker"], env, folder / "worker.log"))
        url = server.wait_for_log(r"Serving on (\S+),")[1]
        key = (home / "api-key").read_text().strip()
        headers = {"Authorization": f"Bearer {key}"}
        http = stack.enter_context(httpx.Client(base_url=url, headers=headers, timeout=120))
        yield Stack(
            url, key, env | {"HKD_URL": url, "HKD_API_KEY": key}, home, http, server, worker
        )


@pytest.fixture(scope="session")
def postgres_server():
    """A URL. `servers.new_database` makes an empty database on it."""
    with servers.postgres() as url:
        yield url


@pytest.fixture(scope="session")
def redis_server():
    with servers.redis_broker() as url:
        yield url


@pytest.fixture(scope="session")
def embedded_stack(tmp_path_factory):
    with service(tmp_path_factory.mktemp("embedded"), poll_seconds=NEVER) as stack:
        yield stack


@pytest.fixture(scope="session")
def postgres_stack(tmp_path_factory, postgres_server, redis_server):
    folder = tmp_path_factory.mktemp("postgres")
    with service(
        folder,
        separate_worker=True,
        database_url=servers.new_database(postgres_server),
        broker_url=redis_server,
        poll_seconds=NEVER,
        storage_url=(folder / "home" / "storage").as_uri(),
    ) as stack:
        yield stack


@pytest.fixture(scope="session", params=["embedded", "postgres"])
def stack(request):
    return request.getfixturevalue(f"{request.param}_stack")
