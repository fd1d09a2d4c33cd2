"""Postgres, Redis, an API and workers, as processes that can be killed and started again."""

import secrets
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from threading import Lock

import httpx
import psutil
from sqlalchemy import text

from hkd_store.database import Unavailable
from hkd_store.settings import Settings
from hkd_store.store import Store
from tests.support import servers
from tests.support.servers import wait_for
from tests.support.stack import environment


class Server:
    def __init__(self, url, running):
        self.url, self._running, self._run = url, running, ExitStack()
        self._run.enter_context(running())

    @contextmanager
    def stopped(self):
        self.close()
        try:
            yield
        finally:
            self._run.enter_context(self._running())

    def close(self):
        self._run.close()


class Node:
    """An `hkd` command with a home of its own, as on a machine of its own."""

    def __init__(self, command, folder, **settings):
        self.name, self.folder, self._command = folder.name, folder, command
        self.has_worker, self.serves = "--no-worker" not in command, "serve" in command
        (folder / "tmp").mkdir(parents=True)
        self._env = environment(folder / "home", **settings) | {"TMPDIR": str(folder / "tmp")}
        # Through a pipe, since a limit on the size of its files would silence its log too.
        with (folder / "log").open("ab") as log:
            self._scribe = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=log)
        self.lock = Lock()
        self._launch()

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def wait_until_ready(self):
        def is_ready():
            # It does not start while the database is away.
            if self.process.poll() is not None:
                self._launch()
            news = self.log()[self._earlier :]
            return ("worker ready" if self.has_worker else "Serving on") in news

        wait_for(is_ready)

    def restart(self):
        """Once it has exited. Returns its exit code."""
        code = self.process.wait(90)
        self._launch()
        self.wait_until_ready()
        return code

    def processes(self):
        """All that it ever started and that still run. Even orphans keep their working folder."""
        return [it for it in psutil.process_iter() if _folder_of(it) == str(self.folder)]

    def close(self):
        while left := self.processes():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()
        self._scribe.communicate()

    def _launch(self):
        self._earlier, log = len(self.log()), self._scribe.stdin
        options = {"env": self._env, "cwd": self.folder, "stdout": log, "stderr": log}
        self.process = subprocess.Popen(self._command, **options)


def _folder_of(process):
    with suppress(psutil.Error):
        return process.cwd()


class Cluster:
    def __init__(self, stack, folder, hkd, workers, settings):
        self.postgres, self.redis = (
            stack.enter_context(closing(Server(*stack.enter_context(stopped()))))
            for stopped in (servers.stopped_postgres, servers.stopped_redis)
        )
        self.servers_lock = Lock()
        """For faults of Postgres, Redis and the API, some of which need the other two."""
        self.storage, port = folder / "storage", servers.free_port()
        settings = settings | {
            "database_url": self.postgres.url,
            "broker_url": self.redis.url,
            "storage_url": self.storage.as_uri(),
            "api_key": secrets.token_hex(16),
        }
        self.store = Store(Settings(home=folder, **settings))
        stack.callback(self.store.database.engine.dispose)
        commands = {
            "api": ["serve", "--no-worker", "--port", str(port)],
            "serve": ["serve", "--port", str(servers.free_port())],
            **{f"worker-{number}": ["worker"] for number in range(1, workers)},
        }
        self.nodes = {
            name: stack.enter_context(closing(Node([*hkd, *words], folder / name, **settings)))
            for name, words in commands.items()
        }
        headers = {"Authorization": f"Bearer {settings['api_key']}"}
        self.http = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60)
        )
        for node in self.nodes.values():
            node.wait_until_ready()

    def ask(self, method, path, *, also=(), **options):
        """As a patient client would. Any error but those in `also` is the service's fault."""

        def answer():
            with suppress(httpx.TransportError):
                response = self.http.request(method, path, **options)
                return response.status_code != 503 and response

        response = wait_for(answer)
        assert response.is_success or response.status_code in also, response.text
        return response

    def sql(self, statement, **values):
        """The rows, once the database answers."""

        def answer():
            with suppress(Unavailable), self.store.database.write() as session:
                return [session.execute(text(statement), values).all()]
            time.sleep(0.1)
            return None

        return wait_for(answer)[0]

    def submit(self, spec, key=None):
        headers = {"Idempotency-Key": key or secrets.token_hex(8)}
        return self.ask("POST", "/jobs", json=spec, headers=headers).json()["id"]


@contextmanager
def cluster(folder, hkd, workers, **settings):
    """One of the `workers` is that of an `hkd serve`. `hkd` is the command."""
    # A job may meet many faults between two checkpoints, and should outlive them all.
    settings = {"max_crashes": 20} | settings
    with ExitStack() as stack:
        yield Cluster(stack, folder.resolve(), hkd, workers, settings)
