"""What the service's benchmarks share: real processes on a temporary home, and past jobs."""

import argparse
import http.client
import os
import re
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import psutil
from PIL import Image
from sqlalchemy import JSON, bindparam, select, text

from hkd import Client
from hkd.defaults import resolve
from hkd.resources import DatasetSummary, Result, Score
from hkd.spec import parse_spec
from hkd_store.settings import Settings
from hkd_store.setup import migrate
from hkd_store.store import Store
from hkd_store.tables import DEFAULT_PROJECT as PROJECT
from hkd_store.tables import TaskRow

HKD = [sys.executable, "-m", "hkd"]
MB = 10**6
CLASSES = ["a", "b", "c"]
SUMMARY = DatasetSummary(
    digest="0" * 64,
    classes=CLASSES,
    splits={"train": 3000, "val": 300, "test": 0, "unlabelled": 0},
    class_counts=[1000] * 3,
    made_splits=["val"],
    median_size=(224, 224),
    median_elongation=1,
    warnings=[],
)
SPEC = resolve(
    parse_spec({"dataset": "ds_0", "teacher": "convnext_tiny", "student": "resnet18"}), SUMMARY, {}
)
_SCORE = Score(
    top1=1, balanced_accuracy=1, macro_f1=1, worst_class="a", worst_class_recall=1, parameters=1
)
RESULT = Result(split="val", metric="top1", majority_top1=0.3, teacher=_SCORE, student=_SCORE)

_FIRST_ID = 10**8
_NUMBERS = """WITH RECURSIVE numbers(n) AS (
    SELECT CAST(:first AS INTEGER) UNION ALL SELECT n + 1 FROM numbers WHERE n < :last
)"""
_TASKS = f"""
INSERT INTO tasks (project, kind, subject, lane, scope, state, fence, crashes, created_at)
{_NUMBERS} SELECT :project, 'train', 'job_' || ({_FIRST_ID} + n), 'training', '', 'succeeded', 1, 0,
    CURRENT_TIMESTAMP FROM numbers"""
_JOBS = """
INSERT INTO jobs (project, id, task_id, status, dataset_id, request, spec, result, progress,
    artifacts, attempt, last_event, created_at, started_at, finished_at)
SELECT project, subject, id, 'succeeded', 'ds_0', :spec, :spec, :result, '{}', '[]', 1, 0,
    created_at, created_at, created_at FROM tasks WHERE subject BETWEEN :first_job AND :last_job"""
_METRICS = f"""
INSERT INTO events (project, job_id, seq, type, measured, data, created_at)
{_NUMBERS} SELECT project, id, n, 'metric', 'distilling/step/' || n,
    json(:opening || n || ', "seq": ' || n || '}}'), created_at
FROM jobs CROSS JOIN numbers WHERE project = :project AND id BETWEEN :first_job AND :last_job
ORDER BY id, n"""
_OPENING = (
    '{"kind": "step", "phase": "distilling", "epoch": 1, "values": {"loss": 1.2345678901234567, '
    '"ce": 0.7654321098765432, "kd": 0.4691356802469135, "lr": 0.0009876543210987654}, "step": '
)


def job_id(number: int) -> str:
    return f"job_{_FIRST_ID + number}"


def options_of(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--database-url", help="An empty Postgres database. It is left filled.")
    parser.add_argument("--broker-url")
    return parser


class Service:
    def __init__(self, home: Path, database_url: str | None, broker_url: str | None) -> None:
        self.home, self.key = home, secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("HKD_")} | {
            "HKD_HOME": str(home),
            "HKD_API_KEY": self.key,
            "HKD_DATABASE_URL": database_url or "",
            "HKD_BROKER_URL": broker_url or "",
        }
        settings = Settings(
            home=home, database_url=database_url, broker_url=broker_url, storage_url=None
        )
        migrate(settings)
        self.store = Store(settings)
        with self.store.database.read() as session:
            if session.scalar(select(TaskRow.id).limit(1)):
                sys.exit("--database-url: the database is not empty.")

    def client(self) -> Client:
        return Client(self.url, self.key)

    @contextmanager
    def api(self) -> Iterator[psutil.Process]:
        """Entered once it is ready."""
        with self._running("serve", "--no-worker", "--port", str(self.port)) as process:
            while not self._is_ready():
                if process.poll() is not None:
                    sys.exit((self.home / "serve.log").read_text())
                time.sleep(0.02)
            yield process

    @contextmanager
    def worker(self) -> Iterator[psutil.Process]:
        """Entered once it is idle, with its spare process's imports done."""
        with self._running("worker") as process:
            wait_until_idle(process)
            if process.poll() is not None:
                sys.exit((self.home / "worker.log").read_text())
            yield process

    def add_jobs(self, first: int, last: int) -> None:
        """Finished jobs with these numbers."""
        documents = [
            bindparam(name, model.model_dump(mode="json"), JSON)
            for name, model in (("spec", SPEC), ("result", RESULT))
        ]
        with self.store.database.write() as session:
            session.execute(text(_TASKS), {"project": PROJECT, "first": first, "last": last})
            session.execute(text(_JOBS).bindparams(*documents), _between(first, last))

    def add_metrics(self, first: int, last: int, each: int) -> None:
        """To the jobs with these numbers."""
        values = {"project": PROJECT, "first": 1, "last": each, "opening": _OPENING}
        with self.store.database.write() as session:
            session.execute(text(_METRICS), values | _between(first, last))

    def settle(self) -> None:
        """Do now what Postgres and the kernel would do in the middle of a measurement."""
        engine = self.store.database.engine
        if engine.name == "postgresql":
            with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                connection.execute(text("VACUUM ANALYZE"))
        os.sync()

    @contextmanager
    def _running(self, *arguments: str) -> Iterator[psutil.Popen]:
        with (
            (self.home / f"{arguments[0]}.log").open("w") as log,
            psutil.Popen([*HKD, *arguments], env=self.env, stdout=log, stderr=log) as process,
        ):
            try:
                yield process
            finally:
                process.terminate()

    def _is_ready(self) -> bool:
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", self.port)) as api:
            api.request("GET", "/readyz")
            return api.getresponse().status == 200
        return False


@contextmanager
def temporary_service(options: argparse.Namespace) -> Iterator[Service]:
    with TemporaryDirectory() as folder:
        yield Service(Path(folder) / "home", options.database_url, options.broker_url)


def wait_until_idle(worker: psutil.Popen) -> None:
    """Until it has a spare process, and that has done its imports."""
    before: list[float] = []
    while worker.poll() is None:
        time.sleep(0.5)
        with suppress(psutil.NoSuchProcess):
            used = [sum(child.cpu_times()[:2]) for child in worker.children()]
            if used and used == before:
                return
            before = used


def peak_megabytes(pid: int) -> float:
    # `ru_maxrss` would start from the peak of the parent process.
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / MB


def write_images(folder: Path, count: int, side: int) -> Path:
    """Class folders of JPEGs of noise, no two alike."""
    random = Random(0)
    for number in range(count):
        file = folder / CLASSES[number % len(CLASSES)] / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.frombytes("RGB", (side, side), random.randbytes(3 * side**2)).save(file, quality=95)
    return folder


def table(*header: str) -> None:
    print()
    row(*header)
    row(*["---"] * len(header))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _between(first: int, last: int) -> dict[str, str]:
    return {"first_job": job_id(first), "last_job": job_id(last)}
